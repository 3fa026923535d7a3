//! The text of a reply so far, which is all that is left of one that is interrupted.

use crate::{
    error::Result,
    protocol::{Ask, Event},
    session::Session,
    text::mask,
};

/// The screen gets its turn after this much, however fast the text comes.
const PIECE_BYTES: usize = 2048;

pub struct Draft<'a> {
    pub(super) ask: &'a Ask,
    /// Absent for a reply that is weir's own business, and is neither shown nor kept.
    session: Option<&'a Session>,
    pub text: String,
    shown: usize,
}

impl<'a> Draft<'a> {
    pub fn new(ask: &'a Ask, session: Option<&'a Session>) -> Self {
        Self { ask, session, text: String::new(), shown: 0 }
    }

    pub(super) fn emit(&self, event: Event) {
        if self.session.is_some() {
            self.ask.emit(event);
        }
    }

    /// Text is on disk before it is shown. What may be the start of a credential waits for the rest.
    pub(super) async fn push(&mut self, text: &str, is_last: bool) -> Result<()> {
        self.text += text;
        let Some(session) = self.session else { return Ok(()) };
        let new = &self.text[self.shown..];
        let new = if is_last { new } else { mask::settled(new) };
        self.shown += new.len();
        let masked = mask::apply(new);
        let mut rest = &*masked;
        while !rest.is_empty() {
            let (piece, later) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            session.note_streamed(piece)?;
            self.ask.emit(Event::Text(piece.into()));
            rest = later;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub(super) fn start_over(&mut self) {
        (self.text, self.shown) = (String::new(), 0);
        if let Some(session) = self.session {
            session.forget_streamed();
        }
    }
}
