//! Taking away protected paths that a confined command has made. A mount can guard only what exists.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{Checkpoints, Survey, Watch};
use crate::{
    event::Access,
    store, text,
    workspace::{Terms, git_files::steering},
};

/// Each round can uncover a folder that hid the next, and a job may be making more meanwhile.
const MOST_REVERTED: usize = 1000;

impl Checkpoints {
    pub(super) fn watch(
        &self,
        survey: &Survey,
        terms: &Terms,
        protected: &BTreeSet<PathBuf>,
    ) -> io::Result<Watch> {
        let unwritable = terms.rules.unwritable.clone();
        let existing = protected.iter().chain(&survey.gits).cloned().collect();
        let with_mode = |root: PathBuf| root.metadata().map(|found| (root, found.permissions()));
        Ok(Watch {
            existing,
            root_modes: self
                .workspace
                .roots()
                .into_iter()
                .map(with_mode)
                .collect::<io::Result<_>>()?,
            unreadable: survey.unreadable.clone(),
            unwritable,
            covers_git: terms.access >= Access::Git,
        })
    }

    pub(super) fn revert_root_modes(&self, watch: &Watch) -> Vec<String> {
        let put_back = watch.root_modes.iter().filter(|(root, mode)| {
            root.metadata().is_ok_and(|now| now.permissions() != *mode)
                && fs::set_permissions(root, mode.clone()).is_ok()
        });
        put_back
            .map(|(root, _)| {
                format!("the mode of {} is protected, and was put back", root.display())
            })
            .collect()
    }

    /// Returns whether it changed anything, in which case the workspace must be looked at again.
    pub(super) fn revert(
        &self,
        watch: &Watch,
        survey: &Survey,
        reverted: &mut Vec<String>,
    ) -> io::Result<bool> {
        // A folder that cannot be read could hide one.
        let sealed = survey.unreadable.iter().filter(|path| !watch.unreadable.contains(path));
        let unsealed = sealed.filter(|path| unseal(path)).count();
        let git_folders = self.workspace.git_folders(survey);
        let is_out_of_reach = |path: &PathBuf| {
            !watch.covers_git
                && git_folders.iter().any(|folder| path.starts_with(folder) && path != folder)
        };
        let is_new = |path: &PathBuf| !watch.existing.contains(path) && !is_out_of_reach(path);
        // These go first: until they have, git may be reading a config that the command wrote.
        let mut made: BTreeSet<PathBuf> = survey
            .gits
            .iter()
            .chain(&survey.project_configs)
            .filter(|path| is_new(path))
            .cloned()
            .collect();
        if made.is_empty() {
            let inside = git_folders.iter().flat_map(|folder| steering(folder));
            made.extend(inside.filter(is_new));
        }
        if made.is_empty() {
            // A new link goes by itself. What it leads to may be the user's, and then stays.
            let protected: Vec<PathBuf> = self
                .workspace
                .protected(survey, &watch.unwritable)?
                .into_iter()
                .filter(is_new)
                .collect();
            let has_link = protected.iter().any(|path| path.is_symlink());
            made.extend(protected.into_iter().filter(|path| !has_link || path.is_symlink()));
        }
        if reverted.len() > MOST_REVERTED {
            return Err(io::Error::other("a command keeps making protected paths"));
        }
        for path in made.iter().filter(|path| path.symlink_metadata().is_ok()) {
            reverted.push(format!(
                "{} is protected, and was moved to {}",
                self.workspace.show(path),
                self.take_away(path)?.display()
            ));
        }
        Ok(unsealed > 0 || !made.is_empty())
    }

    /// It is moved and not deleted, since the user may have made it while the command ran.
    fn take_away(&self, path: &Path) -> io::Result<PathBuf> {
        let name = format!(
            "{}-reverted-{}",
            path.file_name().unwrap_or_default().to_string_lossy().trim_start_matches('.'),
            text::nonce()
        );
        let (kept, beside) = (self.folder.with_file_name("reverted"), path.with_file_name(&name));
        store::create_private_dir(&kept)?;
        path.parent().map(unseal_for_writing);
        fs::rename(path, kept.join(&name))
            .map(|()| kept.join(&name))
            .or_else(|_| fs::rename(path, &beside).map(|()| beside))
    }
}

/// Returns whether the owner could not read `path`, and now can.
fn unseal(path: &Path) -> bool {
    let needed = |path: &Path| if path.is_dir() { 0o500 } else { 0o400 };
    // An entry also cannot be read when its folder may be listed but not entered.
    [path.parent().unwrap_or(path), path]
        .into_iter()
        .filter(|path| grant(path, needed(path)))
        .count()
        > 0
}

pub(super) fn unseal_for_writing(folder: &Path) -> bool {
    grant(folder, 0o700)
}

fn grant(path: &Path, bits: u32) -> bool {
    let mode = path
        .symlink_metadata()
        .ok()
        .filter(|found| !found.is_symlink())
        .map(|found| found.permissions().mode());
    mode.is_some_and(|mode| {
        mode & bits != bits
            && fs::set_permissions(path, Permissions::from_mode(mode | bits)).is_ok()
    })
}
