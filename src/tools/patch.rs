//! The tool `apply_patch`, for the models that are trained to edit with it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ToolContext,
    builtin::{Builtin, Parameter, required, text_argument},
    change::FilesToChange,
    edit::{EditFile, WriteFile},
};
use crate::{
    gate::{GateResult, PreparedCall, ToolOutput, Turn},
    policy::CallTarget,
    text,
    types::{JsonMap, Tier},
    workspace::{Patch, PatchAction, with_corrected_paths},
};

/// The arguments of `apply_patch`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApplyPatch {
    input: String,
}

impl Builtin for ApplyPatch {
    const NAME: &str = "apply_patch";
    const DESCRIPTION: &str = "Change files with a patch, which applies whole or not at all:\n\
        *** Begin Patch\n\
        *** Update File: PATH\n\
        *** Move to: PATH (optional)\n\
        @@ an earlier line, such as the function's first (optional)\n \
        context, 3 lines on each side\n\
        -old line\n\
        +new line\n\
        *** Add File: PATH\n\
        +line\n\
        *** Delete File: PATH\n\
        *** End Patch";
    const TIER: Tier = Tier::SideEffecting;
    const PARAMETERS: &[Parameter] = &[required("input", "string", "The whole patch")];

    fn is_useful(_: &ToolContext) -> bool {
        false
    }

    fn subject(arguments: &JsonMap) -> String {
        let Some(patch) = parse(arguments) else { return String::new() };
        text::short_list(&Vec::from_iter(patch.paths().into_iter().map(String::from)))
    }

    fn correct_paths(arguments: &mut JsonMap, correct: &dyn Fn(&str) -> Option<String>) {
        if let Some(Value::String(input)) = arguments.get_mut("input") {
            *input = with_corrected_paths(input, correct);
        }
    }

    fn equivalent_calls(arguments: &JsonMap) -> Vec<(&'static str, Value)> {
        parse(arguments).as_ref().map(equivalent_calls).unwrap_or_default()
    }

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> GateResult<PreparedCall> {
        let patch = Patch::parse(&self.input).map_err(ToolOutput::failed)?;
        let mut files = FilesToChange::resolve(&context, &patch.paths()).await?;
        for operation in &patch.operations {
            match &operation.action {
                PatchAction::Add { .. } | PatchAction::Delete => {
                    files.replace_whole(&operation.path)
                }
                PatchAction::Update { move_to: Some(destination), .. } => {
                    files.replace_whole(destination)
                }
                PatchAction::Update { move_to: None, .. } => {}
            }
        }
        let mut tools = Vec::from_iter(equivalent_calls(&patch).into_iter().map(|(tool, _)| tool));
        tools.sort_unstable();
        tools.dedup();
        let target = CallTarget::Patch { places: files.places.clone(), equivalent_tools: tools };
        files.prepare(turn, target, move |resolved| patch.plan(&context.workspace, resolved)).await
    }
}

fn parse(arguments: &JsonMap) -> Option<Patch> {
    Patch::parse(text_argument(arguments, "input")?).ok()
}

/// Returns the calls of the other file tools that come nearest to what the patch does. Neither tool
/// can remove a file or give it a name, so that counts as a call of both.
fn equivalent_calls(patch: &Patch) -> Vec<(&'static str, Value)> {
    let write =
        |path: &str, content: &str| (WriteFile::NAME, json!({"path": path, "content": content}));
    let edit = |path: &str, old: String, new: String| {
        (EditFile::NAME, json!({"path": path, "old": old, "new": new}))
    };
    let both = |path: &str| [write(path, ""), edit(path, String::new(), String::new())];
    let mut calls = Vec::new();
    for operation in &patch.operations {
        let path = &operation.path;
        match &operation.action {
            PatchAction::Add { content } => calls.push(write(path, content)),
            PatchAction::Delete => calls.extend(both(path)),
            PatchAction::Update { move_to, hunks } => {
                let old = Vec::from_iter(hunks.iter().map(|hunk| hunk.old_text())).join("\n");
                let new = Vec::from_iter(hunks.iter().map(|hunk| hunk.new_text())).join("\n");
                calls.push(edit(path, old, new));
                if let Some(destination) = move_to {
                    calls.push(write(path, ""));
                    calls.extend(both(destination));
                }
            }
        }
    }
    calls
}
