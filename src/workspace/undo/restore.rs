//! Carrying out an undo plan. Each step is recorded like any other change, so an undo can itself be
//! resumed or reverted.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, DirBuilder, File, Permissions},
    io::{
        self,
        ErrorKind::{DirectoryNotEmpty, PermissionDenied, ResourceBusy},
        Read,
    },
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
    time::SystemTime,
};

use tokio_util::sync::CancellationToken;

use super::{
    plan::{CurrentFiles, UndoPlan, UndoStep},
    record::UndoLine,
    recorder::{ChangeError, Recorder, SaveBy},
    saved::{SavedContents, copy_file, open_to_read},
    state::{ContentId, OPAQUE_ATTRIBUTE, PathKind, PathState},
};
use crate::{
    sandbox,
    store::access::{self, replace_by_rename, with_folder_access, with_owner_access},
    text,
};

/// The name of the temporary file that is renamed over a restored path. It is fixed, so that the
/// next attempt removes one that was left when weir was killed.
const DRAFT_NAME: &str = ".weir-undo";

/// The steps of a plan that did not go as planned.
#[derive(Debug, Default)]
pub struct RestoreOutcome {
    pub failed: BTreeMap<PathBuf, ChangeError>,
    /// The folders that were to be removed, but contain other files.
    pub occupied: Vec<PathBuf>,
    /// Such folders that were in the way of a file to be restored, with their new names.
    pub set_aside: BTreeMap<PathBuf, PathBuf>,
}

/// The state of one run through a plan.
struct Restorer<'a> {
    recorder: &'a mut Recorder,
    saved: SavedContents,
    /// Where each content number has been restored, so that paths which were hard links to each
    /// other are so again.
    placed: HashMap<u64, PathBuf>,
    outcome: RestoreOutcome,
}

/// Carries out `plan`, recording each step with `recorder`. A path that fails does not stop the
/// others.
pub fn restore(recorder: &mut Recorder, plan: &UndoPlan) -> io::Result<RestoreOutcome> {
    let saved = recorder.saved.clone();
    let mut restorer =
        Restorer { recorder, saved, placed: HashMap::new(), outcome: RestoreOutcome::default() };
    for (&number, source) in &plan.live_sources {
        restorer.saved.stage(source, number)?;
        if !plan.steps.contains_key(source) {
            restorer.recorder.include(source, Some(number))?;
            restorer.placed.insert(number, source.clone());
        }
    }
    for (path, number) in &plan.other_names {
        restorer.recorder.include(path, Some(*number))?;
    }
    // Record every file first, because a step at one hard link changes the permissions at the
    // others.
    let mut present = CurrentFiles::default();
    for (path, step) in &plan.steps {
        if matches!(present.state_at(path), Ok(Some(PathState { kind: PathKind::File { .. }, .. })))
        {
            restorer.recorder.include(path, step.present_number)?;
        }
    }
    // A folder sorts before its contents, so remove in reverse order and create in forward order.
    for (path, step) in plan.steps.iter().rev() {
        let found = present.state_at(path).map_err(ChangeError::Failed);
        let cleared = found.and_then(|found| restorer.clear(path, step, found));
        restorer.note_failure(path, cleared);
    }
    let wanted =
        || plan.steps.iter().filter_map(|(path, step)| Some((path, step, step.wanted.as_ref()?)));
    let mut present = CurrentFiles::default();
    for (path, step, state) in wanted() {
        if !restorer.outcome.failed.contains_key(path) {
            let prepared = present.make_folder_for(path).map_err(ChangeError::Failed);
            let created = prepared.and_then(|()| restorer.create(path, step, state));
            restorer.note_failure(path, created);
        }
    }
    for (path, _, state) in wanted().rev().filter(|(_, _, state)| state.is_folder()) {
        if !restorer.outcome.failed.contains_key(path) {
            let finished = restorer.set_attributes_only(path, None, state);
            restorer.note_failure(path, finished);
        }
    }
    Ok(restorer.outcome)
}

