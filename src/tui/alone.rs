//! Dialogs with no REPL round them, for a command that is run from the shell.

use std::io::{self, Write};

use crossterm::{
    event::{Event as Input, EventStream, KeyCode, KeyEventKind, KeyModifiers},
    terminal,
};
use futures::StreamExt;
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

use super::{
    composer::Composer,
    dialog::{Dialog, Effect},
    screen::{Live, Screen, Size},
};
use crate::{event::Event, runtime::Events};

/// Shows each dialog that comes, and passes the other events to `show`. It ends only with the terminal.
pub async fn attend(
    events: &mut Events,
    stop: &CancellationToken,
    show: impl Fn(&Event),
) -> io::Result<()> {
    while let Some(event) = events.recv().await {
        match Dialog::of(event, false) {
            Ok(dialog) => converse(dialog, stop).await?,
            Err(event) => show(&event),
        }
    }
    Ok(())
}

async fn converse(mut dialog: Dialog, stop: &CancellationToken) -> io::Result<()> {
    const LOOK_EVERY: std::time::Duration = std::time::Duration::from_millis(100);
    let (mut screen, mut input) = (Erased(Screen::enter()?), EventStream::new());
    while !dialog.is_void() {
        let Size { width, height } = screen.0.measure();
        screen
            .0
            .draw(&[], dialog.view(Size { width, height: height - 1 }, &mut Composer::default()))?;
        let Ok(read) = tokio::time::timeout(LOOK_EVERY, input.next()).await else { continue };
        match read.ok_or(io::ErrorKind::UnexpectedEof)?? {
            Input::Key(key) if key.kind != KeyEventKind::Release => match dialog.on_key(key) {
                Effect::Open(open) => dialog = open,
                Effect::Typed(mut approval, _) => {
                    approval.draft_is_gone();
                    dialog = Dialog::Approval(approval);
                }
                Effect::Closed => break,
                Effect::Interrupted => {
                    stop.cancel();
                    break;
                }
            },
            Input::Paste(text) => dialog.field().into_iter().for_each(|field| field.paste(&text)),
            _ => {}
        }
    }
    Ok(())
}

/// Leaves nothing of the dialog behind, also when the work that asked ends first.
struct Erased(Screen);

impl Drop for Erased {
    fn drop(&mut self) {
        drop(self.0.draw(&[], Live::default()));
    }
}

/// Reads a line without showing it. `None` if the user gives up.
pub fn read_secret(prompt: &str) -> io::Result<Option<SecretString>> {
    terminal::enable_raw_mode()?;
    let read = || {
        write!(io::stderr(), "{prompt}")?;
        let mut typed = String::new();
        loop {
            let Input::Key(key) = crossterm::event::read()? else { continue };
            match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => return Ok(Some(typed.into())),
                (KeyCode::Esc, _) | (KeyCode::Char('c' | 'd'), true) => return Ok(None),
                (KeyCode::Char('u'), true) => typed.clear(),
                (KeyCode::Backspace, _) => drop(typed.pop()),
                (KeyCode::Char(c), false) => typed.push(c),
                _ => {}
            }
        }
    };
    let secret = read();
    terminal::disable_raw_mode()?;
    writeln!(io::stderr()).and(secret)
}
