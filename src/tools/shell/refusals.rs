//! Telling the model and the user what a command was refused. The broker knows, so nothing is guessed from its output.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use crate::{gate::Output, text, tools::Kit, workspace::Refusal};

pub(super) fn explain(
    mut output: Output,
    kit: &Kit,
    refusals: BTreeMap<Refusal, BTreeSet<PathBuf>>,
    has_succeeded: bool,
) -> Output {
    for (refusal, mut paths) in refusals {
        if refusal == Refusal::NeedsGit && has_succeeded {
            // `git status` and `git diff` try to refresh the index, and do without.
            paths.retain(|path| !path.ends_with("index.lock"));
        }
        if paths.is_empty() {
            continue;
        }
        let paths =
            text::some_of(&Vec::from_iter(paths.iter().map(|path| kit.workspace.show(path))));
        let remark = match &refusal {
            Refusal::Secret => format!("These secret files were hidden from it: {paths}."),
            Refusal::NeedsWrite => {
                format!("It was kept from changing {paths}, which needs access write.")
            }
            Refusal::NeedsGit => {
                format!("It was kept from changing {paths}: .git needs access git.")
            }
            Refusal::Protected(what) => {
                format!(
                    "It was kept from changing {paths}, which is protected as {what} and needs access host."
                )
            }
            Refusal::Outside => {
                format!(
                    "It was kept from changing {paths}, which is outside the workspace and needs access host."
                )
            }
            Refusal::NoRoom => format!(
                "It was kept from changing {paths}, whose old content cannot be kept for undo."
            ),
            Refusal::Unrecorded(why) => format!(
                "It was kept from changing {paths}, since no change could be recorded for undo: {why}."
            ),
        };
        if matches!(refusal, Refusal::Protected(_) | Refusal::Unrecorded(_)) {
            kit.ask.warn(remark.replacen("It", "a command", 1).trim_end_matches('.'));
        }
        output = output.remark(remark);
    }
    output
}