impl Restorer<'_> {
    fn note_failure(&mut self, path: &Path, outcome: Result<(), ChangeError>) {
        if let Err(error) = outcome {
            self.outcome.failed.insert(path.into(), error);
        }
    }

    /// Removes what is at `path`, unless the wanted state can simply replace it.
    fn clear(
        &mut self,
        path: &Path,
        step: &UndoStep,
        found: Option<PathState>,
    ) -> Result<(), ChangeError> {
        let Some(found) = found else { return Ok(()) };
        if step.wanted.as_ref().is_some_and(|wanted| wanted.is_folder() == found.is_folder()) {
            return Ok(());
        }
        let remove =
            || if found.is_folder() { fs::remove_dir(path) } else { fs::remove_file(path) };
        let numbers = (step.present_number, None);
        let mut remove = || with_folder_access(path, remove);
        let removed = self.recorder.perform_restore(path, numbers, Some(SaveBy::Link), &mut remove);
        match removed {
            Err(ChangeError::Failed(error)) if error.kind() == DirectoryNotEmpty => {
                if step.wanted.is_none() {
                    self.outcome.occupied.push(path.into());
                } else {
                    self.outcome.set_aside.insert(path.into(), move_aside(path)?);
                }
                Ok(())
            }
            removed => removed,
        }
    }

    fn create(
        &mut self,
        path: &Path,
        step: &UndoStep,
        state: &PathState,
    ) -> Result<(), ChangeError> {
        let numbers = (step.present_number, state.content_number());
        let mut replace_with = |make: &dyn Fn(&Path) -> io::Result<()>| {
            self.recorder.perform_restore(path, numbers, Some(SaveBy::Link), &mut || {
                replace_by_rename(path, DRAFT_NAME, make)
            })
        };
        match &state.kind {
            PathKind::File { .. } if step.has_wanted_content => {
                self.set_attributes_only(path, step.present_number, state)
            }
            PathKind::File { content, .. } => self.restore_file(path, step, state, *content),
            PathKind::Link(target) => {
                replace_with(&|draft| symlink(&target.0, draft).map(|()| set_owner(draft, state)))
            }
            PathKind::Special(file_type) => replace_with(&|draft| {
                sandbox::make_node(draft, *file_type).and_then(|()| set_attributes(draft, state))
            }),
            PathKind::Folder { is_opaque } => {
                self.recorder.perform_restore(path, numbers, None, &mut || {
                    if access::metadata(path)?.is_none() {
                        with_folder_access(path, || DirBuilder::new().mode(0o700).create(path))?;
                    }
                    if *is_opaque {
                        xattr::set(path, OPAQUE_ATTRIBUTE, b"y")?;
                    } else {
                        drop(xattr::remove(path, OPAQUE_ATTRIBUTE));
                    }
                    Ok(())
                })
            }
            PathKind::Unseen => Err(io::Error::other("there is no copy of it").into()),
        }
    }

    fn set_attributes_only(
        &mut self,
        path: &Path,
        number: Option<u64>,
        state: &PathState,
    ) -> Result<(), ChangeError> {
        self.recorder.perform_restore(path, (number, number), None, &mut || {
            with_folder_access(path, || set_attributes(path, state))
        })
    }

    fn restore_file(
        &mut self,
        path: &Path,
        step: &UndoStep,
        state: &PathState,
        content: ContentId,
    ) -> Result<(), ChangeError> {
        let source = self.saved.checked_source(content, state.stamp())?;
        let numbers = (step.present_number, state.content_number());
        let placed = state.content_number().and_then(|number| self.placed.get(&number));
        let original = placed.unwrap_or(&source);
        let make = |draft: &Path| {
            // An object may be the content of any number of files, so it is never linked.
            let is_linked = state.content_number().is_some()
                && with_folder_access(original, || fs::hard_link(original, draft)).is_ok();
            if !is_linked {
                copy_file(&source, draft, &CancellationToken::new())?;
            }
            let has_other_names = draft.symlink_metadata()?.nlink() > 1 + u64::from(is_linked);
            if step.gets_new_time && !has_other_names || state.stamp().is_none() {
                open_to_read(draft)?.set_modified(SystemTime::now())?;
            }
            if state.owner.is_none() {
                // If root runs undo in another user's folder, the file must still belong to that
                // user.
                let neighbour =
                    path.symlink_metadata().or_else(|_| path.with_file_name("").metadata())?;
                drop(lchown(draft, Some(neighbour.uid()), Some(neighbour.gid())));
            }
            set_attributes(draft, state)
        };
        let is_in_place = step.in_place.is_some() || belongs_to_another_user(path);
        let swapped = if is_in_place {
            Err(io::Error::from(ResourceBusy).into())
        } else {
            self.recorder.perform_restore(path, numbers, Some(SaveBy::Link), &mut || {
                replace_by_rename(path, DRAFT_NAME, make)
            })
        };
        match swapped {
            // A file that is a mount point, or is in another user's folder, can only be written in
            // place.
            Err(ChangeError::Failed(error))
                if matches!(error.kind(), ResourceBusy | PermissionDenied) && path.is_file() =>
            {
                if let Some(links) = step.in_place {
                    self.recorder.push_line(UndoLine::Linked { path: path.into(), links });
                }
                let mut write = || overwrite(path, &source, state);
                self.recorder.perform_restore(path, numbers, Some(SaveBy::Copy), &mut write)?;
            }
            swapped => swapped?,
        }
        if let Some(number) = state.content_number() {
            self.placed.entry(number).or_insert_with(|| path.into());
        }
        let stamps = state.stamp().zip(self.recorder.state_at(path).and_then(|now| now.stamp()));
        if let Some((was, is)) = stamps.filter(|(was, is)| was != is) {
            self.recorder.push_line(UndoLine::Same { was, is });
        }
        Ok(())
    }
}

