//! Shares the keys between an open dialog and the rest of the REPL.

use crossterm::event::{KeyCode, KeyEvent};

use super::{
    app::TuiApp,
    dialog::{Dialog, DialogKeyResult},
    keys::is_control,
};
use crate::{commands::names_a_command, config::Action};

impl TuiApp<'_> {
    /// Passes a key to `dialog`, and returns the dialog if it stays open.
    pub(super) fn dialog_key(&mut self, mut dialog: Dialog, key: KeyEvent) -> Option<Dialog> {
        let starts_a_command = key.code == KeyCode::Char('/')
            && self.input_box.is_empty()
            && dialog.lets_a_command_start();
        if self.is_typing_a_command || starts_a_command {
            return self.command_key(dialog, key);
        }
        let dialog = match dialog {
            Dialog::Approval(approval)
                if approval.is_choosing()
                    && (key.code == KeyCode::BackTab
                        || self.action_of(key) == Some(Action::ToggleAutoApprove)) =>
            {
                let Some(answer) = approval.answer_that_changes_mode() else {
                    self.conversation.engine.toggle_auto_approve();
                    return Some(Dialog::Approval(approval));
                };
                approval.answer(answer);
                return None;
            }
            other => other,
        };
        match dialog.on_key(key) {
            DialogKeyResult::Open(dialog) => return Some(dialog),
            DialogKeyResult::Closed => {}
            DialogKeyResult::Interrupted if self.asking_task.is_some() => {
                self.conversation.project.tasks.interrupt(self.asking_task)
            }
            DialogKeyResult::Interrupted => self.scheduler.interrupt(),
            DialogKeyResult::Typed(mut approval, start) => {
                self.input_box.paste(&start);
                self.input_box_key(key);
                if self.input_box.is_empty() {
                    approval.draft_is_gone();
                }
                return Some(Dialog::Approval(approval));
            }
        }
        None
    }

    /// Passes a key to the command that is being typed under `dialog`. Text that turns out to be no
    /// command, such as a path, goes to the dialog after all.
    fn command_key(&mut self, mut dialog: Dialog, key: KeyEvent) -> Option<Dialog> {
        let is_for_dialog =
            key.code == KeyCode::Enter && !names_a_command(&self.input_box.text(), false);
        if key.code == KeyCode::Esc || is_control(key, 'c') {
            self.input_box.take();
        } else if !is_for_dialog {
            self.input_box_key(key);
        }
        self.is_typing_a_command = !is_for_dialog && names_a_command(&self.input_box.text(), true);
        if !self.is_typing_a_command {
            let typed = self.input_box.take();
            if let Some(field) = dialog.field() {
                field.paste(&typed);
                return if is_for_dialog { self.dialog_key(dialog, key) } else { Some(dialog) };
            }
        }
        Some(dialog)
    }
}
