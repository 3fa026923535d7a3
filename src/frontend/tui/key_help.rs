//! The list of keys that `?` opens under the input box.

use super::{
    app::TuiApp,
    paragraph::{Paragraph, ScreenRow},
};
use crate::{
    config::{ACTIONS, Action, KeyBindings},
    render::{Report, Tone},
};

impl TuiApp<'_> {
    /// Lays out the keys that are in effect, if the list is open.
    pub(super) fn key_help_rows(&self, width: usize) -> Vec<ScreenRow> {
        if !self.shows_keys {
            return Vec::new();
        }
        let rows = keys_and_descriptions(&self.conversation.engine.config().keys).into_iter();
        let rows =
            rows.map(|(key, what)| [(Tone::Strong, format!("  {key}")), (Tone::Faint, what)]);
        Paragraph::of_report(Report::default().table(rows)).map(|row| row.clipped(width)).collect()
    }

    /// Removes the character that opened the list, if a character did.
    pub(super) fn close_key_help(&mut self) {
        let config = self.conversation.engine.config();
        let typed = self.input_box.text();
        let mut keys = config.keys.keys(Action::ShowKeys);
        if keys.any(|key| key.types_a_character() && key.to_string() == typed) {
            self.input_box.replace("");
        }
    }
}

fn keys_and_descriptions(bindings: &KeyBindings) -> Vec<(String, String)> {
    let mut rows = Vec::new();
    for row in ACTIONS.iter().filter(|row| row.action != Action::ShowKeys) {
        let Some(first) = bindings.label(row.action) else { continue };
        let others = Vec::from_iter(bindings.keys(row.action).skip(1).map(|key| key.to_string()));
        let mut description = row.description.to_owned();
        if !others.is_empty() {
            description += &format!("; also {}", others.join(", "));
        }
        rows.push((first.clone(), description));
        if row.action == Action::Interrupt {
            rows.push((format!("{first} {first}"), "edit your last message".into()));
        }
    }
    rows.push(("@path".into(), "attach a file; an image needs only its path".into()));
    rows.push(("!command".into(), "run a command, and show the model its output".into()));
    rows
}
