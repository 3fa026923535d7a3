//! The tools `read_file`, `list_files` and `search`.

use std::{io, path::Path, sync::Arc};

use serde::Deserialize;

use super::{
    ToolContext,
    builtin::{Builtin, Parameter, optional, required, text_argument, unlisted},
    seen_files::{has_unseen_change, present_version},
};
use crate::{
    gate::{GateResult, Intent, PreparedCall, ToolOutput, Turn},
    policy::PathZone,
    protocol::Preview,
    sandbox,
    sync::blocking,
    text,
    types::{JsonMap, Origin, Tier},
    workspace::{
        Checkpoints, FileFormat, FileListing, FilePage, PageLimits, SearchQuery, SearchResult,
        read_image, read_page,
    },
};

const PAGE_LINES: usize = 2000;
const PAGE_FILES: usize = 500;
const PAGE_MATCHES: usize = 200;
/// The part of a result that is kept free for weir's remarks about it.
const REMARK_BYTES: usize = 400;
const GLOB: Parameter = optional("glob", "string", "Which files, such as *.rs");
const OFFSET: Parameter = optional("offset", "integer", "First result");
const LIMIT: Parameter = unlisted("limit", "integer");

/// The arguments of `read_file`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
    column: Option<usize>,
}

impl Builtin for ReadFile {
    const NAME: &str = "read_file";
    const DESCRIPTION: &str = "Read a text file, PDF or image. Lines are numbered.";
    const TIER: Tier = Tier::ReadOnly;
    const PARAMETERS: &[Parameter] = &[
        required("path", "string", "The file"),
        optional("offset", "integer", "First line, counted from 1"),
        optional("limit", "integer", "Number of lines"),
        optional("column", "integer", "First byte of a long line"),
    ];

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> GateResult<PreparedCall> {
        prepare_read(
            context.clone(),
            turn,
            &self.path,
            Vec::new(),
            move |files, path, origin, turn| {
                if let Some(image) = read_image(path)? {
                    let about = format!("[an image, {}]", image.media_type);
                    return Ok(ToolOutput::new(origin, about).note("an image").images(vec![image]));
                }
                let limits = page_limits(self.offset, self.limit, PAGE_LINES, turn);
                // Taken first, so that a change during the read counts as unseen.
                let version = present_version(path);
                let page = read_page(path, limits, self.column, &turn.cancel)?;
                // Someone else's change may be in the part that a page leaves out.
                let is_known = |file: &_| {
                    self.column.is_none()
                        && context.reading_progress.add_page(&turn.session, file, &page)
                        || !has_unseen_change(&turn.session, files, path)
                };
                let version = version.filter(is_known);
                Ok(page_output(page, origin).seen(version))
            },
        )
        .await
    }
}

/// Returns the limits of the page that starts at `offset`, which counts from 1.
fn page_limits(
    offset: Option<usize>,
    limit: Option<usize>,
    default: usize,
    turn: &Turn,
) -> PageLimits {
    PageLimits {
        skip: offset.unwrap_or(1).saturating_sub(1),
        max_items: limit.filter(|&limit| limit > 0).unwrap_or(default),
        max_bytes: turn.result_limit().saturating_sub(REMARK_BYTES),
    }
}

/// Returns a page of a file, with remarks on what it leaves out and how to get that.
fn page_output(page: FilePage, origin: Origin) -> ToolOutput {
    let (first, last) = (page.skipped + 1, page.skipped + page.lines);
    let mut output = ToolOutput::new(origin, page.text).note(text::count(page.lines, "line"));
    if page.has_more {
        let next = last + 1;
        output =
            output.remark(format!("Lines {first} to {last}. The file goes on at offset {next}."));
    } else if last == 0 {
        output = output.remark("The file is empty.");
    } else if page.lines == 0 {
        output = output.remark(format!("The file has only {}.", text::count(last, "line")));
    }
    if let Some((line, column)) = page.first_cut {
        output = output.remark(format!("Line {line} goes on at offset {line}, column {column}."));
    }
    match page.format {
        FileFormat::Utf8 | FileFormat::Pdf => output,
        FileFormat::Utf16 => output.remark("The file is UTF-16, not UTF-8, and cannot be edited."),
        FileFormat::OtherEncoding => output.remark(
            "The file is not UTF-8: \u{FFFD} stands for bytes in another encoding, which iconv can show. An edit keeps them, and can add only ASCII.",
        ),
        FileFormat::Notebook => {
            output.remark("These are a notebook's cells. An edit can change a cell's source as shown.")
        }
    }
}

