//! The `keys` section: which key does what in the REPL.

use super::Key;
use crate::yaml::{Field, Table};

/// Something that a key can do in the REPL. [`ACTIONS`] describes each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Send,
    NewLine,
    Complete,
    Previous,
    Next,
    SearchHistory,
    Paste,
    Editor,
    Expand,
    Transcript,
    ToggleAutoApprove,
    Interrupt,
    Cancel,
    Quit,
    Suspend,
    ShowKeys,
}

/// An action's name in the config, its default keys, and what the list of keys says about it.
pub struct ActionRow {
    pub action: Action,
    name: &'static str,
    default_keys: &'static [&'static str],
    pub description: &'static str,
}

const fn row(
    action: Action,
    name: &'static str,
    default_keys: &'static [&'static str],
    description: &'static str,
) -> ActionRow {
    ActionRow { action, name, default_keys, description }
}

/// Every action, in the order of the list of keys.
pub const ACTIONS: [ActionRow; 16] = [
    row(Action::Send, "send", &["enter"], "send; during a turn, steer it"),
    row(
        Action::NewLine,
        "new_line",
        &["shift+enter", "alt+enter", "ctrl+enter", "ctrl+j"],
        "new line",
    ),
    row(Action::Complete, "complete", &["tab"], "complete; during a turn, queue for the next"),
    row(Action::Previous, "previous", &["up"], "go up, or recall an earlier message"),
    row(Action::Next, "next", &["down"], "go down, or recall a later message"),
    row(Action::SearchHistory, "search_history", &["ctrl+r"], "search earlier messages"),
    row(Action::Paste, "paste", &["ctrl+v"], "paste an image or text from the clipboard"),
    row(Action::Editor, "editor", &["ctrl+g"], "write the message in your editor"),
    row(Action::Expand, "expand", &["ctrl+o"], "show the last collapsed output or reasoning"),
    row(Action::Transcript, "transcript", &["ctrl+t"], "page through the whole conversation"),
    row(
        Action::ToggleAutoApprove,
        "toggle_auto_approve",
        &["shift+tab"],
        "toggle auto-approval of edits and sandboxed commands",
    ),
    row(Action::Interrupt, "interrupt", &["esc"], "interrupt the turn"),
    row(Action::Cancel, "cancel", &["ctrl+c"], "interrupt, or clear the text; twice to quit"),
    row(Action::Quit, "quit", &["ctrl+d"], "quit"),
    row(Action::Suspend, "suspend", &["ctrl+z"], "suspend weir"),
    row(Action::ShowKeys, "show_keys", &["?"], "show the keys"),
];

/// The keys that are in effect. No key has two actions.
#[derive(Debug)]
pub struct KeyBindings(Vec<(Key, Action)>);

impl KeyBindings {
    /// Returns what `key` does.
    pub fn action(&self, key: Key) -> Option<Action> {
        self.0.iter().find(|(bound, _)| *bound == key).map(|&(_, action)| action)
    }

    /// Returns the keys of `action`.
    pub fn keys(&self, action: Action) -> impl Iterator<Item = Key> {
        self.0.iter().filter(move |(_, bound)| *bound == action).map(|&(key, _)| key)
    }

    /// Returns the first key of `action` as a hint shows it, such as `Ctrl+O`, if it has a key.
    pub fn label(&self, action: Action) -> Option<String> {
        self.keys(action).next().map(|key| key.to_string())
    }
}

/// Reads the `keys` section. The keys that it gives an action replace that action's defaults.
pub(super) fn read(section: Option<Field<'_>>) -> KeyBindings {
    let mut table = Table::of(section);
    let mut bound: Vec<(Key, &ActionRow)> = Vec::new();
    let mut rebound = Vec::new();
    for row in &ACTIONS {
        if let Some(field) = table.take(row.name) {
            rebound.push((row, field));
        } else {
            let keys = row.default_keys.iter().map(|key| key.parse().expect("it is a key"));
            bound.extend(keys.map(|key| (key, row)));
        }
    }
    table.finish();
    // The defaults are all in place by now, so that a clash is reported at the user's own line.
    for (row, field) in rebound {
        let items = field.one_or_more();
        if items.is_empty() && row.action == Action::Send {
            field.reject("needs a key, or no message could be sent");
        }
        for item in items {
            let Some(key) = item.parse::<Key>() else { continue };
            match bound.iter().find(|(other, _)| *other == key) {
                Some((_, other)) if other.action == row.action => {}
                Some((_, ActionRow { name, .. })) => item.reject(format!(
                    "{key} is also the key of `{name}`; give `{name}` another key, or [] for none"
                )),
                None if key.types_a_character() && row.action != Action::ShowKeys => {
                    item.reject(format!("`{key}` could no longer be typed; add ctrl+ or alt+"))
                }
                None => bound.push((key, row)),
            }
        }
    }
    KeyBindings(bound.into_iter().map(|(key, row)| (key, row.action)).collect())
}
