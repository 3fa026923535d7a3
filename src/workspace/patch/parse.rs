//! Parses the text of a patch.

use std::path::Path;

use super::{Hunk, HunkLineKind, Patch, PatchAction, PatchOperation};
use crate::error::{Error, Result};

const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";
const ADD: &str = "*** Add File:";
const DELETE: &str = "*** Delete File:";
const UPDATE: &str = "*** Update File:";
const MOVE: &str = "*** Move to:";
const END_OF_FILE: &str = "*** End of File";
/// How the lines start that a model puts around a patch when it thinks of a shell or of Markdown.
const WRAPPERS: [&str; 5] = ["apply_patch", "<<", "EOF", "PATCH", "```"];

impl Patch {
    /// Parses a patch. An error quotes nothing from any file.
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser::default();
        for (number, line) in (1..).zip(text.lines()) {
            let at_line = |problem| Error::failed(format!("line {number} of the patch {problem}"));
            parser.read(line).map_err(at_line)?;
        }
        if parser.is_in_file {
            let problem = format!("the patch does not end with `{END}`, so it may be incomplete");
            return Err(Error::failed(problem));
        }
        if parser.operations.is_empty() {
            return Err(Error::failed("the patch names no file"));
        }
        Ok(Self { operations: parser.operations })
    }
}

#[derive(Default)]
struct Parser {
    operations: Vec<PatchOperation>,
    /// Whether the next line may belong to the last operation.
    is_in_file: bool,
    /// The empty lines since the last other one. They count only if more of the same hunk or new
    /// file follows, because models also put them between those.
    empty_lines: usize,
}

impl Parser {
    /// Reads one line. An error completes the sentence "line 3 of the patch …".
    fn read(&mut self, line: &str) -> Result<(), String> {
        if line.is_empty() {
            self.empty_lines += 1;
            return Ok(());
        }
        let empty_lines = std::mem::take(&mut self.empty_lines);
        // Within a file, an indented marker is a line of context.
        let marker = if self.is_in_file { line.trim_end() } else { line.trim() };
        if let Some((header, path)) = split_header(marker) {
            return self.read_header(header, path);
        }
        if marker == END {
            self.is_in_file = false;
            return Ok(());
        }
        let is_around_patch =
            marker.is_empty() || marker == BEGIN || WRAPPERS.iter().any(|w| marker.starts_with(w));
        let operation = self.operations.last_mut().filter(|_| self.is_in_file);
        match operation.map(|operation| &mut operation.action) {
            Some(PatchAction::Add { content }) => {
                let added =
                    line.strip_prefix('+').ok_or("must start with +, as in any new file")?;
                content.extend([&"\n".repeat(empty_lines), added, "\n"]);
                Ok(())
            }
            Some(PatchAction::Update { hunks, .. }) => read_hunk_line(hunks, line, empty_lines),
            // Some models repeat the content of a file that they delete.
            Some(PatchAction::Delete) if line.starts_with('-') => Ok(()),
            None if is_around_patch => Ok(()),
            _ => Err(format!("must be `{ADD} PATH`, `{UPDATE} PATH`, `{DELETE} PATH` or `{END}`")),
        }
    }

    fn read_header(&mut self, header: &str, path: &str) -> Result<(), String> {
        if path.is_empty() {
            return Err("names no path".into());
        }
        let action = match header {
            ADD => PatchAction::Add { content: String::new() },
            DELETE => PatchAction::Delete,
            UPDATE => PatchAction::Update { move_to: None, hunks: Vec::new() },
            _ => {
                let operation = self.operations.last_mut().filter(|_| self.is_in_file);
                let Some(PatchAction::Update { move_to: move_to @ None, .. }) =
                    operation.map(|operation| &mut operation.action)
                else {
                    return Err(format!("must follow `{UPDATE} PATH`"));
                };
                *move_to = Some(path.into());
                return Ok(());
            }
        };
        self.operations.push(PatchOperation { path: path.into(), action });
        self.is_in_file = true;
        Ok(())
    }
}

/// Splits a line that names a file into its header and the path.
fn split_header(line: &str) -> Option<(&'static str, &str)> {
    let split = |header| Some((header, line.strip_prefix(header)?.trim()));
    [ADD, DELETE, UPDATE, MOVE].into_iter().find_map(split)
}

fn read_hunk_line(hunks: &mut Vec<Hunk>, line: &str, empty_lines: usize) -> Result<(), String> {
    let anchor = line.strip_prefix("@@");
    let has_ended =
        |hunk: &Hunk| hunk.is_at_end_of_file || anchor.is_some() && !hunk.lines.is_empty();
    if hunks.last().is_none_or(has_ended) {
        hunks.push(Hunk::default());
    }
    let hunk = hunks.last_mut().expect("one was just added");
    if let Some(anchor) = anchor {
        // A unified diff has line numbers here, and a second `@@`.
        let numbers = anchor.split_once("@@").filter(|(numbers, _)| {
            numbers.chars().all(|c| c.is_ascii_digit() || " ,+-".contains(c))
        });
        let anchor = numbers.map_or(anchor, |(_, rest)| rest);
        if !anchor.trim().is_empty() {
            hunk.anchors.push(anchor.strip_prefix(' ').unwrap_or(anchor).into());
        }
        return Ok(());
    }
    let (kind, text) = match line.split_at_checked(1) {
        Some((" ", text)) => (HunkLineKind::Context, text),
        Some(("-", text)) => (HunkLineKind::Removed, text),
        Some(("+", text)) => (HunkLineKind::Added, text),
        _ if line.trim_end() == END_OF_FILE => {
            hunk.is_at_end_of_file = true;
            return Ok(());
        }
        _ if line.starts_with("\\ No newline") => return Ok(()),
        _ => return Err("must start with a space, -, + or @@".into()),
    };
    if !hunk.lines.is_empty() {
        hunk.lines.extend(vec![(HunkLineKind::Context, String::new()); empty_lines]);
    }
    hunk.lines.push((kind, text.into()));
    Ok(())
}

/// Returns the patch `text` with the paths for which `correct` has a replacement. Of a new name,
/// only the folder is corrected, because the model may mean to spell the name differently.
pub fn with_corrected_paths(text: &str, correct: &dyn Fn(&str) -> Option<String>) -> String {
    let corrected_line = |line: &str| {
        let (header, path) = split_header(line)?;
        let corrected = if header == ADD || header == MOVE {
            let path = Path::new(path);
            format!("{}/{}", correct(path.parent()?.to_str()?)?, path.file_name()?.to_str()?)
        } else {
            correct(path)?
        };
        (!corrected.contains('\n')).then(|| format!("{header} {corrected}\n"))
    };
    text.split_inclusive('\n').map(|line| corrected_line(line).unwrap_or(line.into())).collect()
}
