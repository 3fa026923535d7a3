//! The tools `read_file`, `list_files` and `search`.

use std::{io, path::Path, sync::Arc};

use serde::Deserialize;

use super::{
    ToolContext,
    builtin::{Builtin, Parameter, optional, required, text_argument},
};
use crate::{
    gate::{GateResult, Intent, PreparedCall, ToolOutput, Turn},
    policy::PathZone,
    protocol::Preview,
    sandbox,
    sync::blocking,
    text,
    types::{JsonMap, Origin, Tier},
    workspace::{Checkpoints, FileListing, read_image, read_page},
};

const PAGE_LINES: usize = 2000;
const GLOB: Parameter = optional("glob", "string", "Only files that match, such as *.rs");

/// The arguments of `read_file`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

impl Builtin for ReadFile {
    const NAME: &str = "read_file";
    const DESCRIPTION: &str = "Read a text file, in pages if it is long, or look at an image.";
    const TIER: Tier = Tier::ReadOnly;
    const PARAMETERS: &[Parameter] = &[
        required("path", "string", "The file"),
        optional("offset", "integer", "First line, counted from 1"),
        optional("limit", "integer", "Number of lines"),
    ];

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> GateResult<PreparedCall> {
        let skip = self.offset.unwrap_or(1).saturating_sub(1);
        let limit = self.limit.filter(|&limit| limit > 0).unwrap_or(PAGE_LINES);
        prepare_read(context, turn, &self.path, Vec::new(), move |_, path, origin, turn| {
            if let Some(image) = read_image(path)? {
                let about = format!("[an image, {}]", image.media_type);
                return Ok(ToolOutput::new(origin, about).note("an image").images(vec![image]));
            }
            let page = read_page(path, skip, limit, turn.result_limit(), &turn.cancel)?;
            let output = ToolOutput::new(origin, page.text).note(text::count(page.lines, "line"));
            let last = page.skipped + page.lines;
            Ok(match (page.has_more, page.lines) {
                (true, _) => {
                    let (first, next) = (skip + 1, last + 1);
                    output.remark(format!(
                        "Lines {first} to {last}. The file goes on at offset {next}."
                    ))
                }
                (false, 0) if last == 0 => output.remark("The file is empty."),
                (false, 0) => {
                    output.remark(format!("The file has only {}.", text::count(last, "line")))
                }
                (false, _) => output,
            })
        })
        .await
    }
}

/// The arguments of `list_files`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListFiles {
    path: Option<String>,
    glob: Option<String>,
}

impl Builtin for ListFiles {
    const NAME: &str = "list_files";
    const DESCRIPTION: &str = "List the files under a folder, less those that git ignores.";
    const TIER: Tier = Tier::ReadOnly;
    const PARAMETERS: &[Parameter] = &[optional("path", "string", "The folder; default ."), GLOB];

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> GateResult<PreparedCall> {
        let rules = context.policy.borrow().path_rules(&turn.role);
        let details = self.glob.iter().map(|glob| ("glob".into(), glob.clone())).collect();
        let path = self.path.as_deref().unwrap_or(".");
        prepare_read(context, turn, path, details, move |files, path, origin, turn| {
            let found = files.workspace().list(path, self.glob.as_deref(), &rules, &turn.cancel)?;
            Ok(listing_output(found, "file", origin, turn))
        })
        .await
    }
}

/// The arguments of `search`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
}

impl Builtin for Search {
    const NAME: &str = "search";
    const DESCRIPTION: &str = "Find the lines that match a regular expression, as path:line:text.";
    const TIER: Tier = Tier::ReadOnly;
    const PARAMETERS: &[Parameter] = &[
        required("pattern", "string", "The expression; start with (?i) to ignore case"),
        optional("path", "string", "A file or folder; default ."),
        GLOB,
    ];

    fn subject(arguments: &JsonMap) -> String {
        let path = text_argument(arguments, "path").filter(|path| *path != ".");
        Vec::from_iter(text_argument(arguments, "pattern").into_iter().chain(path)).join(" in ")
    }

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> GateResult<PreparedCall> {
        let rules = context.policy.borrow().path_rules(&turn.role);
        let glob = self.glob.iter().map(|glob| ("glob".into(), glob.clone()));
        let details = [("pattern".into(), self.pattern.clone())].into_iter().chain(glob).collect();
        let path = self.path.as_deref().unwrap_or(".");
        prepare_read(context, turn, path, details, move |files, path, origin, turn| {
            let glob = self.glob.as_deref();
            let found = files.search(path, &self.pattern, glob, &rules, &turn.cancel)?;
            Ok(listing_output(found, "matching line", origin, turn))
        })
        .await
    }
}

/// Prepares a call that only reads at `path`. `details` are its other arguments, which an approval
/// prompt shows.
async fn prepare_read<F>(
    context: Arc<ToolContext>,
    turn: &Turn,
    path: &str,
    details: Vec<(String, String)>,
    work: F,
) -> GateResult<PreparedCall>
where
    F: FnOnce(&Checkpoints, &Path, Origin, &Turn) -> io::Result<ToolOutput> + Send + 'static,
{
    context.prepare_temporary_folder_for(path).await;
    let place = context.checkpoints.place_to_read(path.as_ref());
    let mut place = place.map_err(|error| ToolOutput::failed(format!("{path}: {error}")))?;
    let (real, shown) = (place.path.clone(), context.workspace.show(&place.path));
    let is_temporary = place.zone == PathZone::Temporary;
    let mut origin = Origin::File(shown.clone());
    if turn.session.is_saved_result(&real) {
        // A long result that weir saved is the model's to read, although it is in the state folder.
        place.zone = PathZone::Workspace;
        origin = Origin::Spill;
    } else if turn.session.is_saved_output(&real) {
        place.zone = PathZone::Workspace;
    }
    let preview =
        Preview::Fields([("path".into(), shown.clone())].into_iter().chain(details).collect());
    Ok(PreparedCall::new(Intent::reading(place, preview), move |permit| async move {
        let cancel = permit.turn().cancel.clone();
        let output = blocking(move || {
            let read = || {
                context.workspace.check_still_resolved(&real)?;
                work(&context.checkpoints, &real, origin, permit.turn())
            };
            if is_temporary { sandbox::while_no_command_changes_files(read) } else { read() }
        });
        let output =
            cancel.run_until_cancelled(output).await.ok_or_else(ToolOutput::interrupted)?;
        output.map_err(|error| ToolOutput::failed(format!("{shown}: {error}")))
    }))
}

/// Returns as many lines of `listing` as fit in one result. `noun` says what a line is.
fn listing_output(listing: FileListing, noun: &str, origin: Origin, turn: &Turn) -> ToolOutput {
    let mut room = turn.result_limit();
    let mut lines = Vec::new();
    for line in &listing.lines {
        let Some(left) = room.checked_sub(line.len() + 1) else { break };
        room = left;
        lines.push(line.as_str());
    }
    let output = ToolOutput::new(origin, lines.join("\n")).note(text::count(lines.len(), noun));
    let output = match listing.unreadable {
        0 => output,
        files => output.remark(format!("{} could not be read.", text::count(files, "file"))),
    };
    match lines.len() {
        shown if shown < listing.lines.len() || !listing.is_complete => {
            output.remark("There are more. Narrow the path or the glob.")
        }
        0 => output.remark(format!("No {noun}s.")),
        _ => output,
    }
}
