//! The text of a reply so far, which is all that remains if the reply is interrupted.

use crate::{
    error::Result,
    protocol::{Ask, Event},
    session::Session,
    text::mask,
    types::Usage,
};

/// After this much text, the screen gets a chance to redraw, however fast the text arrives.
const PIECE_BYTES: usize = 2048;

/// The text of a reply that is streaming. It is saved and shown as it arrives.
pub struct ReplyDraft<'a> {
    pub(super) ask: &'a Ask,
    /// `None` for an internal reply, such as a compaction, which is neither shown nor saved.
    session: Option<&'a Session>,
    pub text: String,
    /// The usage that failed attempts have reported.
    pub discarded_usage: Usage,
    /// How many bytes of `text` have been shown.
    shown: usize,
}

impl<'a> ReplyDraft<'a> {
    /// Creates an empty draft.
    pub fn new(ask: &'a Ask, session: Option<&'a Session>) -> Self {
        Self { ask, session, text: String::new(), discarded_usage: Usage::default(), shown: 0 }
    }

    /// Emits `event`, unless the reply is internal.
    pub(super) fn emit(&self, event: Event) {
        if self.session.is_some() {
            self.ask.emit(event);
        }
    }

    /// Appends text, saves it and then shows it. Text that may be the start of a credential is
    /// delayed until it can be masked, or until `is_last`.
    pub(super) async fn push(&mut self, text: &str, is_last: bool) -> Result<()> {
        self.text += text;
        let Some(session) = self.session else { return Ok(()) };
        let new = &self.text[self.shown..];
        let new = if is_last { new } else { mask::safe_prefix(new) };
        self.shown += new.len();
        let masked = mask::apply(new);
        let mut rest = &*masked;
        while !rest.is_empty() {
            let (piece, later) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            session.save_streamed(piece)?;
            self.ask.emit(Event::Text(piece.into()));
            rest = later;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Discards the text before a retry.
    pub(super) fn start_over(&mut self) {
        self.text.clear();
        self.shown = 0;
        if let Some(session) = self.session {
            session.discard_streamed();
        }
    }
}
