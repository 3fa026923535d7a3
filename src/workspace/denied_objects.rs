//! Stopping commands from reading a file that a rule denies out of git's history.
//!
//! git reads its objects as files. So a loose object is blocked, and a pack is replaced by a copy
//! in which the object is overwritten with zeros.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    SandboxRefusal, Workspace,
    denied_to_commands::DeniedToCommands,
    denied_versions::versions_ever_seen,
    repository::{git_folders, worktree_of},
    supervision::reading::ReadVerdict,
};
use crate::{
    sandbox::{RedactedCopy, git_with},
    sync::Locked,
};

/// A cache from a pack and a set of denied object ids to the copy without those objects, or to
/// `None` if the pack has none of them.
pub type CensoredPacks = std::collections::HashMap<(PathBuf, BTreeSet<String>), Option<Arc<File>>>;

/// The git objects that are versions of denied files, for each repository that has any such file.
pub struct DeniedObjects(Vec<DeniedIds>);

/// The denied objects of one repository.
struct DeniedIds {
    top: PathBuf,
    git_folder: PathBuf,
    /// The objects' ids. If git could not list them, every object is withheld.
    ids: io::Result<BTreeSet<String>>,
}

impl DeniedObjects {
    /// Asks git for every version of the `denied` paths.
    pub fn find(workspace: &Workspace, denied: &DeniedToCommands) -> Self {
        let mut places = Vec::from_iter(denied.patterns().map(|pattern| pattern.base().to_owned()));
        let is_below_a_pattern =
            |root: &PathBuf| denied.patterns().any(|pattern| root.starts_with(pattern.base()));
        places.extend(workspace.roots().into_iter().filter(is_below_a_pattern));
        // A place may itself be the top of a repository, or be inside one.
        let inner_paths = Vec::from_iter(places.iter().map(|place| place.join(".git")));
        let tops = places.iter().chain(&inner_paths).filter_map(|path| worktree_of(path));
        let mut repositories = Vec::new();
        for top in BTreeSet::from_iter(tops) {
            if let Some(folders) = git_folders(top) {
                let ids = versions_ever_seen(workspace, top, denied);
                repositories.push(DeniedIds { top: top.into(), git_folder: folders.common, ids });
            }
        }
        Self(repositories)
    }

    /// Decides how a command may read `path`. Returns `None` if the file contains no denied object.
    pub fn judge(&self, workspace: &Workspace, path: &Path) -> Option<ReadVerdict> {
        self.0.iter().find_map(|repository| repository.judge(workspace, path))
    }
}

impl DeniedIds {
    fn judge(&self, workspace: &Workspace, path: &Path) -> Option<ReadVerdict> {
        let refused = Some(ReadVerdict::Refused(SandboxRefusal::DeniedInHistory));
        let inner = path.strip_prefix(&self.git_folder).ok()?.to_str()?;
        let object = inner.strip_prefix("objects/").or(inner.strip_prefix("lfs/objects/"))?;
        let Ok(ids) = &self.ids else { return refused };
        if ids.contains(&object.replace('/', "")) || inner.starts_with("lfs/") && !ids.is_empty() {
            return refused;
        }
        if ids.is_empty() || !object.starts_with("pack/") || !object.ends_with(".pack") {
            return None;
        }
        let mut packs = workspace.censored_packs.locked();
        let key = (path.to_owned(), ids.clone());
        if !packs.contains_key(&key) {
            let Ok(copy) = self.censor(path, ids, &workspace.state_folder) else { return refused };
            packs.insert(key.clone(), copy.map(Arc::new));
        }
        let copy = RedactedCopy::UnnamedFile(packs.get(&key)?.clone()?);
        Some(ReadVerdict::Replaced(copy, Some(SandboxRefusal::DeniedInPack)))
    }

    /// Returns a copy of a pack in which the denied objects are zeros, or `None` if it has none of
    /// them.
    fn censor(
        &self,
        pack: &Path,
        ids: &BTreeSet<String>,
        scratch: &Path,
    ) -> io::Result<Option<File>> {
        let index = File::open(pack.with_extension("idx"))?;
        let listing = git_with(&self.top, &["show-index"], &[], Some(index))?;
        let listing = String::from_utf8_lossy(&listing);
        let mut objects = Vec::new();
        for line in listing.lines() {
            let mut words = line.split(' ');
            let offset = words.next().and_then(|word| word.parse::<u64>().ok());
            objects.push(offset.zip(words.next()).ok_or(io::ErrorKind::InvalidData)?);
        }
        if objects.iter().all(|(_, id)| !ids.contains(*id)) {
            return Ok(None);
        }
        objects.sort();
        let mut copy = tempfile::tempfile_in(scratch)?;
        let length = io::copy(&mut File::open(pack)?, &mut copy)?;
        // A pack ends with a checksum as long as an id, which git compares with its index.
        let end_of_objects = length.saturating_sub(objects[0].1.len() as u64 / 2);
        let zeros = [0; 4096];
        let denied = objects.iter().enumerate().filter(|(_, (_, id))| ids.contains(*id));
        for (position, &(start, _)) in denied {
            let end = objects.get(position + 1).map_or(end_of_objects, |next| next.0);
            for offset in (start..end).step_by(zeros.len()) {
                copy.write_all_at(&zeros[..zeros.len().min((end - offset) as usize)], offset)?;
            }
        }
        Ok(Some(copy))
    }
}
