//! What the conversation has changed, which stays in view on the frame of the input box.

use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    paragraph::{Piece, escaped, piece, width},
    style,
};
use crate::{
    commands::diff::{Changes, DiffScope},
    engine::Conversation,
    text,
    workspace::FileDiff,
};

/// No frame is wide enough for more.
const MAX_NAMED_FILES: usize = 12;

/// The files that `/diff all` would list, as of the last turn or command.
#[derive(Default)]
pub struct ChangeSummary<'a> {
    session: String,
    files: Vec<FileDiff>,
    counting: Option<LocalBoxFuture<'a, Vec<FileDiff>>>,
}

impl<'a> ChangeSummary<'a> {
    /// Starts to find the changes again. If that fails it shows none, and `/diff all` says why.
    pub fn refresh(&mut self, conversation: &'a Conversation) {
        let session = conversation.session().id().to_owned();
        if session != self.session {
            *self = Self { session, ..Self::default() };
        }
        let count = async {
            let found = Changes::find(conversation, DiffScope::Conversation, None, 0).await;
            let mut files = found.map(|changes| changes.files).unwrap_or_default();
            // Generated folders and commits would crowd out the user's own files.
            files.retain(|file| !file.path.ends_with('/') && base_name(file) != ".git");
            files
        };
        self.counting = Some(count.boxed_local());
    }

    /// Waits until a refresh has finished. If none is under way, it waits forever.
    pub async fn wait_for_refresh(&mut self) {
        let Some(counting) = &mut self.counting else { return std::future::pending().await };
        self.files = counting.await;
        self.counting = None;
    }

    /// Returns the fullest label that fits in `room` columns: with paths, with names, or with as many
    /// names as fit.
    pub fn label(&self, room: usize) -> Vec<Piece> {
        if self.files.is_empty() {
            return Vec::new();
        }
        let most = self.files.len().min(MAX_NAMED_FILES);
        let with_names = (0..=most).rev().map(|named| self.label_naming(named, base_name));
        let mut labels = [self.label_naming(most, |file| &file.path)].into_iter().chain(with_names);
        labels.find(|label| width(label) <= room).unwrap_or_default()
    }

    /// Lists the first `named` files, and then the totals of the others.
    fn label_naming(&self, named: usize, name_of: fn(&FileDiff) -> &str) -> Vec<Piece> {
        let (first, others) = self.files.split_at(named);
        let mut pieces = vec![piece(" ", style::PLAIN)];
        for file in first {
            let namesakes = first.iter().filter(|other| name_of(other) == name_of(file)).count();
            let name = if namesakes > 1 { &file.path } else { name_of(file) };
            pieces.push(escaped(piece(name, style::FAINT)));
            let note = file.notes.first().and_then(|note| note.split(' ').next());
            match note.filter(|word| ["deleted", "renamed"].contains(word)) {
                Some(word) => pieces.push(piece(format!(" {word}"), style::FAINT.italic())),
                None => pieces.extend(counts(std::slice::from_ref(file))),
            }
            pieces.push(piece(" · ", style::BORDER));
        }
        if !others.is_empty() {
            let noun = if named == 0 { "file" } else { "more file" };
            pieces.push(piece(text::count(others.len(), noun), style::FAINT));
            pieces.extend(counts(others));
            pieces.push(piece(" · ", style::BORDER));
        }
        pieces.push(piece("/diff all ", style::FAINT));
        pieces
    }
}

fn base_name(file: &FileDiff) -> &str {
    file.path.rsplit('/').next().unwrap_or_default()
}

fn counts(files: &[FileDiff]) -> Vec<Piece> {
    let added: usize = files.iter().map(|file| file.added).sum();
    let removed: usize = files.iter().map(|file| file.removed).sum();
    let mut pieces = Vec::new();
    for (sign, lines, colour) in [('+', added, style::GOOD), ('-', removed, style::BAD)] {
        if lines > 0 {
            pieces.push(piece(format!(" {sign}{}", text::thousands(lines as u64)), colour));
        }
    }
    pieces
}
