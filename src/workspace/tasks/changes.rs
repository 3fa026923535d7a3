//! Finding what a task, or the user, has changed since the copy was made.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    fs::FileType,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use rayon::prelude::*;

use super::{
    ChangeSize, ClaimedTask, Task, TaskRecord,
    base::{Base, Stamp, Version, VersionKind, naming},
    folders::{FileRole, Folder},
    ignored::IgnoredChanges,
};
use crate::{
    error::Result,
    policy::{PathRules, PathZone},
    sandbox::while_no_command_changes_files,
    sync::Locked,
    text::secret,
    workspace::{
        DiffRequest, FileDiff, Workspace,
        change_list::{CONTAINS_SECRETS, ChangeList, FileContent, LARGEST_READ},
        secrets::{READABLE_BY_OTHERS, has_secret_name},
    },
};

/// How one side, the original or the copy, differs from the base.
pub struct SideChanges {
    /// The present version of each file that differs or was once applied. `None` is a deletion.
    pub files: BTreeMap<OsString, Option<Version>>,
    /// Each `.git` folder among the source files and the ignored ones.
    pub git_folders: Vec<PathBuf>,
}

/// The state of one walk over a side.
struct Walk<'a> {
    workspace: &'a Workspace,
    base: &'a Base,
    /// Each source file, and whether its stamp shows it to be the base's.
    sources: Mutex<BTreeMap<OsString, bool>>,
    git_folders: Mutex<Vec<PathBuf>>,
}

/// A task's copy and base, with the changes between them.
pub struct TaskChanges {
    pub copy: Workspace,
    pub base: Base,
    pub changes: SideChanges,
}

impl SideChanges {
    /// Compares the source files of `workspace` with `base`.
    pub fn find(workspace: &Workspace, base: &Base) -> io::Result<Self> {
        let walk =
            Walk { workspace, base, sources: Mutex::default(), git_folders: Mutex::default() };
        walk.visit(&Folder::top(workspace, workspace.root(), FileRole::Source)?)?;
        let sources = walk.sources.locked();
        let applied = &base.listing.applied;
        let doubtful = sources
            .keys()
            .chain(base.listing.files.keys())
            .filter(|inner| sources.get(*inner) != Some(&true));
        let mut files = BTreeMap::new();
        for inner in BTreeSet::from_iter(doubtful.chain(applied.keys())) {
            let version = while_no_command_changes_files(|| Version::read(workspace, inner))?;
            if applied.contains_key(inner) || version != base.version(inner)? {
                files.insert(inner.clone(), version);
            }
        }
        Ok(Self { files, git_folders: std::mem::take(&mut walk.git_folders.locked()) })
    }
}

impl Walk<'_> {
    fn visit(&self, folder: &Folder<'_>) -> io::Result<()> {
        folder.entries.par_iter().try_for_each(|(name, kind)| {
            match self.visit_entry(folder, name, *kind) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                // What the base has there would otherwise seem deleted.
                Err(error)
                    if error.kind() == io::ErrorKind::PermissionDenied
                        && !self.has_base_under(&folder.path.join(name)) =>
                {
                    Ok(())
                }
                Err(error) if error.raw_os_error().is_some() => {
                    Err(naming(&folder.path.join(name), error))
                }
                visited => visited,
            }
        })
    }

    fn has_base_under(&self, path: &Path) -> bool {
        let inner = path.strip_prefix(self.workspace.root()).unwrap_or(path);
        self.base.listing.files.keys().any(|file| Path::new(file).starts_with(inner))
    }

    fn visit_entry(&self, folder: &Folder<'_>, name: &OsStr, kind: FileType) -> io::Result<()> {
        let role = folder.role_of(name, kind.is_dir());
        if role == FileRole::GitData && kind.is_dir() {
            self.git_folders.locked().push(folder.path.join(name));
        }
        if !matches!(role, FileRole::Source | FileRole::Ignored) {
            return Ok(());
        }
        if kind.is_dir() {
            return self.visit(&folder.enter_as_copied(name, &self.base.listing.ignored)?);
        }
        let path = folder.path.join(name);
        let metadata = path.symlink_metadata()?;
        let inner = path.strip_prefix(self.workspace.root()).unwrap_or(&path).as_os_str();
        let in_base = self.base.listing.files.get(inner);
        // A file is not the task's work just because the task has stopped ignoring it.
        let is_only_unignored = || {
            self.workspace.is_task()
                && self.base.listing.ignored.is_untouched(self.workspace, inner)
        };
        if in_base.is_some() || role == FileRole::Source && !is_only_unignored() {
            let is_same = in_base.is_some_and(|file| file.stamps.contains(&Stamp::of(&metadata)));
            self.sources.locked().insert(inner.into(), is_same);
        }
        Ok(())
    }
}

