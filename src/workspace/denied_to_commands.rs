//! Which of the paths that rules deny are kept from commands too.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use ignore::WalkBuilder;

use super::{Workspace, generated::has_build_folder_name};
use crate::{policy::DeniedPath, types::PathPattern};

/// The folders in which package managers put other people's code.
const PACKAGE_FOLDER_NAMES: [&str; 4] = ["node_modules", "site-packages", ".venv", "target"];

/// The paths that a sandboxed command may not read, or may not write.
///
/// A rule of another agent binds only that agent's file tools. So people also write such rules to
/// keep build output out of the model's sight, and their builds must go on working. Those rules
/// therefore leave commands their build folders, lock files and installed packages.
#[derive(Debug, Default)]
pub struct DeniedToCommands(Vec<DeniedPath>);

impl DeniedToCommands {
    /// Keeps those of `denied` that bind commands.
    pub fn new<'a>(denied: impl IntoIterator<Item = &'a DeniedPath>) -> Self {
        let is_spared = |denied: &&DeniedPath| {
            let text = denied.pattern.to_string();
            denied.is_from_other_agent && Path::new(&text).file_name().is_some_and(is_made_by_tools)
        };
        Self(denied.into_iter().filter(|denied| !is_spared(denied)).cloned().collect())
    }

    /// Returns the part that comes from other agents' rules, or else the rest.
    pub fn part(&self, is_from_other_agent: bool) -> Self {
        Self::new(self.0.iter().filter(|denied| denied.is_from_other_agent == is_from_other_agent))
    }

    /// Whether nothing is denied.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a resolved path is denied.
    pub fn contains(&self, path: &Path) -> bool {
        self.0.iter().any(|DeniedPath { pattern, is_from_other_agent }| {
            let is_in_a_package = || {
                let inner = path.strip_prefix(pattern.base()).unwrap_or(path);
                pattern.as_literal().is_none()
                    && inner
                        .iter()
                        .any(|name| PACKAGE_FOLDER_NAMES.iter().any(|known| name == *known))
            };
            pattern.matches(path) && !(*is_from_other_agent && is_in_a_package())
        })
    }

    /// Returns every pattern.
    pub fn patterns(&self) -> impl Iterator<Item = &PathPattern> {
        self.0.iter().map(|denied| &denied.pattern)
    }

    /// Returns the paths of the patterns that have no wildcard.
    pub fn literal_paths(&self) -> Vec<PathBuf> {
        self.patterns().filter_map(PathPattern::as_literal).map(PathBuf::from).collect()
    }

    /// Finds what the globs match now, for a sandbox that cannot match a path as it is opened. Of a
    /// folder that contains the workspace, only the workspace is searched.
    pub fn find_matches_of_globs(&self, workspace: &Workspace) -> Vec<PathBuf> {
        let roots = workspace.writable_roots();
        let mut tops = Vec::new();
        for glob in self.patterns().filter(|pattern| pattern.as_literal().is_none()) {
            let inside =
                Vec::from_iter(roots.iter().filter(|root| root.starts_with(glob.base())).cloned());
            tops.extend(if inside.is_empty() { vec![glob.base().into()] } else { inside });
        }
        tops.sort();
        tops.dedup_by(|inner, outer| inner.starts_with(outer));
        let mut found: Vec<PathBuf> = Vec::new();
        for top in tops {
            for entry in WalkBuilder::new(top).standard_filters(false).build().flatten() {
                let is_covered = found.last().is_some_and(|last| entry.path().starts_with(last));
                if !is_covered && !entry.path_is_symlink() && self.contains(entry.path()) {
                    found.push(entry.into_path());
                }
            }
        }
        found
    }
}

/// Whether this is the name of a build folder, of git's folder or of a lock file.
fn is_made_by_tools(name: &OsStr) -> bool {
    let text = name.to_string_lossy();
    has_build_folder_name(name)
        || [".git", "go.sum"].contains(&&*text)
        || [".lock", ".lockb", "-lock.json", "-lock.yaml"].iter().any(|end| text.ends_with(end))
}
