//! Handles keys and pastes in the full REPL.

use std::io;

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::{app::TuiApp, dialog::Dialog, screen::Screen};
use crate::{
    commands::pick_from_list,
    frontend::scheduler::Submitted,
    protocol::{Chosen, Event},
    render::{Report, Tone},
    text,
};

/// The keys that `/help` lists.
const KEYS: [(&str, &str); 11] = [
    ("Enter", "send; during a turn, steer it"),
    ("Tab", "complete; during a turn, queue for the next"),
    ("Shift+Enter", "new line; also Alt+Enter, Ctrl+J, or \\ then Enter"),
    ("↑ ↓, Ctrl+R", "recall or search earlier messages"),
    ("@path", "attach a file; an image needs only its path"),
    ("!command", "run a command, and show the model its output"),
    ("Ctrl+G", "write the message in your editor"),
    ("Ctrl+O", "show all of the last collapsed output"),
    ("Shift+Tab", "toggle auto-approval of edits and sandboxed commands"),
    ("Esc", "interrupt the turn"),
    ("Ctrl+C", "interrupt, or clear the text; twice to quit"),
];

impl TuiApp<'_> {
    /// Passes a key or a paste to the open dialog, or else to the input box.
    pub fn on_input(&mut self, input: Input, screen: &mut Screen) -> io::Result<()> {
        match input {
            Input::Key(key) if key.kind == KeyEventKind::Release => {}
            Input::Key(key) if is_control(key, 'z') => screen.suspend()?,
            Input::Key(key) if is_control(key, 't') => self.toggle_transcript(),
            Input::Key(key) if self.pager.is_some() => {
                _ = self.pager.take_if(|pager| !pager.on_key(key))
            }
            Input::Key(key) => match self.dialog.take() {
                Some(dialog) => self.dialog = self.dialog_key(dialog, key),
                None => self.input_box_key(key),
            },
            Input::Paste(text) => {
                if let Some(Dialog::Approval(approval)) = &mut self.dialog {
                    self.input_box.paste(&approval.take_typed_letters());
                }
                let field = self.dialog.as_mut().and_then(Dialog::field);
                field.unwrap_or(&mut self.input_box).paste(&text)
            }
            _ => {}
        }
        self.to_copy.take().map_or(Ok(()), |text| screen.copy(&text))
    }

    /// Puts the text from the user's editor in the input box.
    pub fn on_edited(&mut self, edited: io::Result<String>) {
        match edited {
            Ok(text) => self.input_box.replace(text.trim_end()),
            Err(why) => {
                self.show(Report::of(Tone::Bad, format!("The message is unchanged: {why}")))
            }
        }
    }

    pub(super) fn input_box_key(&mut self, key: KeyEvent) {
        let may_leave = std::mem::take(&mut self.may_quit);
        self.suggest();
        match key.code {
            KeyCode::Esc => self.scheduler.interrupt(),
            KeyCode::BackTab => self.conversation.engine.toggle_auto_approve(),
            _ if is_control(key, 'c') && self.running.is_some() => self.scheduler.interrupt(),
            _ if is_control(key, 'c') && !self.input_box.is_empty() => drop(self.input_box.take()),
            _ if is_control(key, 'c') && !may_leave => self.may_quit = true,
            _ if (is_control(key, 'c') || is_control(key, 'd')) && self.input_box.is_empty() => {
                self.quit()
            }
            _ if is_control(key, 'j') => self.input_box.new_line(),
            KeyCode::Enter if !key.modifiers.is_empty() => self.input_box.new_line(),
            KeyCode::Enter if self.input_box.continue_line() => {}
            KeyCode::Enter
                if let Some(chosen) = self.completion.offered_for_enter(self.conversation) =>
            {
                let completed = chosen.completed.clone().unwrap_or_default();
                // A command is sent at once if it needs no more arguments.
                let rest = chosen.usage.strip_prefix(completed.trim_end());
                let needs_no_more = completed.starts_with('/')
                    && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(" ["));
                self.input_box.retype(&completed);
                if needs_no_more {
                    self.submit(true);
                }
            }
            KeyCode::Enter => self.submit(true),
            _ if is_control(key, 'r') => self.search_history(),
            _ if is_control(key, 'g') => self.wants_editor = true,
            _ if is_control(key, 'o') => self.transcript.expand_last(),
            KeyCode::Up | KeyCode::Down
                if self.completion.move_selection(key.code == KeyCode::Up) => {}
            KeyCode::Up | KeyCode::Down
                if self.input_box.move_vertically(key.code == KeyCode::Up) => {}
            KeyCode::Up => {
                if let Some(text) = self.history.older(|| self.input_box.take()) {
                    self.input_box.replace(&text);
                }
            }
            KeyCode::Down => {
                if let Some(text) = self.history.newer() {
                    self.input_box.replace(&text);
                }
            }
            KeyCode::Tab if self.postponed.is_some() => self.show_postponed(),
            KeyCode::Tab if let Some(chosen) = self.completion.chosen() => {
                if let Some(text) = &chosen.completed {
                    self.input_box.retype(text);
                }
            }
            KeyCode::Tab if self.running.is_some() => self.submit(false),
            _ => self.input_box.edit(key),
        }
    }

    fn search_history(&mut self) {
        let conversation = self.conversation;
        let mut earlier = self.history.distinct();
        let options = earlier.iter().map(|text| (text.replace('\n', " "), String::new())).collect();
        self.scheduler.start_task(Box::pin(async move {
            let chosen = pick_from_list(conversation, "earlier messages", "", options).await;
            if let Some(Chosen::Option(index)) = chosen {
                conversation.tool_context.ask.emit(Event::TextToEdit(earlier.swap_remove(index)));
            }
            Ok(Report::default())
        }));
    }

    fn submit(&mut self, may_steer: bool) {
        let starts_with_paste = self.input_box.starts_with_collapsed_paste();
        let text = self.input_box.take();
        let text = text.trim_end();
        if text.is_empty() {
            return;
        }
        self.history.add(text);
        let submitted = self.scheduler.submit(text, starts_with_paste, may_steer);
        if !matches!(submitted, Submitted::Message) {
            self.transcript.message(text);
        }
        match submitted {
            Submitted::Message | Submitted::Scheduled => {}
            Submitted::Show(report) => self.show(report),
            Submitted::Help(report) => {
                let keys = KEYS.map(|(key, what)| [(Tone::Strong, key), (Tone::Plain, what)]);
                self.show(report.text(Tone::Plain, "").table(keys));
            }
            Submitted::Copy(answer) => {
                let size = text::size(answer.len() as u64);
                self.show(Report::faint(format!("Sent {size} to the terminal's clipboard.")));
                self.to_copy = Some(answer);
            }
            Submitted::Quit => self.quit(),
        }
    }
}

/// Whether `key` is Ctrl with `letter`.
pub(super) fn is_control(key: KeyEvent, letter: char) -> bool {
    (key.code, key.modifiers) == (KeyCode::Char(letter), KeyModifiers::CONTROL)
}
