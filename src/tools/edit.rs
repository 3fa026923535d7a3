//! The tools `write_file` and `edit_file`.

use std::{io, sync::Arc};

use serde::Deserialize;

use super::{
    ToolContext,
    builtin::{Builtin, Parameter, optional, required, unlisted},
    change::FilesToChange,
};
use crate::{
    gate::{GateResult, PreparedCall, ToolOutput, Turn},
    policy::CallTarget,
    types::Tier,
    workspace::Edit,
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

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> GateResult<PreparedCall> {
        let mut file = FilesToChange::resolve(&context, &[&self.path]).await?;
        file.replace_whole(&self.path);
        prepare_edit(file, turn, move |edit| edit.write(&self.content)).await
    }
}

/// The arguments of `edit_file`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EditFile {
    path: String,
    old: Option<String>,
    new: Option<String>,
    all: Option<bool>,
    /// Several replacements in the place of one, which apply in order.
    edits: Option<Vec<Replacement>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Replacement {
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
        unlisted("edits", "array"),
    ];

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> GateResult<PreparedCall> {
        let replacements = match (self.old, self.new, self.edits.unwrap_or_default()) {
            (Some(old), Some(new), edits) if edits.is_empty() => {
                vec![Replacement { old, new, all: None }]
            }
            (None, None, edits) if !edits.is_empty() => edits,
            _ => return Err(ToolOutput::failed("wrong arguments: give one `old` and one `new`")),
        };
        let file = FilesToChange::resolve(&context, &[&self.path]).await?;
        prepare_edit(file, turn, move |edit| {
            for (number, Replacement { old, new, all }) in (1..).zip(&replacements) {
                match edit.replace(old, new, all.or(self.all) == Some(true)) {
                    Err(error) if replacements.len() > 1 => {
                        let problem = format!("edit {number} fails, so none was made: {error}");
                        return Err(io::Error::other(problem));
                    }
                    planned => planned?,
                }
            }
            Ok(())
        })
        .await
    }
}

/// Prepares a call that changes the one file in `files`. `plan` computes the edit without applying it.
async fn prepare_edit(
    files: FilesToChange,
    turn: &Turn,
    plan: impl FnOnce(&mut Edit) -> io::Result<()> + Send + 'static,
) -> GateResult<PreparedCall> {
    let place = files.places[0].clone();
    let target = CallTarget::Write(place.clone());
    let plan_file = move |_: &_| {
        let planned = Edit::open(&place.path).and_then(|mut edit| plan(&mut edit).map(|()| edit));
        planned.map(|edit| vec![edit]).map_err(|error| (place.path, error))
    };
    files.prepare(turn, target, plan_file).await
}
