//! What `write_file`, `edit_file` and `apply_patch` share: planning edits, describing them to the
//! gate, and applying them.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    ToolContext, content_loss_intent,
    seen_files::{has_unseen_change, present_version, unknown_version},
};
use crate::{
    gate::{GateResult, Intent, Permit, PreparedCall, ToolOutput, Turn},
    policy::{CallTarget, ClassifiedPath, PathZone},
    protocol::Preview,
    sync::blocking,
    text,
    types::{DiffLine, Origin, Tier},
    workspace::{ChangeError, Checkpoints, Edit, EditFailure, EditKind, Workspace},
};

const OUTDATED: &str = "it has a change that you have not seen, which this would overwrite. Read all of it first, in pages if it is long";

/// The edits of one call, or the resolved path of the file that cannot be edited and why not.
pub type Planned = Result<Vec<Edit>, (PathBuf, io::Error)>;

/// The files that one call may change.
pub struct FilesToChange {
    context: Arc<ToolContext>,
    /// The resolved path for each path as the model wrote it.
    resolved: HashMap<String, PathBuf>,
    pub places: Vec<ClassifiedPath>,
    /// The resolved paths whose whole content the call replaces or removes.
    replaced: Vec<PathBuf>,
}

impl FilesToChange {
    /// Resolves and classifies the paths that the model wrote, of which there must be at least one.
    pub async fn resolve(context: &Arc<ToolContext>, paths: &[&str]) -> GateResult<Self> {
        let mut files = Self {
            context: context.clone(),
            resolved: HashMap::new(),
            places: Vec::new(),
            replaced: Vec::new(),
        };
        for &path in paths {
            if path.ends_with('/') {
                let advice = "write a file in it, and the folder is made too";
                return Err(ToolOutput::failed(format!("{path} names a folder; {advice}")));
            }
            context.prepare_temporary_folder_for(path).await;
            let (checkpoints, written) = (context.checkpoints.clone(), path.to_owned());
            // On a machine that is thrown away, only what may not be read is protected: weir's own files.
            let classify = if context.policy.borrow().is_throwaway {
                Checkpoints::place_to_read
            } else {
                Checkpoints::place_to_write
            };
            let place = blocking(move || classify(&checkpoints, written.as_ref()))
                .await
                .map_err(|error| ToolOutput::failed(format!("{path}: {error}")))?;
            files.resolved.insert(path.into(), place.path.clone());
            if !files.places.contains(&place) {
                files.places.push(place);
            }
        }
        Ok(files)
    }

    /// Notes that the call replaces or removes all of the file that the model named `path`. It then
    /// fails if the file has changed since the model saw it.
    pub fn replace_whole(&mut self, path: &str) {
        self.replaced.extend(self.resolved.get(path).cloned());
    }

    /// Prepares the call, which the policy decides as `target`. `plan` gets the resolved paths, and
    /// computes the edits without applying them.
    pub async fn prepare(
        self,
        turn: &Turn,
        target: CallTarget,
        plan: impl FnOnce(&HashMap<String, PathBuf>) -> Planned + Send + 'static,
    ) -> GateResult<PreparedCall> {
        let is_protected = |place: &&ClassifiedPath| matches!(place.zone, PathZone::Protected(_));
        let protected = self.places.iter().find(is_protected).map(|place| place.path.clone());
        let (resolved, workspace) = (self.resolved.clone(), self.context.workspace.clone());
        let planned = blocking(move || {
            let edits = match protected {
                Some(path) => Err((path, io::Error::other("it is protected"))),
                None => plan(&resolved),
            };
            Ok(edits.map(|edits| (EditSummary::of(&edits, &workspace), edits)))
        });
        let (summary, edits) = match planned.await.map_err(ToolOutput::failed)? {
            Ok(planned) => planned,
            Err((path, error)) => return Ok(self.prepare_failure(turn, target, &path, &error)),
        };
        let is_outdated = |place: &&ClassifiedPath| {
            place.zone != PathZone::Temporary
                && has_unseen_change(&turn.session, &self.context.checkpoints, &place.path)
        };
        let outdated =
            Vec::from_iter(self.places.iter().filter(is_outdated).map(|place| place.path.clone()));
        if let Some(path) = outdated.iter().find(|path| self.replaced.contains(path)) {
            return Ok(self.prepare_failure(turn, target, path, &io::Error::other(OUTDATED)));
        }
        // Editing one part of a file does not show the model a change in another, nor does moving it.
        let mut unknown = outdated;
        for edit in &edits {
            if matches!(edit.kind(), EditKind::MoveFrom(source) if unknown.iter().any(|path| path == source))
            {
                unknown.push(edit.path().into());
            }
        }
        let preview = Preview::Diff(summary.preview.clone());
        let intent = Intent::new(self.tier(), target, preview.clone());
        Ok(PreparedCall::new(intent, move |permit| async move {
            self.request_secret_reads(&permit, &preview).await?;
            // The output can then take the diff without a copy.
            drop(preview);
            apply_edits(&self.context, &permit, edits.into()).await?;
            let seen = self.places.iter().filter_map(|ClassifiedPath { path, .. }| {
                if unknown.contains(path) {
                    Some(unknown_version(path))
                } else {
                    present_version(path)
                }
            });
            Ok(summary.into_output().seen(seen))
        }))
    }

    /// Writing to the sandbox's `/tmp` is read-only, since a command with `read` access can do it
    /// too.
    fn tier(&self) -> Tier {
        let is_temporary = self.places.iter().all(|place| place.zone == PathZone::Temporary);
        if is_temporary { Tier::ReadOnly } else { Tier::SideEffecting }
    }

