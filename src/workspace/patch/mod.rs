//! The patches that OpenAI's models write: one text that adds, updates, moves and deletes files.

mod hunks;
mod parse;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
};

pub use parse::with_corrected_paths;

use super::{Edit, Workspace};

/// A parsed patch, whose operations apply in order.
#[derive(Debug)]
pub struct Patch {
    pub operations: Vec<PatchOperation>,
}

/// What a patch does to one file. `path` is as the model wrote it.
#[derive(Debug)]
pub struct PatchOperation {
    pub path: String,
    pub action: PatchAction,
}

/// The ways in which a patch can change a file.
#[derive(Debug)]
pub enum PatchAction {
    Add { content: String },
    Delete,
    Update { move_to: Option<String>, hunks: Vec<Hunk> },
}

/// One run of changed lines, with the lines around them.
#[derive(Debug, Default)]
pub struct Hunk {
    /// The texts after `@@`: lines that come earlier in the file, such as the start of a function.
    anchors: Vec<String>,
    lines: Vec<(HunkLineKind, String)>,
    is_at_end_of_file: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum HunkLineKind {
    Context,
    Removed,
    Added,
}

impl Hunk {
    /// Returns the lines that the hunk expects, as one text.
    pub fn old_text(&self) -> String {
        self.lines_without(HunkLineKind::Added).join("\n")
    }

    /// Returns the lines that the hunk leaves in their place, as one text.
    pub fn new_text(&self) -> String {
        self.lines_without(HunkLineKind::Removed).join("\n")
    }

    fn lines_without(&self, omitted: HunkLineKind) -> Vec<&str> {
        let kept = self.lines.iter().filter(|(kind, _)| *kind != omitted);
        kept.map(|(_, line)| line.as_str()).collect()
    }
}

impl PatchOperation {
    /// Returns the path to which the file is moved, if it is.
    pub fn destination(&self) -> Option<&str> {
        match &self.action {
            PatchAction::Update { move_to, .. } => move_to.as_deref(),
            _ => None,
        }
    }
}

impl Patch {
    /// Returns every path that the patch names, as it was written.
    pub fn paths(&self) -> Vec<&str> {
        let mut paths = Vec::new();
        for operation in &self.operations {
            paths.push(operation.path.as_str());
            paths.extend(operation.destination());
        }
        paths
    }

    /// Plans one edit for each file that changes. `resolved` has each of [`Self::paths`]. An error
    /// comes with the resolved path that it is about.
    pub fn plan(
        &self,
        workspace: &Workspace,
        resolved: &HashMap<String, PathBuf>,
    ) -> Result<Vec<Edit>, (PathBuf, io::Error)> {
        let mut edits: Vec<Edit> = Vec::new();
        for operation in &self.operations {
            let path = &resolved[&operation.path];
            let about_file = |error| (path.clone(), error);
            let destination =
                operation.destination().map(|to| &resolved[to]).filter(|to| *to != path);
            let removes_name =
                destination.is_some() || matches!(operation.action, PatchAction::Delete);
            // The resolved path is the link's target, which the model does not mean to remove.
            if removes_name && workspace.is_link(operation.path.as_ref()) {
                let problem =
                    format!("{} is a link; move or delete it with run_shell", operation.path);
                return Err(about_file(io::Error::other(problem)));
            }
            let edit = edit_for(&mut edits, path).map_err(about_file)?;
            let planned = match &operation.action {
                PatchAction::Add { content } => edit.write(content),
                PatchAction::Delete => edit.delete(),
                PatchAction::Update { hunks, .. } if hunks.is_empty() => Ok(()),
                PatchAction::Update { hunks, .. } => {
                    edit.change(|text| hunks::replacements(text, hunks))
                }
            };
            planned.map_err(about_file)?;
            if let Some(destination) = destination {
                let source = edit.clone();
                edit.delete().map_err(about_file)?;
                let moved = edit_for(&mut edits, destination).and_then(|to| to.move_here(source));
                moved.map_err(|error| (destination.clone(), error))?;
            }
        }
        edits.retain(|edit| edit.before != edit.after);
        if edits.is_empty() {
            let first = resolved[&self.operations[0].path].clone();
            return Err((first, io::Error::other("the patch changes nothing")));
        }
        Ok(edits)
    }
}

/// Returns the edit of the file at `path`, which an earlier operation may have begun.
fn edit_for<'a>(edits: &'a mut Vec<Edit>, path: &Path) -> io::Result<&'a mut Edit> {
    let index = edits.iter().position(|edit| edit.path == path).unwrap_or(edits.len());
    if index == edits.len() {
        edits.push(Edit::open(path)?);
    }
    Ok(&mut edits[index])
}

/// Fuzzes the parser and the hunks. The input is a patch and a file's text, separated by a NUL.
#[cfg(any(test, fuzzing))]
pub fn fuzz(text: &str) {
    let (patch, file) = text.split_once('\0').unwrap_or((text, text));
    let view = super::splice::DecodedFile::of(file.as_bytes());
    for operation in Patch::parse(patch).into_iter().flat_map(|patch| patch.operations) {
        if let PatchAction::Update { hunks, .. } = operation.action {
            drop(hunks::replacements(&view.text, &hunks).and_then(|found| view.splice(&found)));
        }
    }
}
