//! Carrying out a plan. Each step is recorded as any other change is, so it can be finished or taken back.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
    time::SystemTime,
};

use tokio_util::sync::CancellationToken;

use super::{
    kept::{Kept, copy_file, open_to_read},
    plan::{Plan, Present, Step},
    record::Line,
    recorder::{KeepBy, NotRecorded, Recorder},
    state::{Content, Kind, OPAQUE, State},
};
use crate::{
    sandbox,
    store::access::{self, replace_through_draft, with_folder_access, with_owner_access},
    text,
};

/// It is always the same, so that the next attempt clears away one that a kill has left.
const DRAFT: &str = ".weir-undo";

#[derive(Debug, Default)]
pub struct Restored {
    pub failed: BTreeMap<PathBuf, NotRecorded>,
    /// Folders that were to go, but hold something else too.
    pub occupied: Vec<PathBuf>,
    /// Such folders that stood where a file was to be restored, with their new names.
    pub set_aside: BTreeMap<PathBuf, PathBuf>,
}

struct Restorer<'a> {
    recorder: &'a mut Recorder,
    kept: Kept,
    /// Where each content has been put, so that names which shared an inode do so again.
    placed: HashMap<u64, PathBuf>,
    outcome: Restored,
}

/// A path that fails stops no other.
pub fn restore(recorder: &mut Recorder, plan: &Plan) -> io::Result<Restored> {
    let kept = recorder.kept.clone();
    let mut restorer =
        Restorer { recorder, kept, placed: HashMap::new(), outcome: Restored::default() };
    for (&number, source) in &plan.live_sources {
        restorer.kept.stage(source, number)?;
        if !plan.steps.contains_key(source) {
            restorer.recorder.include(source, Some(number))?;
            restorer.placed.insert(number, source.clone());
        }
    }
    for (path, number) in &plan.other_names {
        restorer.recorder.include(path, Some(*number))?;
    }
    // All are looked at first, since a step at one name of a file changes the mode under its others.
    let mut present = Present::default();
    for (path, step) in &plan.steps {
        if present.at(path).is_ok_and(|found| found.is_some_and(|found| found.content().is_some()))
        {
            restorer.recorder.include(path, step.present_number)?;
        }
    }
    // A folder sorts before what it holds: so what goes, goes from the back, and what comes, from the front.
    for (path, step) in plan.steps.iter().rev() {
        let cleared = present
            .at(path)
            .map_err(Into::into)
            .and_then(|found| restorer.clear(path, step, found));
        restorer.note_failure(path, cleared);
    }
    let wanted =
        || plan.steps.iter().filter_map(|(path, step)| Some((path, step, step.wanted.as_ref()?)));
    let mut present = Present::default();
    for (path, step, state) in wanted() {
        if !restorer.outcome.failed.contains_key(path) {
            let created = present
                .make_folder_for(path)
                .map_err(Into::into)
                .and_then(|()| restorer.create(path, step, state));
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
    fn note_failure(&mut self, path: &Path, outcome: Result<(), NotRecorded>) {
        if let Err(error) = outcome {
            self.outcome.failed.insert(path.into(), error);
        }
    }

    /// Removes what cannot simply be replaced by what is wanted.
    fn clear(&mut self, path: &Path, step: &Step, found: Option<State>) -> Result<(), NotRecorded> {
        let Some(found) = found else { return Ok(()) };
        if step.wanted.as_ref().is_some_and(|wanted| wanted.is_folder() == found.is_folder()) {
            return Ok(());
        }
        let remove =
            if found.is_folder() { fs::remove_dir::<&Path> } else { fs::remove_file::<&Path> };
        let removed = self.recorder.set_back(
            path,
            (step.present_number, None),
            Some(KeepBy::Link),
            &mut || with_folder_access(path, || remove(path)),
        );
        match removed {
            Err(NotRecorded::Failed(error)) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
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

    fn create(&mut self, path: &Path, step: &Step, state: &State) -> Result<(), NotRecorded> {
        let numbers = (step.present_number, state.number());
        let mut replace_with = |make: &dyn Fn(&Path) -> io::Result<()>| {
            self.recorder.set_back(path, numbers, Some(KeepBy::Link), &mut || {
                replace_through_draft(path, DRAFT, make)
            })
        };
        match &state.kind {
            Kind::File { .. } if step.has_wanted_content => {
                self.set_attributes_only(path, step.present_number, state)
            }
            Kind::File { content, .. } => self.restore_file(path, step, state, *content),
            Kind::Link(target) => {
                replace_with(&|draft| symlink(&target.0, draft).map(|()| set_owner(draft, state)))
            }
            Kind::Special(file_type) => replace_with(&|draft| {
                sandbox::make_node(draft, *file_type).and_then(|()| set_attributes(draft, state))
            }),
            Kind::Folder { is_opaque } => self.recorder.set_back(path, numbers, None, &mut || {
                if access::metadata(path)?.is_none() {
                    with_folder_access(path, || DirBuilder::new().mode(0o700).create(path))?;
                }
                if *is_opaque {
                    xattr::set(path, OPAQUE, b"y")?;
                } else {
                    drop(xattr::remove(path, OPAQUE));
                }
                Ok(())
            }),
            Kind::Unseen => Err(io::Error::other("there is no copy of it").into()),
        }
    }

    fn set_attributes_only(
        &mut self,
        path: &Path,
        number: Option<u64>,
        state: &State,
    ) -> Result<(), NotRecorded> {
        self.recorder.set_back(path, (number, number), None, &mut || {
            with_folder_access(path, || set_attributes(path, state))
        })
    }

    fn restore_file(
        &mut self,
        path: &Path,
        step: &Step,
        state: &State,
        content: Content,
    ) -> Result<(), NotRecorded> {
        let source = self.kept.checked_source(content, state.stamp())?;
        let numbers = (step.present_number, state.number());
        let twin = state.number().and_then(|number| self.placed.get(&number)).cloned();
        let make = |draft: &Path| {
            // An object may be the content of any number of files, so it is never linked.
            let is_linked = state.number().is_some()
                && with_folder_access(twin.as_ref().unwrap_or(&source), || {
                    fs::hard_link(twin.as_ref().unwrap_or(&source), draft)
                })
                .is_ok();
            if !is_linked {
                copy_file(&source, draft, &CancellationToken::new())?;
            }
            let has_other_names = draft.symlink_metadata()?.nlink() > 1 + u64::from(is_linked);
            if step.gets_new_time && !has_other_names || state.stamp().is_none() {
                open_to_read(draft)?.set_modified(SystemTime::now())?;
            }
            if state.owner.is_none() {
                // When root undoes in another user's folder, the file stays theirs.
                let like =
                    path.symlink_metadata().or_else(|_| path.with_file_name("").metadata())?;
                drop(lchown(draft, Some(like.uid()), Some(like.gid())));
            }
            set_attributes(draft, state)
        };
        let is_in_place = step.in_place.is_some() || belongs_to_another_user(path);
        let swapped = if is_in_place {
            Err(io::Error::from(io::ErrorKind::ResourceBusy).into())
        } else {
            self.recorder.set_back(path, numbers, Some(KeepBy::Link), &mut || {
                replace_through_draft(path, DRAFT, make)
            })
        };
        match swapped {
            // A file that is a mount point, or is in another user's folder, can only be written.
            Err(NotRecorded::Failed(error))
                if matches!(
                    error.kind(),
                    io::ErrorKind::ResourceBusy | io::ErrorKind::PermissionDenied
                ) && path.is_file() =>
            {
                if let Some(links) = step.in_place {
                    self.recorder.note(Line::Linked { path: path.into(), links });
                }
                self.recorder.set_back(path, numbers, Some(KeepBy::Copy), &mut || {
                    overwrite(path, &source, state)
                })?;
            }
            swapped => swapped?,
        }
        if let Some(number) = state.number() {
            self.placed.entry(number).or_insert_with(|| path.into());
        }
        let stamps = state.stamp().zip(self.recorder.state_at(path).and_then(|now| now.stamp()));
        if let Some((was, is)) = stamps.filter(|(was, is)| was != is) {
            self.recorder.note(Line::Same { was, is });
        }
        Ok(())
    }
}

fn overwrite(path: &Path, source: &Path, state: &State) -> io::Result<()> {
    let mut bytes = Vec::new();
    open_to_read(source)?.read_to_end(&mut bytes)?;
    let file = with_owner_access(path, || File::options().write(true).open(path))?;
    sandbox::overwrite_to_the_end(&file, &bytes)?;
    set_attributes(path, state)
}

fn belongs_to_another_user(path: &Path) -> bool {
    let user = rustix::process::geteuid();
    !user.is_root()
        && path.symlink_metadata().is_ok_and(|found| {
            found.is_file()
                && found.uid() != user.as_raw()
                && File::options().write(true).open(path).is_ok()
        })
}

fn set_attributes(path: &Path, state: &State) -> io::Result<()> {
    set_owner(path, state);
    if path.symlink_metadata()?.mode() & 0o7777 != state.mode {
        fs::set_permissions(path, Permissions::from_mode(state.mode))?;
    }
    Ok(())
}

/// Only root can give a file away, so for others this may do nothing.
fn set_owner(path: &Path, state: &State) {
    if let Some((user, group)) = state.owner
        && path.symlink_metadata().is_ok_and(|found| (found.uid(), found.gid()) != (user, group))
    {
        drop(lchown(path, Some(user), Some(group)));
    }
}

/// The name keeps its ending, so that git goes on ignoring it.
fn move_aside(path: &Path) -> io::Result<PathBuf> {
    let mut name = std::ffi::OsString::from(format!("kept-{}-", text::nonce()));
    name.extend(path.file_name());
    let beside = path.with_file_name(name);
    fs::rename(path, &beside).map(|()| beside)
}
