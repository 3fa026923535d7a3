//! `read_file`, `list_files` and `search`.

use std::{io, path::Path, sync::Arc};

use serde::Deserialize;

use super::{
    ToolContext,
    builtin::{Builtin, Parameter, given, optional, required},
};
use crate::{
    gate::{Intent, Output, Prepared, Turn},
    policy::{Reach, Zone},
    protocol::Preview,
    sandbox,
    sync::blocking,
    text,
    types::{JsonMap, Origin, Tier},
    workspace::{Checkpoints, Listing, read_image, read_page},
};

const PAGE_LINES: usize = 2000;
const GLOB: Parameter = optional("glob", "string", "Only files that match, such as *.rs");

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

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> Result<Prepared, Output> {
        let skip = self.offset.unwrap_or(1).saturating_sub(1);
        let limit = self.limit.filter(|&limit| limit > 0).unwrap_or(PAGE_LINES);
        reading(context, turn, &self.path, Vec::new(), move |_, path, origin, turn| {
            if let Some(image) = read_image(path)? {
                let about = format!("[an image, {}]", image.media_type);
                return Ok(Output::new(origin, about).note("an image").images(vec![image]));
            }
            let page = read_page(path, skip, limit, turn.result_limit(), &turn.cancel)?;
            let output = Output::new(origin, page.text).note(text::count(page.lines, "line"));
            let last = page.skipped + page.lines;
            Ok(match (page.has_more, page.lines) {
                (true, _) => output.remark(format!(
                    "Lines {} to {last}. The file goes on at offset {}.",
                    skip + 1,
                    last + 1
                )),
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

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> Result<Prepared, Output> {
        let rules = context.policy.borrow().path_rules(&turn.role);
        let details = self.glob.iter().map(|glob| ("glob".into(), glob.clone())).collect();
        reading(
            context,
            turn,
            self.path.as_deref().unwrap_or("."),
            details,
            move |files, path, origin, turn| {
                Ok(listed(
                    files.workspace().list(path, self.glob.as_deref(), &rules, &turn.cancel)?,
                    "file",
                    origin,
                    turn,
                ))
            },
        )
        .await
    }
}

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
        let path = given(arguments, "path").filter(|path| *path != ".");
        Vec::from_iter(given(arguments, "pattern").into_iter().chain(path)).join(" in ")
    }

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> Result<Prepared, Output> {
        let rules = context.policy.borrow().path_rules(&turn.role);
        let glob = self.glob.iter().map(|glob| ("glob".into(), glob.clone()));
        let details = [("pattern".into(), self.pattern.clone())].into_iter().chain(glob).collect();
        reading(
            context,
            turn,
            self.path.as_deref().unwrap_or("."),
            details,
            move |files, path, origin, turn| {
                Ok(listed(
                    files.search(
                        path,
                        &self.pattern,
                        self.glob.as_deref(),
                        &rules,
                        &turn.cancel,
                    )?,
                    "matching line",
                    origin,
                    turn,
                ))
            },
        )
        .await
    }
}

/// A call that only reads at `path`. `details` are its other arguments, for the prompt.
async fn reading<F>(
    context: Arc<ToolContext>,
    turn: &Turn,
    path: &str,
    details: Vec<(String, String)>,
    work: F,
) -> Result<Prepared, Output>
where
    F: FnOnce(&Checkpoints, &Path, Origin, &Turn) -> io::Result<Output> + Send + 'static,
{
    context.prepare_temporary_folder_for(path).await;
    let mut place = context
        .checkpoints
        .place_to_read(path.as_ref())
        .map_err(|error| Output::failed(format!("{path}: {error}")))?;
    let (real, shown) = (place.path.clone(), context.workspace.show(&place.path));
    let is_temporary = place.zone == Zone::Temporary;
    let mut origin = Origin::File(shown.clone());
    if turn.session.spilled(&real) {
        (place.zone, origin) = (Zone::Workspace, Origin::Spill);
    }
    let preview =
        Preview::Fields([("path".into(), shown.clone())].into_iter().chain(details).collect());
    Ok(Prepared::new(
        Intent::new(Tier::ReadOnly, Reach::Read(place), preview),
        move |permit| async move {
            let cancel = permit.turn().cancel.clone();
            let output = blocking(move || {
                let read = || {
                    context.workspace.still_leads_to(&real)?;
                    work(&context.checkpoints, &real, origin, permit.turn())
                };
                if is_temporary { sandbox::while_no_command_changes_files(read) } else { read() }
            });
            cancel
                .run_until_cancelled(output)
                .await
                .ok_or_else(Output::interrupted)?
                .map_err(|error| Output::failed(format!("{shown}: {error}")))
        },
    ))
}

fn listed(listing: Listing, noun: &str, origin: Origin, turn: &Turn) -> Output {
    let mut room = turn.result_limit();
    let fits =
        |line: &&String| room.checked_sub(line.len() + 1).inspect(|&left| room = left).is_some();
    let lines: Vec<&str> = listing.lines.iter().take_while(fits).map(String::as_str).collect();
    let output = Output::new(origin, lines.join("\n")).note(text::count(lines.len(), noun));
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
