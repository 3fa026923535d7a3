//! What the conversation has changed so far, which stays in view on the frame of the input box.

use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    paragraph::{Piece, piece, width},
    style,
};
use crate::{
    commands::diff::{Changes, DiffScope},
    engine::Conversation,
    text,
    workspace::FileDiff,
};

/// The files that `/diff all` would list, as of the last time that the REPL was idle.
#[derive(Default)]
pub struct ChangeSummary<'a> {
    files: Vec<FileDiff>,
    counting: Option<LocalBoxFuture<'a, Vec<FileDiff>>>,
}

impl<'a> ChangeSummary<'a> {
    /// Starts to find the changes again. If that fails it shows none, and `/diff all` says why.
    pub fn refresh(&mut self, conversation: &'a Conversation) {
        let count = async {
            if conversation.session().end_of_first_changing_turn().is_none() {
                return Vec::new();
            }
            let found = Changes::find(conversation, DiffScope::Conversation, None, 0).await;
            found.map(|changes| changes.files).unwrap_or_default()
        };
        self.counting = Some(count.boxed_local());
    }

    /// Waits until a refresh has finished. If none is under way, it waits forever.
    pub async fn wait_for_refresh(&mut self) {
        let Some(counting) = &mut self.counting else { return std::future::pending().await };
        self.files = counting.await;
        self.counting = None;
    }

    /// Returns each file with its counts, or only the totals if those would take over `room` columns.
    pub fn label(&self, room: usize) -> Vec<Piece> {
        if self.files.is_empty() {
            return Vec::new();
        }
        let ending = || piece("/diff all ", style::FAINT);
        // Each file takes several columns, so no more than these could fit.
        let each_file = self.files.iter().take(room);
        let each_file = each_file.flat_map(|file| entry(&file.path, file.added, file.removed));
        let totals = entry(
            &text::count(self.files.len(), "file"),
            self.files.iter().map(|file| file.added).sum(),
            self.files.iter().map(|file| file.removed).sum(),
        );
        let labels = [each_file.collect(), totals].map(|entries: Vec<Piece>| {
            Vec::from_iter([piece(" ", style::PLAIN)].into_iter().chain(entries).chain([ending()]))
        });
        labels.into_iter().find(|label| width(label) <= room).unwrap_or_default()
    }
}

fn entry(name: &str, added: usize, removed: usize) -> Vec<Piece> {
    let mut pieces = vec![piece(name, style::PLAIN)];
    for (sign, lines, colour) in [('+', added, style::GOOD), ('-', removed, style::BAD)] {
        if lines > 0 {
            pieces.push(piece(format!(" {sign}{}", text::thousands(lines as u64)), colour));
        }
    }
    pieces.push(piece(" · ", style::BORDER));
    pieces
}