/// The arguments of `list_files`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListFiles {
    path: Option<String>,
    glob: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
}

impl Builtin for ListFiles {
    const NAME: &str = "list_files";
    const DESCRIPTION: &str = "List the files under a folder, less those that git ignores.";
    const TIER: Tier = Tier::ReadOnly;
    const PARAMETERS: &[Parameter] =
        &[optional("path", "string", "The folder; default ."), GLOB, OFFSET, LIMIT];

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> GateResult<PreparedCall> {
        let rules = context.policy.borrow().path_rules(&turn.role);
        let details = self.glob.iter().map(|glob| ("glob".into(), glob.clone())).collect();
        let path = self.path.as_deref().unwrap_or(".");
        prepare_read(context, turn, path, details, move |files, path, origin, turn| {
            let limits = page_limits(self.offset, self.limit, PAGE_FILES, turn);
            let found =
                files.workspace().list(path, self.glob.as_deref(), limits, &rules, &turn.cancel)?;
            let total = text::count(found.total, "file");
            // A list that is complete needs no total.
            let totals = (found.shown < found.total).then(|| total + ", the least nested first");
            Ok(listing_output(&found, limits, "file", totals, origin))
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
    context: Option<usize>,
    files_only: Option<bool>,
    offset: Option<usize>,
    limit: Option<usize>,
}

impl Builtin for Search {
    const NAME: &str = "search";
    const DESCRIPTION: &str = "Find the lines that match a regular expression.";
    const TIER: Tier = Tier::ReadOnly;
    const PARAMETERS: &[Parameter] = &[
        required("pattern", "string", "Start with (?i) to ignore case"),
        optional("path", "string", "A file or folder; default ."),
        GLOB,
        optional("context", "integer", "Lines around each"),
        optional("files_only", "boolean", "Only name the files"),
        OFFSET,
        LIMIT,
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
            let query = SearchQuery {
                pattern: &self.pattern,
                glob: self.glob.as_deref(),
                context: self.context.unwrap_or(0),
                is_files_only: self.files_only == Some(true),
            };
            let (default, noun) = if query.is_files_only {
                (PAGE_FILES, "matching file")
            } else {
                (PAGE_MATCHES, "matching line")
            };
            let limits = page_limits(self.offset, self.limit, default, turn);
            let found = files.search(path, &query, limits, &rules, &turn.cancel)?;
            Ok(search_output(&found, limits, noun, origin))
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

fn search_output(
    found: &SearchResult,
    limits: PageLimits,
    noun: &str,
    origin: Origin,
) -> ToolOutput {
    let lines = text::count(found.matching_lines, "matching line");
    let totals = format!("{lines} in {}", text::count(found.matching_files, "file"));
    let mut output = listing_output(&found.listing, limits, noun, Some(totals), origin);
    if found.is_context_cut {
        output = output.remark("Not all of the context fits; read_file has it.");
    }
    if found.binary_files > 0 {
        let files = text::count(found.binary_files, "file");
        output = output.remark(format!("The search of {files} stopped at binary data."));
    }
    output
}

/// Returns a page of a listing, with its `totals` and how to get the rest. `noun` says what it lists.
fn listing_output(
    listing: &FileListing,
    limits: PageLimits,
    noun: &str,
    totals: Option<String>,
    origin: Origin,
) -> ToolOutput {
    let mut output =
        ToolOutput::new(origin, listing.lines.join("\n")).note(text::count(listing.shown, noun));
    let (first, last) = (limits.skip.saturating_add(1), limits.skip.saturating_add(listing.shown));
    if listing.total == 0 {
        output = output.remark(format!("No {noun}s."));
    } else if let Some(totals) = totals {
        let at_least = if listing.is_count_incomplete { "Counting stopped at " } else { "" };
        output = output.remark(format!("{at_least}{totals}."));
    }
    if listing.shown > 0 && listing.shown < listing.total {
        output = output.remark(format!("These are {noun}s {first} to {last}."));
    }
    if listing.shown == 0 && listing.total > 0 {
        output = output.remark(format!("There is no {noun} at offset {first}."));
    }
    if listing.is_count_incomplete {
        output = output.remark("Narrow the path or the glob.");
    } else if last < listing.total {
        let next = last + 1;
        output = output.remark(format!("Go on at offset {next}, or narrow the path or the glob."));
    }
    if listing.unreadable > 0 {
        let paths = text::count(listing.unreadable, "path");
        output = output.remark(format!("{paths} could not be read."));
    }
    output
}
