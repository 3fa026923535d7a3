//! `write_file` and `edit_file`.

use std::{io, path::Path, sync::Arc};

use serde::Deserialize;

use super::{
    ToolContext,
    builtin::{Builtin, Parameter, optional, required},
    loss_intent,
};
use crate::{
    gate::{Intent, Output, Permit, Prepared, Turn},
    policy::{Reach, Zone},
    protocol::Preview,
    sync::blocking,
    types::{Diff, Origin, Tier},
    workspace::{Edit, NotRecorded},
};

const PATH: Parameter = required("path", "string", "The file");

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

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> Result<Prepared, Output> {
        writing(&context, &self.path, move |path| Edit::write(path, &self.content)).await
    }
}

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

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> Result<Prepared, Output> {
        writing(&context, &self.path, move |path| {
            Edit::replace(path, &self.old, &self.new, self.all == Some(true))
        })
        .await
    }
}

async fn writing(
    context: &Arc<ToolContext>,
    path: &str,
    plan: impl FnOnce(&Path) -> io::Result<Edit> + Send + 'static,
) -> Result<Prepared, Output> {
    if path.ends_with('/') {
        return Err(Output::failed(format!(
            "{path} names a folder; write a file in it, and the folder is made too"
        )));
    }
    context.prepare_temporary_folder_for(path).await;
    let (checkpoints, written) = (context.checkpoints.clone(), path.to_owned());
    let place = blocking(move || checkpoints.place_to_write(written.as_ref()))
        .await
        .map_err(|error| Output::failed(format!("{path}: {error}")))?;
    let context = context.clone();
    let (real, shown) = (place.path.clone(), context.workspace.show(&place.path));
    let is_protected = matches!(place.zone, Zone::Protected(_));
    let planned = blocking(move || {
        if is_protected {
            Err(io::Error::other("it is protected"))
        } else {
            plan(&real).map(|edit| (edit.diff(), edit))
        }
    });
    let (lines, edit) = match planned.await {
        Ok(planned) => planned,
        // Why an edit cannot be made says something of what is in the file, so saying it is a read.
        Err(error) => {
            let preview = Preview::Fields(vec![("path".into(), shown.clone())]);
            let failure =
                Output::failed_in(Origin::File(shown.clone()), format!("{shown}: {error}"));
            return Ok(Prepared::new(
                Intent::new(Tier::ReadOnly, Reach::Read(place), preview),
                |_| async { Err(failure) },
            ));
        }
    };
    let diff = Diff { path: shown.clone(), created: edit.creates(), lines };
    // A command that only reads may write there too.
    let tier = if place.zone == Zone::Temporary { Tier::ReadOnly } else { Tier::SideEffecting };
    // Whether an edit fits, and how many lines it changes, tells what is in the file.
    let as_read = (place.zone == Zone::SecretFile && !edit.creates()).then(|| {
        Intent::new(Tier::ReadOnly, Reach::Read(place.clone()), Preview::Diff(diff.clone()))
    });
    let intent = Intent::new(tier, Reach::Write(place), Preview::Diff(diff.clone()));
    Ok(Prepared::new(intent, move |permit| async move {
        if let Some(as_read) = as_read.filter(|_| !permit.is_approved()) {
            permit.extend(as_read).await?;
        }
        apply(&context, &permit, edit.into(), &shown).await?;
        let counts = format!("+{} -{}", diff.added(), diff.removed());
        let done =
            format!("{} {shown} ({counts})", if diff.created { "Created" } else { "Edited" });
        Ok(Output::new(Origin::Weir, done).note(counts).diff(diff))
    }))
}

async fn apply(
    context: &ToolContext,
    permit: &Permit,
    edit: Arc<Edit>,
    shown: &str,
) -> Result<(), Output> {
    let mut may_lose = false;
    loop {
        let (edit, checkpoints, cancel) =
            (edit.clone(), context.checkpoints.clone(), permit.turn().cancel.clone());
        let applied = blocking(move || Ok(edit.apply(&checkpoints, may_lose, cancel))).await;
        match applied.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => return Ok(()),
            Err(NotRecorded::NoRoom { path, size, source }) if !may_lose => {
                let intent = loss_intent(&context.workspace, path, size, source.to_string());
                permit.extend(intent).await?;
                may_lose = true;
            }
            Err(NotRecorded::Failed(error)) if error.kind() == io::ErrorKind::Interrupted => {
                return Err(Output::not_started());
            }
            Err(error) => return Err(Output::failed(format!("{shown}: {error}"))),
        }
    }
}
