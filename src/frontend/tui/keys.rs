//! Handles keys and pastes in the full REPL.

use std::{
    io,
    time::{Duration, Instant},
};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{app::TuiApp, dialog::Dialog, key_reader::Input, screen::Screen};
use crate::{
    commands::{pick_from_list, rewind},
    config::{Action, Key},
    frontend::scheduler::Submitted,
    protocol::{Chosen, Event},
    render::{Report, Tone},
    text,
};

/// The longest time between two presses that belong together.
const DOUBLE_PRESS: Duration = Duration::from_millis(800);

/// A press of the key that interrupts.
pub struct InterruptPress {
    time: Instant,
    /// Whether it did nothing, and neither did the presses just before it. Only then does another
    /// press edit the last message, so that hammering the key to stop a turn does not.
    had_no_effect: bool,
}

impl TuiApp<'_> {
    /// Returns what `key` does under the config that is in effect.
    pub(super) fn action_of(&self, key: KeyEvent) -> Option<Action> {
        self.conversation.engine.config().keys.action(key.into())
    }

    /// Passes a key or a paste to the open dialog, or else to the input box.
    pub fn on_input(&mut self, input: Input, screen: &mut Screen) -> io::Result<()> {
        match input {
            Input::Key(key) if self.action_of(key) == Some(Action::Suspend) => {
                self.wants_suspend = true
            }
            Input::Key(key) if self.pager.is_some() => {
                let toggles = self.action_of(key) == Some(Action::Transcript);
                self.pager.take_if(|pager| toggles || !pager.on_key(key));
                if let Some(dialog) = &mut self.dialog {
                    dialog.restart_key_delay();
                }
            }
            Input::Key(key) if self.action_of(key) == Some(Action::Transcript) => {
                self.open_transcript()
            }
            Input::Key(key) => match self.dialog.take() {
                Some(dialog) => {
                    self.dialog = self.dialog_key(dialog, key);
                    if self.action_of(key) == Some(Action::Interrupt) {
                        self.last_interrupt =
                            Some(InterruptPress { time: Instant::now(), had_no_effect: false });
                    }
                }
                None => self.input_box_key(key),
            },
            Input::Paste(text) => {
                if let Some(Dialog::Approval(approval)) = &mut self.dialog
                    && approval.field().is_none()
                {
                    self.input_box.paste(&approval.start_draft());
                }
                self.shows_keys = false;
                let field = self.dialog.as_mut().and_then(Dialog::field);
                field.unwrap_or(&mut self.input_box).paste(&text)
            }
            Input::Redraw => {}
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

    /// Handles a key that no dialog takes.
    pub(super) fn input_box_key(&mut self, key: KeyEvent) {
        let may_quit = std::mem::take(&mut self.may_quit);
        let showed_keys = std::mem::take(&mut self.shows_keys);
        let last_interrupt = self.last_interrupt.take();
        self.suggest();
        let Some(action) = self.action_of(key) else { return self.input_box.edit(key) };
        match action {
            Action::Interrupt if showed_keys => self.close_key_help(),
            Action::Interrupt => self.interrupt_or_edit_last_message(last_interrupt),
            Action::Cancel if self.running.is_some() => self.scheduler.interrupt(),
            Action::Cancel if !self.input_box.is_empty() => drop(self.input_box.take()),
            Action::Cancel if !may_quit => self.may_quit = true,
            Action::Cancel | Action::Quit if self.input_box.is_empty() => self.quit(),
            Action::ToggleAutoApprove => self.conversation.engine.toggle_auto_approve(),
            Action::NewLine => self.input_box.new_line(),
            Action::Send if key.code == KeyCode::Enter && self.input_box.continue_line() => {}
            Action::Send => self.complete_or_send(),
            Action::SearchHistory => self.search_history(),
            Action::Editor => self.wants_editor = true,
            Action::Expand => self.transcript.expand_last(),
            Action::Paste => self.pasting.start(),
            Action::Previous | Action::Next => self.move_or_recall(action == Action::Previous),
            Action::Complete if self.postponed.is_some() => self.show_postponed(),
            Action::Complete if let Some(chosen) = self.completion.chosen() => {
                if let Some(text) = &chosen.completed {
                    self.input_box.retype(text);
                }
            }
            Action::Complete if self.running.is_some() => self.submit(false),
            // The character is typed as well, since it may be the start of a message.
            Action::ShowKeys if Key::from(key).types_a_character() => {
                self.shows_keys = self.input_box.is_empty();
                self.input_box.edit(key);
            }
            Action::ShowKeys => self.shows_keys = !showed_keys,
            Action::Cancel
            | Action::Quit
            | Action::Complete
            | Action::Suspend
            | Action::Transcript => self.input_box.edit(key),
        }
    }

    fn interrupt_or_edit_last_message(&mut self, earlier: Option<InterruptPress>) {
        self.scheduler.interrupt();
        let is_idle = self.running.is_none() && self.scheduler.queued().next().is_none();
        let has_nothing_to_do = is_idle && self.input_box.is_empty();
        let earlier = earlier.filter(|press| press.time.elapsed() < DOUBLE_PRESS);
        let had_no_effect = has_nothing_to_do && earlier.is_none();
        self.last_interrupt = Some(InterruptPress { time: Instant::now(), had_no_effect });
        if has_nothing_to_do && earlier.is_some_and(|press| press.had_no_effect) {
            self.scheduler.start_task(Box::pin(rewind::edit_last_message(self.conversation)));
        }
    }

    fn complete_or_send(&mut self) {
        let Some(chosen) = self.completion.offered_for_enter(self.conversation) else {
            return self.submit(true);
        };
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

    /// Moves through the suggestions, or else the rows of the text, or else the history.
    fn move_or_recall(&mut self, up: bool) {
        if self.completion.move_selection(up) || self.input_box.move_vertically(up) {
            return;
        }
        let recalled =
            if up { self.history.older(|| self.input_box.take()) } else { self.history.newer() };
        if let Some(text) = recalled {
            self.input_box.replace(&text);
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

    /// Sends the text in the input box. During a turn it is queued, unless it `may_steer`.
    pub(super) fn submit(&mut self, may_steer: bool) {
        if self.pasting.postpone_sending(may_steer) {
            return;
        }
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
