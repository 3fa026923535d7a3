//! Keeping a file that a rule denies from being read out of git's history.
//!
//! Git reads its objects as files, so a loose one is refused, and a pack is replaced by a copy with a hole in it.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Refusal, Workspace,
    repository::{git_folders, is_empty_blob, worktree_of},
    supervision::reading::Verdict,
};
use crate::{
    sandbox::{Replacement, git, git_with},
    store,
    sync::Locked,
    text,
};

/// For each pack and set of denied objects: its copy without them, if it has any.
pub type CensoredPacks = std::collections::HashMap<(PathBuf, BTreeSet<String>), Option<Arc<File>>>;

pub struct DeniedObjects(Vec<Repository>);

struct Repository {
    top: PathBuf,
    git_folder: PathBuf,
    /// It is an error if git could not list them, and then every object is withheld.
    ids: io::Result<BTreeSet<String>>,
}

impl DeniedObjects {
    pub fn find(workspace: &Workspace, denied: &[PathBuf]) -> Self {
        let mut repositories = Vec::new();
        for top in BTreeSet::from_iter(denied.iter().filter_map(|path| worktree_of(path))) {
            if let Some(folders) = git_folders(top) {
                let inner = denied.iter().filter_map(|path| path.strip_prefix(top).ok());
                let of_each: io::Result<Vec<_>> =
                    inner.map(|path| versions_ever_seen(workspace, top, path)).collect();
                let ids = of_each.map(|ids| ids.into_iter().flatten().collect());
                repositories.push(Repository { top: top.into(), git_folder: folders.common, ids });
            }
        }
        Self(repositories)
    }

    /// There is no verdict on a file that holds nothing denied.
    pub fn judge(&self, workspace: &Workspace, path: &Path) -> Option<Verdict> {
        self.0.iter().find_map(|repository| repository.judge(workspace, path))
    }
}

impl Repository {
    fn judge(&self, workspace: &Workspace, path: &Path) -> Option<Verdict> {
        let refused = Some(Verdict::Refused(Refusal::DeniedInHistory));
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
        let copy = Replacement::Nameless(packs.get(&key)?.clone()?);
        Some(Verdict::Replaced(copy, Some(Refusal::DeniedInPack)))
    }

    /// A copy of a pack in which the denied objects are zeros, unless it has none of them.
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
        for (position, &(start, _)) in
            objects.iter().enumerate().filter(|(_, (_, id))| ids.contains(*id))
        {
            let end = objects.get(position + 1).map_or(end_of_objects, |next| next.0);
            for offset in (start..end).step_by(zeros.len()) {
                copy.write_all_at(&zeros[..zeros.len().min((end - offset) as usize)], offset)?;
            }
        }
        Ok(Some(copy))
    }
}

/// The ids are kept in weir's state, since a command can rewrite history so that they no longer stand at this path.
fn versions_ever_seen(
    workspace: &Workspace,
    top: &Path,
    path: &Path,
) -> io::Result<BTreeSet<String>> {
    let name = text::digest(top.join(path).as_os_str().as_encoded_bytes());
    let list = workspace.state_folder.join("denied-versions").join(name);
    let earlier = match fs::read_to_string(&list) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        earlier => earlier?,
    };
    let mut ids = BTreeSet::from_iter(earlier.lines().map(String::from));
    let mut new_lines = String::new();
    for id in versions_of(top, path)? {
        if ids.insert(id.clone()) {
            new_lines += &format!("{id}\n");
        }
    }
    if !new_lines.is_empty() {
        store::append_private(&list)?.write_all(new_lines.as_bytes())?;
    }
    Ok(ids)
}

/// The id of every version that the history or the index has of `path`.
fn versions_of(top: &Path, path: &Path) -> io::Result<BTreeSet<String>> {
    let path = path.to_str().ok_or(io::ErrorKind::InvalidData)?;
    if git(top, &["rev-parse", "--git-dir"]).is_err() && !top.join(".git/objects").exists() {
        return Ok(BTreeSet::new());
    }
    let history = "log --all --reflog --full-history --root -m --raw --no-abbrev --no-renames --no-show-signature --format=";
    let mut ids = BTreeSet::new();
    let mut listings = vec![history, "ls-files --stage"];
    if !top.join(path).is_dir() {
        // Its versions under earlier names.
        listings.push("log --all --root --follow --raw --no-abbrev --no-show-signature --format=");
    }
    for listing in listings {
        let mut arguments = vec!["--literal-pathspecs"];
        arguments.extend(listing.split(' ').chain(["--", path]));
        for line in String::from_utf8_lossy(&git(top, &arguments)?).lines() {
            let words = line.split('\t').next().unwrap_or_default().split(' ');
            let is_id = |word: &&str| word.len() >= 40 && word.bytes().any(|digit| digit != b'0');
            ids.extend(words.filter(is_id).filter(|id| !is_empty_blob(id)).map(String::from));
        }
    }
    Ok(ids)
}