fn overwrite(path: &Path, source: &Path, state: &PathState) -> io::Result<()> {
    let mut bytes = Vec::new();
    open_to_read(source)?.read_to_end(&mut bytes)?;
    let file = with_owner_access(path, || File::options().write(true).open(path))?;
    sandbox::overwrite_in_fork(&file, &bytes)?;
    set_attributes(path, state)
}

/// Whether `path` is another user's file that weir can write. Replacing it would change its owner.
fn belongs_to_another_user(path: &Path) -> bool {
    let user = rustix::process::geteuid();
    !user.is_root()
        && path.symlink_metadata().is_ok_and(|found| {
            found.is_file()
                && found.uid() != user.as_raw()
                && File::options().write(true).open(path).is_ok()
        })
}

fn set_attributes(path: &Path, state: &PathState) -> io::Result<()> {
    set_owner(path, state);
    if path.symlink_metadata()?.mode() & 0o7777 != state.mode {
        fs::set_permissions(path, Permissions::from_mode(state.mode))?;
    }
    Ok(())
}

/// Restores the owner of `path`. Only root can give a file away, so a failure is ignored.
fn set_owner(path: &Path, state: &PathState) {
    if let Some((user, group)) = state.owner
        && path.symlink_metadata().is_ok_and(|found| (found.uid(), found.gid()) != (user, group))
    {
        drop(lchown(path, Some(user), Some(group)));
    }
}

/// Renames `path` to `kept-…-NAME`. The new name ends like the old one, so that git continues to
/// ignore it.
fn move_aside(path: &Path) -> io::Result<PathBuf> {
    let mut name = std::ffi::OsString::from(format!("kept-{}-", text::nonce()));
    name.extend(path.file_name());
    let beside = path.with_file_name(name);
    fs::rename(path, &beside).map(|()| beside)
}
