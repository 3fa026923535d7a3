//! What keys and pastes do.

use std::io;

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::{
    app::{App, Dialog},
    approval::Reaction,
    screen::Screen,
};
use crate::{
    commands::{self, Report, Response, Tone},
    event::Answer,
};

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
            Input::Paste(text) => match &mut self.dialog {
                Some(Dialog::Approval(approval)) => {
                    approval.field().unwrap_or(&mut self.composer).paste(&text)
                }
                _ => self.composer.paste(&text),
            },
            _ => {}
        }
        Ok(())
    }

    /// Returns the dialog if it stays open.
    fn dialog_key(&mut self, dialog: Dialog, key: KeyEvent) -> Option<Dialog> {
        match dialog {
            Dialog::Paused(_) if key.code == KeyCode::Esc || is_control(key, 'c') => {
                self.interrupt()
            }
            Dialog::Paused(resume) => drop(resume.send(())),
            Dialog::Approval(approval) if is_control(key, 'c') => {
                approval.answer(Answer::No { reason: None });
                self.interrupt();
            }
            Dialog::Approval(mut approval) => match approval.on_key(key) {
                Reaction::Answered(answer) => approval.answer(answer),
                Reaction::Handled => return Some(Dialog::Approval(approval)),
                Reaction::Typed(start) => {
                    self.composer.paste(start);
                    self.composer_key(key);
                    if self.composer.is_empty() {
                        approval.draft_is_gone();
                    }
                    return Some(Dialog::Approval(approval));
                }
            },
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
            KeyCode::Tab if commands::is_command(&self.composer.shown()) => self.complete(),
            _ => self.composer.edit(key),
        }
    }

    /// Extends a command to the end of the word that its first match has there.
    fn complete(&mut self) {
        let typed = self.composer.shown();
        let rest = commands::completions(&typed)
            .next()
            .and_then(|(usage, _)| usage[typed.len()..].split(' ').next());
        if let Some(rest) =
            rest.filter(|rest| !rest.contains(['[', '|']) && !rest.starts_with(char::is_uppercase))
        {
            self.composer.paste(&format!("{rest} "));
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

fn is_control(key: KeyEvent, letter: char) -> bool {
    (key.code, key.modifiers) == (KeyCode::Char(letter), KeyModifiers::CONTROL)
}
