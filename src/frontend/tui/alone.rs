//! Dialogs with no REPL round them, for a command that is run from the shell.

use std::io::{self, Read, Write};

use crossterm::{
    event::{Event as Input, KeyEventKind},
    terminal,
};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

use super::{
    composer::Composer,
    dialog::{Dialog, Effect},
    input::Keys,
    screen::{Live, Screen, Size},
};
use crate::protocol::{Addressed, Event, Events};

/// Shows each dialog that comes, and passes the other events to `show`. It ends only with the terminal.
pub async fn attend(
    events: &mut Events,
    stop: &CancellationToken,
    show: impl Fn(&Event),
) -> io::Result<()> {
    while let Some(Addressed { event, .. }) = events.recv().await {
        match Dialog::of(event, false) {
            Ok(dialog) => converse(dialog, stop).await?,
            Err(event) => show(&event),
        }
    }
    Ok(())
}

async fn converse(mut dialog: Dialog, stop: &CancellationToken) -> io::Result<()> {
    const LOOK_EVERY: std::time::Duration = std::time::Duration::from_millis(100);
    let (mut screen, mut input) = (Erased(Screen::enter()?), Keys::start());
    while !dialog.is_void() {
        let Size { width, height } = screen.0.measure();
        screen
            .0
            .draw(&[], dialog.view(Size { width, height: height - 1 }, &mut Composer::default()))?;
        let Ok(read) = tokio::time::timeout(LOOK_EVERY, input.next()).await else {
            let Some(open) = dialog.on_pause() else { break };
            dialog = open;
            continue;
        };
        match read.ok_or(io::ErrorKind::UnexpectedEof)? {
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
            Input::Paste(text) => {
                if let Some(field) = dialog.field() {
                    field.paste(&text);
                }
            }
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

const CTRL_C: u8 = 3;
const CTRL_D: u8 = 4;
const BACKSPACE: u8 = 8;
const CTRL_U: u8 = 21;
const ESC: u8 = 27;
const DELETE: u8 = 127;

/// Reads a line without showing it. `None` if the user gives up.
pub fn read_secret(prompt: &str) -> io::Result<Option<SecretString>> {
    terminal::enable_raw_mode()?;
    let read = || {
        write!(io::stderr(), "{prompt}")?;
        let mut typed = Vec::new();
        for byte in io::stdin().lock().bytes() {
            match byte? {
                b'\r' | b'\n' => return Ok(Some(String::from_utf8_lossy(&typed).as_ref().into())),
                ESC | CTRL_C | CTRL_D => break,
                CTRL_U => typed.clear(),
                BACKSPACE | DELETE => while typed.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
                byte => typed.extend((!byte.is_ascii_control()).then_some(byte)),
            }
        }
        Ok(None)
    };
    let secret = read();
    terminal::disable_raw_mode()?;
    writeln!(io::stderr()).and(secret)
}