    /// Prepares a call that only reports why the file at `path` cannot be edited. That reveals
    /// something of its content, so it counts as a read.
    fn prepare_failure(
        self,
        turn: &Turn,
        target: CallTarget,
        path: &Path,
        error: &io::Error,
    ) -> PreparedCall {
        let shown = self.context.workspace.show(path);
        let reason = format!("{shown}: {error}");
        let reason = text::clip(&reason, turn.result_limit());
        let failure = ToolOutput::failed_from(Origin::File(shown), reason);
        let field =
            |place: &ClassifiedPath| ("path".into(), self.context.workspace.show(&place.path));
        let preview = Preview::Fields(self.places.iter().map(field).collect());
        let rules = self.context.policy.borrow().path_rules(&turn.role);
        let is_open_to_read = |place: &ClassifiedPath| {
            matches!(place.zone, PathZone::Workspace | PathZone::Temporary)
                && !rules.denies_reading(&place.path)
        };
        // Which of several files fails reveals that the others matched. So if any is withheld, the
        // call is decided just as it would be without the failure.
        if self.places.len() > 1 && !self.places.iter().all(is_open_to_read) {
            let intent = Intent::new(self.tier(), target, preview.clone());
            return PreparedCall::new(intent, move |permit| async move {
                self.request_secret_reads(&permit, &preview).await?;
                Err(failure)
            });
        }
        let place = self.places.iter().find(|place| place.path == path).unwrap_or(&self.places[0]);
        PreparedCall::new(Intent::reading(place.clone(), preview), |_| async { Err(failure) })
    }

    /// Asks to read each secret file, unless a person has approved the call. Whether an edit
    /// matches, and how many lines it changes, reveals the file's content.
    async fn request_secret_reads(&self, permit: &Permit, preview: &Preview) -> GateResult<()> {
        for place in &self.places {
            if !permit.is_approved() && place.zone == PathZone::SecretFile && place.path.exists() {
                permit.request_more(Intent::reading(place.clone(), preview.clone())).await?;
            }
        }
        Ok(())
    }
}

/// What a call's edits do, in the forms that the user and the model see.
#[derive(Default)]
struct EditSummary {
    /// The diff of each file, under a heading.
    preview: Arc<Vec<DiffLine>>,
    /// One line for each file, for the model.
    done: Vec<String>,
    adds_line_numbers: bool,
}

impl EditSummary {
    fn of(edits: &[Edit], workspace: &Workspace) -> Self {
        let moved =
            HashSet::<&Path>::from_iter(edits.iter().filter_map(|edit| match edit.kind() {
                EditKind::MoveFrom(source) => Some(source),
                _ => None,
            }));
        let mut summary = Self::default();
        let mut preview = Vec::new();
        for edit in edits {
            let path = workspace.show(edit.path());
            let (verb, past_tense, object) = match edit.kind() {
                EditKind::Create => ("create", "Created", path),
                EditKind::Change => ("edit", "Edited", path),
                EditKind::Delete if moved.contains(edit.path()) => continue,
                EditKind::Delete => ("delete", "Deleted", path),
                EditKind::MoveFrom(source) => {
                    ("move", "Moved", format!("{} to {path}", workspace.show(source)))
                }
            };
            let mut lines = edit.diff();
            summary.done.push(format!("{past_tense} {object} ({})", counts(&lines)));
            lines.insert(0, DiffLine::Heading(format!("{verb} {object}")));
            if preview.is_empty() {
                // A long diff is then not held twice.
                preview = lines;
            } else {
                preview.extend(lines);
            }
            summary.adds_line_numbers |= edit.adds_line_numbers();
        }
        Self { preview: preview.into(), ..summary }
    }

    fn into_output(self) -> ToolOutput {
        let mut diff = Arc::unwrap_or_clone(self.preview);
        // The line for the call already names a single file.
        if self.done.len() == 1 {
            diff.remove(0);
        }
        let output =
            ToolOutput::new(Origin::Weir, self.done.join("\n")).note(counts(&diff)).diff(diff);
        if self.adds_line_numbers {
            return output.remark(
                "Some new lines start with a number and a tab. If those are read_file's line numbers, remove them.",
            );
        }
        output
    }
}

fn counts(lines: &[DiffLine]) -> String {
    let (added, removed) = DiffLine::counts(lines);
    format!("+{added} -{removed}")
}

/// Applies the edits, asking first about any old content that cannot be saved for undo.
async fn apply_edits(context: &ToolContext, permit: &Permit, edits: Arc<[Edit]>) -> GateResult<()> {
    let mut may_lose = Vec::new();
    loop {
        let (edits, checkpoints) = (edits.clone(), context.checkpoints.clone());
        let (agreed, cancel) = (may_lose.clone(), permit.turn().cancel.clone());
        let applied = blocking(move || Ok(checkpoints.apply_edits(&edits, &agreed, &cancel))).await;
        let Err(EditFailure { path: failed, error, not_restored }) =
            applied.map_err(ToolOutput::failed)?
        else {
            return Ok(());
        };
        let shown = context.workspace.show(&failed);
        match error {
            _ if !not_restored.is_empty() => {
                let changed = not_restored.iter().map(|path| context.workspace.show(path));
                let changed = Vec::from_iter(changed).join(", ");
                return Err(ToolOutput::failed(format!(
                    "{shown}: {error}. These were changed, and could not be changed back: {changed}"
                )));
            }
            ChangeError::NoRoom { path, size, source } if !may_lose.contains(&failed) => {
                let intent =
                    content_loss_intent(&context.workspace, path, size, source.to_string());
                permit.request_more(intent).await?;
                may_lose.push(failed);
            }
            ChangeError::Failed(error) if error.kind() == io::ErrorKind::Interrupted => {
                return Err(ToolOutput::not_started());
            }
            _ => return Err(ToolOutput::failed(format!("{shown}: {error}"))),
        }
    }
}