impl Task {
    pub(super) fn find_changes(&self) -> Result<TaskChanges> {
        let copy = self.open_copy()?;
        let find = || {
            let base = self.open_base()?;
            Ok((SideChanges::find(&copy, &base)?, base))
        };
        let (changes, base) = find().map_err(|error| self.failure("find the changes of", error))?;
        Ok(TaskChanges { copy, base, changes })
    }

    /// Returns the task's changes to source files. The paths in `request` are the original's.
    pub fn diff(&self, request: &DiffRequest) -> Result<Vec<FileDiff>> {
        self.diff_of(&self.find_changes()?, request)
    }

    fn diff_of(&self, task: &TaskChanges, request: &DiffRequest) -> Result<Vec<FileDiff>> {
        let TaskChanges { copy, base, changes, .. } = task;
        let mut list = ChangeList::new(request, changes.files.len());
        for (inner, new) in &changes.files {
            let path = self.original.root().join(inner);
            let old = base.starting_version(inner).map_err(|error| self.failure("read", error))?;
            if old == *new || !request.includes(&path) {
                continue;
            }
            let is_secret = [&*self.original, copy]
                .iter()
                .any(|side| side.zone(&side.root().join(inner)) == PathZone::SecretFile)
                || old.as_ref().is_some_and(|old| seems_secret(&path, old))
                    && !self.original.is_tracked_by_user(&path);
            let [old_content, new_content] = [&old, new]
                .map(|version| version.as_ref().map(|version| content_of(version, is_secret)));
            let mut file =
                FileDiff::between(old_content.as_ref(), new_content.as_ref(), &mut list.time);
            file.path = self.original.show(&path);
            let modes = [&old, new].map(|version| match version.as_ref()?.kind {
                VersionKind::File { mode } => Some(mode),
                VersionKind::Link => None,
            });
            file.is_executable = modes[1].or(modes[0]).is_some_and(|mode| mode & 0o100 != 0);
            if let [Some(old), Some(new)] = modes
                && old != new
            {
                file.notes.push(format!("mode {old:o} to {new:o}"));
            }
            list.add(&path, file);
        }
        Ok(list.finish())
    }

    /// Measures the task's change.
    pub fn size_of_change(&self) -> Result<ChangeSize> {
        let task = self.find_changes()?;
        let request = DiffRequest { only: None, max_lines: 0, rules: PathRules::default() };
        let files = self.diff_of(&task, &request)?;
        let only_ignored = files.is_empty()
            && !IgnoredChanges::find(&task, &self.original)
                .map_err(|error| self.failure("find the changes of", error))?
                .is_empty();
        Ok(ChangeSize {
            files: files.len(),
            only_ignored,
            added: files.iter().map(|file| file.added).sum(),
            removed: files.iter().map(|file| file.removed).sum(),
        })
    }
}

impl ClaimedTask {
    /// Measures the task's change, and records its size for the list of tasks.
    pub fn measure(&self) -> Result<ChangeSize> {
        let size = self.size_of_change()?;
        self.record(&TaskRecord::Measured { size }).map(|()| size)
    }
}

/// Whether a version that may no longer exist on either side looks like that of a secret file.
fn seems_secret(path: &Path, version: &Version) -> bool {
    matches!(version.kind, VersionKind::File { mode } if mode & READABLE_BY_OTHERS == 0)
        || path.file_name().is_some_and(has_secret_name)
        || secret::is_secret_content(&version.bytes[..version.bytes.len().min(4096)])
}

fn content_of(version: &Version, is_secret: bool) -> FileContent {
    if version.kind == VersionKind::Link {
        return FileContent::of_link(OsStr::from_bytes(&version.bytes).as_ref());
    }
    let content = FileContent::read(&version.bytes[..], version.bytes.len() as u64, LARGEST_READ);
    if is_secret { content.withheld(CONTAINS_SECRETS) } else { content }
}
