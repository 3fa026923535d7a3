//! What keys and pastes do.

use std::io;

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::{
    app::App,
    dialog::{Dialog, Effect},
    screen::Screen,
};
use crate::commands::{self, Report, Response, Tone};

const KEYS: [(&str, &str); 6] = [
    ("Enter", "send; during a turn, queue"),
    ("Shift+Enter", "a new line; so are Alt+Enter, Ctrl+J and \\ then Enter"),
    ("↑ ↓", "earlier messages"),
    ("Shift+Tab", "run edits and confined commands unasked, or ask again"),
    ("Esc", "interrupt the turn"),
    ("Ctrl+C", "interrupt, or clear the text; twice to leave"),
];

impl App<'_> {
    pub fn on_input(&mut self, input: Input, screen: &mut Screen) -> io::Result<()> {
        match input {
            Input::Key(key) if key.kind == KeyEventKind::Release => {}
            Input::Key(key) if is_control(key, 'z') => screen.suspend()?,
            Input::Key(key) => match self.dialog.take() {
                Some(dialog) => self.dialog = self.dialog_key(dialog, key),
                None => self.composer_key(key),
            },
            Input::Paste(text) => self
                .dialog
                .as_mut()
                .and_then(Dialog::field)
                .unwrap_or(&mut self.composer)
                .paste(&text),
            _ => {}
        }
        Ok(())
    }

    /// Returns the dialog if it stays open.
    fn dialog_key(&mut self, dialog: Dialog, key: KeyEvent) -> Option<Dialog> {
        match dialog.on_key(key) {
            Effect::Open(dialog) => return Some(dialog),
            Effect::Closed => {}
            Effect::Interrupted => self.interrupt(),
            Effect::Typed(mut approval, start) => {
                self.composer.paste(start);
                self.composer_key(key);
                if self.composer.is_empty() {
                    approval.draft_is_gone();
                }
                return Some(Dialog::Approval(approval));
            }
        }
        None
    }

    fn composer_key(&mut self, key: KeyEvent) {
        let may_leave = std::mem::take(&mut self.may_leave);
        match key.code {
            KeyCode::Esc => self.interrupt(),
            KeyCode::BackTab => self.runtime.step_threshold(),
            _ if is_control(key, 'c') && self.running.is_some() => self.interrupt(),
            _ if is_control(key, 'c') && !self.composer.is_empty() => drop(self.composer.take()),
            _ if is_control(key, 'c') && !may_leave => self.may_leave = true,
            _ if (is_control(key, 'c') || is_control(key, 'd')) && self.composer.is_empty() => {
                self.leave()
            }
            _ if is_control(key, 'j') => self.composer.new_line(),
            KeyCode::Enter if !key.modifiers.is_empty() => self.composer.new_line(),
            KeyCode::Enter if self.composer.continue_line() => {}
            KeyCode::Enter => self.submit(),
            KeyCode::Up | KeyCode::Down
                if self.composer.move_vertically(key.code == KeyCode::Up) => {}
            KeyCode::Up => self
                .history
                .older(|| self.composer.take())
                .into_iter()
                .for_each(|text| self.composer.replace(&text)),
            KeyCode::Down => {
                self.history.newer().into_iter().for_each(|text| self.composer.replace(&text))
            }
            KeyCode::Tab
                if let Some(first) =
                    commands::suggestions(self.runtime, &self.composer.shown(), 1).pop() =>
            {
                first.completed.iter().for_each(|text| self.composer.retype(text))
            }
            _ => self.composer.edit(key),
        }
    }

    fn submit(&mut self) {
        let text = self.composer.take();
        let text = text.trim_end();
        if text.is_empty() {
            return;
        }
        self.history.add(text);
        if !commands::is_command(text) {
            return self.queued.push_back(text.into());
        }
        self.transcript.message(text);
        let report = match commands::run(self.runtime, text) {
            Ok(Response::Show(report)) => report,
            Ok(Response::Help(report)) => report
                .text(Tone::Plain, "")
                .table(KEYS.map(|(key, what)| [(Tone::Strong, key), (Tone::Plain, what)])),
            Ok(Response::Clear | Response::WhenIdle(_)) if self.running.is_some() => {
                Report::of(Tone::Bad, "A turn is running. Press Esc first.")
            }
            Ok(Response::Clear) => {
                self.runtime.clear();
                self.context_tokens = 0;
                Report::of(Tone::Faint, "Started a new conversation.")
            }
            Ok(Response::Later(task) | Response::WhenIdle(task)) => {
                return self.new_tasks.push(task);
            }
            Ok(Response::Quit) => return self.leave(),
            Err(error) => Report::of(Tone::Bad, error.to_string()),
        };
        self.transcript.report(report);
    }
}

pub(super) fn is_control(key: KeyEvent, letter: char) -> bool {
    (key.code, key.modifiers) == (KeyCode::Char(letter), KeyModifiers::CONTROL)
}
