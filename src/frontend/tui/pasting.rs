//! Pastes from the system's clipboard, while the REPL goes on drawing and taking keys.

use std::io;

use futures::{FutureExt, future::LocalBoxFuture};

use super::app::TuiApp;
use crate::{
    render::{Report, Tone},
    sandbox::{ClipboardContent, read_clipboard},
};

/// The read of the clipboard that is under way, if there is one.
#[derive(Default)]
pub struct Pasting {
    reading: Option<LocalBoxFuture<'static, io::Result<ClipboardContent>>>,
    /// If the user has sent the message meanwhile, whether it may steer a turn.
    postponed_send: Option<bool>,
}

impl Pasting {
    /// Starts reading the clipboard, unless it is being read.
    pub fn start(&mut self) {
        self.reading.get_or_insert_with(|| read_clipboard().boxed_local());
    }

    /// Holds a message back until the paste is in it. Returns false if nothing is being pasted.
    pub fn postpone_sending(&mut self, may_steer: bool) -> bool {
        self.postponed_send = self.reading.is_some().then_some(may_steer);
        self.reading.is_some()
    }

    /// Waits for the clipboard's content, and for ever if it is not being read. It is safe to cancel.
    pub async fn finished(&mut self) -> io::Result<ClipboardContent> {
        let Some(reading) = &mut self.reading else { return std::future::pending().await };
        let content = reading.await;
        self.reading = None;
        content
    }
}

impl TuiApp<'_> {
    /// Puts the clipboard's text in the input box, or a label for its image.
    pub fn on_clipboard(&mut self, content: io::Result<ClipboardContent>) {
        let postponed_send = self.pasting.postponed_send.take();
        match content {
            Ok(ClipboardContent::Image(image)) => {
                self.input_box.paste(&self.conversation.keep_pasted_image(image))
            }
            // Text is not sent unseen, since it could be a command.
            Ok(ClipboardContent::Text(text)) => return self.input_box.paste(&text),
            Err(why) => {
                return self.show(Report::of(Tone::Warn, format!("Nothing was pasted: {why}")));
            }
        }
        if let Some(may_steer) = postponed_send {
            self.submit(may_steer);
        }
    }
}
