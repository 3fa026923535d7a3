//! The tools `write_file` and `edit_file`.

use std::{io, path::Path, sync::Arc};

use serde::Deserialize;

use super::{
    ToolContext,
    builtin::{Builtin, Parameter, optional, required},
    content_loss_intent,
};
use crate::{
    gate::{GateResult, Intent, Permit, PreparedCall, ToolOutput, Turn},
    policy::{CallTarget, PathZone},
    protocol::Preview,
    sync::blocking,
    types::{Diff, Origin, Tier},
    workspace::{ChangeError, Edit},
};

const PATH: Parameter = required("path", "string", "The file");

/// The arguments of `write_file`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    path: String,
    content: String,
}

impl Builtin for WriteFile {
    const NAME: &str = "write_file";
    const DESCRIPTION: &str = "Create a file, with its folders, or replace all of one.";
    const TIER: Tier = Tier::SideEffecting;
    const PARAMETERS: &[Parameter] = &[PATH, required("content", "string", "The whole content")];

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> GateResult<PreparedCall> {
        prepare_write(&context, &self.path, move |path| Edit::write(path, &self.content)).await
    }
}

/// The arguments of `edit_file`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EditFile {
    path: String,
    old: String,
    new: String,
    all: Option<bool>,
}

impl Builtin for EditFile {
    const NAME: &str = "edit_file";
    const DESCRIPTION: &str = "In the file at `path`, replace the text `old` with `new`.";
    const TIER: Tier = Tier::SideEffecting;
    const PARAMETERS: &[Parameter] = &[
        PATH,
        required("old", "string", "The exact text to replace; it must occur once"),
        required("new", "string", "The text to put there"),
        optional("all", "boolean", "Replace every occurrence"),
    ];

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> GateResult<PreparedCall> {
        prepare_write(&context, &self.path, move |path| {
            Edit::replace(path, &self.old, &self.new, self.all == Some(true))
        })
        .await
    }
}

/// Prepares a call that changes the file at `path`. `plan` computes the edit without applying it.
async fn prepare_write(
    context: &Arc<ToolContext>,
    path: &str,
    plan: impl FnOnce(&Path) -> io::Result<Edit> + Send + 'static,
) -> GateResult<PreparedCall> {
    if path.ends_with('/') {
        let advice = "write a file in it, and the folder is made too";
        return Err(ToolOutput::failed(format!("{path} names a folder; {advice}")));
    }
    context.prepare_temporary_folder_for(path).await;
    let (checkpoints, written) = (context.checkpoints.clone(), path.to_owned());
    let place = blocking(move || checkpoints.place_to_write(written.as_ref()))
        .await
        .map_err(|error| ToolOutput::failed(format!("{path}: {error}")))?;
    let context = context.clone();
    let (real, shown) = (place.path.clone(), context.workspace.show(&place.path));
    let is_protected = matches!(place.zone, PathZone::Protected(_));
    let planned = blocking(move || {
        if is_protected {
            Err(io::Error::other("it is protected"))
        } else {
            plan(&real).map(|edit| (edit.diff(), edit))
        }
    });
    let (lines, edit) = match planned.await {
        Ok(planned) => planned,
        // The reason why an edit fails reveals something of the file's content, so reporting it
        // counts as a read.
        Err(error) => {
            let preview = Preview::Fields(vec![("path".into(), shown.clone())]);
            let failure =
                ToolOutput::failed_from(Origin::File(shown.clone()), format!("{shown}: {error}"));
            return Ok(PreparedCall::new(Intent::reading(place, preview), |_| async {
                Err(failure)
            }));
        }
    };
    let diff = Diff { path: shown.clone(), created: edit.creates(), lines };
    // Writing to the sandbox's `/tmp` is read-only, since a command with `read` access can do it
    // too.
    let tier = if place.zone == PathZone::Temporary { Tier::ReadOnly } else { Tier::SideEffecting };
    // Whether an edit matches, and how many lines it changes, reveals a secret file's content.
    let as_read = (place.zone == PathZone::SecretFile && !edit.creates())
        .then(|| Intent::reading(place.clone(), Preview::Diff(diff.clone())));
    let intent = Intent::new(tier, CallTarget::Write(place), Preview::Diff(diff.clone()));
    Ok(PreparedCall::new(intent, move |permit| async move {
        if let Some(as_read) = as_read.filter(|_| !permit.is_approved()) {
            permit.request_more(as_read).await?;
        }
        apply_edit(&context, &permit, edit.into(), &shown).await?;
        let counts = format!("+{} -{}", diff.added(), diff.removed());
        let done =
            format!("{} {shown} ({counts})", if diff.created { "Created" } else { "Edited" });
        Ok(ToolOutput::new(Origin::Weir, done).note(counts).diff(diff))
    }))
}

/// Applies an edit, asking first if the old content cannot be saved for undo.
async fn apply_edit(
    context: &ToolContext,
    permit: &Permit,
    edit: Arc<Edit>,
    shown: &str,
) -> GateResult<()> {
    let mut may_lose = false;
    loop {
        let (edit, checkpoints, cancel) =
            (edit.clone(), context.checkpoints.clone(), permit.turn().cancel.clone());
        let applied = blocking(move || Ok(edit.apply(&checkpoints, may_lose, cancel))).await;
        match applied.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => return Ok(()),
            Err(ChangeError::NoRoom { path, size, source }) if !may_lose => {
                let intent =
                    content_loss_intent(&context.workspace, path, size, source.to_string());
                permit.request_more(intent).await?;
                may_lose = true;
            }
            Err(ChangeError::Failed(error)) if error.kind() == io::ErrorKind::Interrupted => {
                return Err(ToolOutput::not_started());
            }
            Err(error) => return Err(ToolOutput::failed(format!("{shown}: {error}"))),
        }
    }
}
