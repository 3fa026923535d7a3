//! What the config sets for a workspace: its limits, and the paths that are added or protected.

use std::{
    path::{Path, PathBuf},
    sync::atomic::Ordering,
};

use super::{Workspace, git_files, resolve};
use crate::{
    config::{Config, ExtraPaths, SandboxLimits, ServerEndpoint},
    sandbox,
    sync::Locked,
};

impl Workspace {
    /// Returns the resource limits for sandboxed commands.
    pub fn limits(&self) -> SandboxLimits {
        *self.limits.locked()
    }

    /// Returns how many bytes checkpoints and private layers may take up.
    pub fn storage_budget(&self) -> u64 {
        self.storage_budget.load(Ordering::Relaxed)
    }

    /// Takes the limits and the extra sandbox paths from `config`, and protects the files that it
    /// was read from and the user's personal instructions.
    pub fn apply_config(&self, config: &Config) {
        self.storage_budget.store(config.storage.budget, Ordering::Relaxed);
        *self.limits.locked() = config.sandbox.limits;
        let (mut hook_code, mut isolated) = (Vec::new(), Vec::new());
        for hook in config.hooks.iter().chain(&config.hooks_of_other_folders) {
            let code = self.code_of(hook, &config.project_variables);
            hook_code.extend(code.protected);
            if code.isolation != Default::default() {
                isolated.push((hook.clone(), code.isolation));
            }
        }
        *self.hook_code.locked() = hook_code;
        let projects =
            config.hooks_of_other_folders.iter().map(|hook| self.project_folder_of(hook));
        *self.other_folders_with_hooks.locked() = projects.map(PathBuf::from).collect();
        *self.isolated_hooks.locked() = isolated;
        // A skill's folder may be a link to anywhere.
        let is_narrow = |folder: &Path| {
            let private = self.home.iter().chain([&self.config_folder, &self.state_folder]);
            !self.contains(folder) && !private.into_iter().any(|inner| inner.starts_with(folder))
        };
        *self.skill_folders.locked() =
            config.skill_folders().into_iter().filter(|folder| is_narrow(folder)).collect();
        let mut files = [config.files(), self.personal_instruction_files()].concat();
        if self.is_task() {
            let resolved = files.iter().filter_map(|file| resolve(file).ok());
            files.extend(Vec::from_iter(resolved.map(|file| self.in_copy(file))));
        }
        let mut own = self.weir_paths.locked();
        let mut new = Vec::from_iter(files.iter().flat_map(|file| git_files::with_links(file)));
        new.retain(|step| self.contains(step) || !step.is_symlink());
        new.retain(|file| {
            !own.iter().any(|own| file.starts_with(own) && !self.contains(file) || own == file)
        });
        *own = [&own[..], &new].concat().into();
        let existing =
            |paths: &[PathBuf]| paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let ExtraPaths { read, write } = &config.sandbox.paths;
        let mut paths = ExtraPaths { read: existing(read), write: existing(write) };
        paths.write.retain(|path| !self.could_reach_original(path));
        *self.sandbox_paths.locked() = paths;
        let missing = write.iter().filter(|path| !path.exists());
        *self.missing_write_paths.locked() = missing.cloned().collect();
        let server_paths = config.servers.iter().filter_map(|server| match &server.endpoint {
            ServerEndpoint::Stdio(launch) => Some(&launch.sandbox.as_ref()?.paths),
            ServerEndpoint::Remote(_) => None,
        });
        for paths in server_paths.chain([&config.sandbox.paths]) {
            for path in paths.write.iter().filter_map(|path| path.canonicalize().ok()) {
                sandbox::distrust_folder(&path);
            }
        }
    }

    /// Returns the folders of the skills that are kept outside the workspace.
    pub fn skill_folders(&self) -> Vec<PathBuf> {
        self.skill_folders.locked().clone()
    }

    /// Returns the paths in `sandbox.write` that do not exist.
    pub fn missing_write_paths(&self) -> Vec<PathBuf> {
        self.missing_write_paths.locked().clone()
    }
}
