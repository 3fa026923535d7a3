//! What keys and pastes do.

use std::io;

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::{
    app::App,
    dialog::{Dialog, Effect},
    screen::Screen,
};
use crate::{
    frontend::scheduler::Submitted,
    protocol::{Choice, Chosen, Event, Typing},
    render::{Report, Tone},
    text,
};

const KEYS: [(&str, &str); 11] = [
    ("Enter", "send; during a turn, steer it"),
    ("Tab", "complete; during a turn, queue for the next"),
    ("Shift+Enter", "a new line; so are Alt+Enter, Ctrl+J and \\ then Enter"),
    ("↑ ↓, Ctrl+R", "earlier messages, and search them"),
    ("@path", "attach a file; an image needs only its path"),
    ("!command", "run it yourself, and let the model see"),
    ("Ctrl+G", "write the message in your editor"),
    ("Ctrl+O", "show all of the last folded output"),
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
            Input::Paste(text) => {
                if let Some(Dialog::Approval(approval)) = &mut self.dialog {
                    self.composer.paste(&approval.take_reply());
                }
                self.dialog
                    .as_mut()
                    .and_then(Dialog::field)
                    .unwrap_or(&mut self.composer)
                    .paste(&text)
            }
            _ => {}
        }
        self.to_copy.take().map_or(Ok(()), |text| screen.copy(&text))
    }

    /// Returns the dialog if it stays open.
    fn dialog_key(&mut self, dialog: Dialog, key: KeyEvent) -> Option<Dialog> {
        match dialog.on_key(key) {
            Effect::Open(dialog) => return Some(dialog),
            Effect::Closed => {}
            Effect::Interrupted => self.scheduler.interrupt(),
            Effect::Typed(mut approval, start) => {
                self.composer.paste(&start);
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
        self.suggest();
        match key.code {
            KeyCode::Esc => self.scheduler.interrupt(),
            KeyCode::BackTab => self.conversation.engine.step_threshold(),
            _ if is_control(key, 'c') && self.running.is_some() => self.scheduler.interrupt(),
            _ if is_control(key, 'c') && !self.composer.is_empty() => drop(self.composer.take()),
            _ if is_control(key, 'c') && !may_leave => self.may_leave = true,
            _ if (is_control(key, 'c') || is_control(key, 'd')) && self.composer.is_empty() => {
                self.leave()
            }
            _ if is_control(key, 'j') => self.composer.new_line(),
            KeyCode::Enter if !key.modifiers.is_empty() => self.composer.new_line(),
            KeyCode::Enter if self.composer.continue_line() => {}
            KeyCode::Enter
                if let Some(chosen) = self.completion.offered_for_enter(self.conversation) =>
            {
                let completed = chosen.completed.clone().unwrap_or_default();
                let rest = chosen
                    .usage
                    .strip_prefix(completed.trim_end())
                    .filter(|_| completed.starts_with('/'));
                let needs_no_more =
                    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(" ["));
                self.composer.retype(&completed);
                if needs_no_more {
                    self.submit(true);
                }
            }
            KeyCode::Enter => self.submit(true),
            _ if is_control(key, 'r') => self.search_history(),
            _ if is_control(key, 'g') => self.wants_editor = true,
            _ if is_control(key, 'o') => self.transcript.unfold(),
            KeyCode::Up | KeyCode::Down if self.completion.step(key.code == KeyCode::Up) => {}
            KeyCode::Up | KeyCode::Down
                if self.composer.move_vertically(key.code == KeyCode::Up) => {}
            KeyCode::Up => {
                if let Some(text) = self.history.older(|| self.composer.take()) {
                    self.composer.replace(&text);
                }
            }
            KeyCode::Down => {
                if let Some(text) = self.history.newer() {
                    self.composer.replace(&text);
                }
            }
            KeyCode::Tab if self.held.is_some() => self.show_held(),
            KeyCode::Tab if let Some(chosen) = self.completion.chosen() => {
                if let Some(text) = &chosen.completed {
                    self.composer.retype(text);
                }
            }
            KeyCode::Tab if self.running.is_some() => self.submit(false),
            _ => self.composer.edit(key),
        }
    }

    fn search_history(&mut self) {
        let (ask, mut earlier) = (&self.conversation.tool_context.ask, self.history.distinct());
        let options = earlier.iter().map(|text| (text.replace('\n', " "), String::new())).collect();
        let choice = Choice {
            title: "earlier messages",
            message: String::new(),
            options,
            typing: Typing::Search,
        };
        self.scheduler.start_task(Box::pin(async move {
            if let Some(Chosen::Option(index)) = ask.choose(choice).await {
                ask.emit(Event::Compose(earlier.swap_remove(index)));
            }
            Ok(Report::default())
        }));
    }

    fn submit(&mut self, may_steer: bool) {
        let starts_unseen = self.composer.starts_with_folded_paste();
        let text = self.composer.take();
        let text = text.trim_end();
        if text.is_empty() {
            return;
        }
        self.history.add(text);
        let submitted = self.scheduler.submit(text, starts_unseen, may_steer);
        if !matches!(submitted, Submitted::Message) {
            self.transcript.message(text);
        }
        match submitted {
            Submitted::Message | Submitted::Scheduled => {}
            Submitted::Show(report) => self.show(report),
            Submitted::Help(report) => self.show(
                report
                    .text(Tone::Plain, "")
                    .table(KEYS.map(|(key, what)| [(Tone::Strong, key), (Tone::Plain, what)])),
            ),
            Submitted::Copy(answer) => {
                self.show(Report::of(
                    Tone::Faint,
                    format!(
                        "Sent {} to the terminal's clipboard.",
                        text::size(answer.len() as u64)
                    ),
                ));
                self.to_copy = Some(answer);
            }
            Submitted::Quit => self.leave(),
        }
    }
}

pub(super) fn is_control(key: KeyEvent, letter: char) -> bool {
    (key.code, key.modifiers) == (KeyCode::Char(letter), KeyModifiers::CONTROL)
}
