//! `/diff`: shows what the last turn, the conversation or the working tree has changed.

use std::path::PathBuf;

use super::undo::prefer_this_conversation;
use crate::{
    engine::Conversation,
    error::{Error, Result},
    render::{Report, Tone, diff_lines},
    sync::blocking,
    text,
    workspace::{DiffRequest, FileDiff, UndoDirection},
};

/// How many lines of all files are shown, and how many if the user names a path.
pub(super) const MAX_LINES: usize = 2000;
pub(super) const MAX_LINES_OF_A_PATH: usize = 20_000;

/// Which changes a command is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiffScope {
    /// Those that `/undo` would revert.
    LastTurn,
    Conversation,
    /// The working tree against git's `HEAD`.
    WorkingTree,
}

/// The changed files of one [`DiffScope`].
pub struct Changes {
    /// What they are the changes of, to complete "3 files changed …".
    pub scope_in_words: String,
    pub files: Vec<FileDiff>,
    /// Why the list may lack some, if it may.
    pub warning: Option<&'static str>,
}

impl DiffScope {
    /// Splits a command's first word and the rest into the scope, if it names one, and other text.
    pub fn parse(first: Option<String>, rest: Option<String>) -> (Option<Self>, String) {
        let scope = match first.as_deref() {
            Some("all") => Self::Conversation,
            Some("git") => Self::WorkingTree,
            _ => return (None, Vec::from_iter(first.into_iter().chain(rest)).join(" ")),
        };
        (Some(scope), rest.unwrap_or_default())
    }

    fn command(self) -> &'static str {
        match self {
            Self::LastTurn => "/diff",
            Self::Conversation => "/diff all",
            Self::WorkingTree => "/diff git",
        }
    }

    /// Returns what to say if there are no changes.
    pub fn nothing_changed(self) -> &'static str {
        match self {
            Self::LastTurn => "No turn has changed a file. /diff git shows the working tree.",
            Self::Conversation => "This conversation has left no file changed.",
            Self::WorkingTree => "The working tree is the same as the last commit.",
        }
    }
}

impl Changes {
    /// Finds the changes at or under the path `only`, or all, and keeps `max_lines` of their lines.
    pub async fn find(
        conversation: &Conversation,
        scope: DiffScope,
        only: Option<PathBuf>,
        max_lines: usize,
    ) -> Result<Self> {
        let rules = conversation.engine.policy().path_rules(&conversation.role()?);
        let request = DiffRequest { only, max_lines, rules };
        let checkpoints = conversation.tool_context.checkpoints.clone();
        let failed = |error| Error::failed("cannot find the changes").because(error);
        let mut warning = None;
        let (scope_in_words, files) = match scope {
            DiffScope::LastTurn => {
                let any_turn = UndoDirection::Undo { session: None };
                let (direction, _) = prefer_this_conversation(conversation, any_turn).await?;
                let turn = blocking(move || checkpoints.changes_of_turn(&direction, &request));
                let (label, files) = turn.await.map_err(failed)?.unwrap_or_default();
                (format!("for \"{label}\""), files)
            }
            DiffScope::Conversation => {
                let session = conversation.session();
                let id = session.id().to_owned();
                let changes = blocking(move || checkpoints.changes_of_session(&id, &request));
                let changes = changes.await.map_err(failed)?;
                if let Some(first_change) = session.end_of_first_changing_turn()
                    && changes.recorded_from.is_none_or(|position| position > first_change)
                {
                    warning = Some(
                        "The earliest turns are missing, because their checkpoints have been deleted.",
                    );
                }
                ("in this conversation".into(), changes.files)
            }
            DiffScope::WorkingTree => {
                let files = blocking(move || checkpoints.changes_since_commit(&request));
                ("since the last commit".into(), files.await.map_err(failed)?)
            }
        };
        Ok(Self { scope_in_words, files, warning })
    }

    /// Returns a heading such as "3 files changed in this conversation".
    pub fn heading(&self) -> String {
        format!("{} changed {}", text::count(self.files.len(), "file"), self.scope_in_words)
    }
}

/// Lists every changed file, and then shows their lines. `path` is empty, or the only file or
/// folder to show.
pub async fn show(conversation: &Conversation, scope: DiffScope, path: String) -> Result<Report> {
    let (only, max_lines) = match path.as_str() {
        "" => (None, MAX_LINES),
        path => (Some(resolve_typed_path(conversation, path)?), MAX_LINES_OF_A_PATH),
    };
    let changes = Changes::find(conversation, scope, only, max_lines).await?;
    let warning =
        changes.warning.map(|warning| Report::of(Tone::Warn, warning)).unwrap_or_default();
    if changes.files.is_empty() && path.is_empty() {
        return Ok(Report::plain(scope.nothing_changed()).then(warning));
    }
    if changes.files.is_empty() {
        let problem = format!("{path} is not among the files that {} lists.", scope.command());
        return Ok(Report::plain(problem).then(warning));
    }
    Ok(render_files(changes.heading(), &changes.files, scope.command(), !path.is_empty())
        .then(warning))
}

/// Lists `files`, and then shows their lines. `command` shows more of a file when given its path,
/// which `has_path` says that it was.
pub(super) fn render_files(
    heading: String,
    files: &[FileDiff],
    command: &str,
    has_path: bool,
) -> Report {
    let mut report = Report::faint(heading).table(files.iter().map(file_row));
    let mut files_left_out = 0;
    for file in files {
        if file.lines.is_empty() {
            files_left_out += usize::from(file.lines_left_out > 0);
            continue;
        }
        report = report.text(Tone::Plain, "").line([(Tone::File, &file.path)]);
        report = report.then(diff_lines(&file.lines));
        if file.lines_left_out > 0 {
            let mut remark = format!("… {}", text::count(file.lines_left_out, "more line"));
            if !has_path || files.len() > 1 {
                remark += &format!("; see {command} {}", file.path);
            }
            report = report.line([(Tone::Faint, remark)]);
        }
    }
    if files_left_out > 0 {
        let files = text::count(files_left_out, "more file");
        let remark = format!("\n… the lines of {files}; {command} PATH shows one");
        report = report.text(Tone::Faint, remark);
    }
    report
}

/// Resolves a path that may be in quotes, or an `@` mention. A link stands for itself, since it is the
/// link that has changed.
pub(super) fn resolve_typed_path(conversation: &Conversation, typed: &str) -> Result<PathBuf> {
    let path = typed.strip_prefix('@').unwrap_or(typed).trim_matches('"');
    let resolved = conversation.project.workspace.resolve_folder_of(path.as_ref());
    resolved.map_err(|error| Error::io("find", path.as_ref(), error))
}

/// Returns a file's row in the list: its path, its counts and its notes.
pub fn file_row(file: &FileDiff) -> [(Tone, String); 4] {
    let count = |sign: char, lines: usize| match lines {
        0 => String::new(),
        lines => format!("{sign}{}", text::thousands(lines as u64)),
    };
    [
        (Tone::Plain, format!("  {}", file.path)),
        (Tone::Good, count('+', file.added)),
        (Tone::Bad, count('-', file.removed)),
        (Tone::Faint, file.notes.join(" · ")),
    ]
}
