//! A key with its modifiers, as the config writes it and as the REPL shows it.

use std::{fmt, str::FromStr};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// Each modifier with its names. The first name is the one that is shown.
const MODIFIERS: [(KeyModifiers, &[&str]); 4] = [
    (KeyModifiers::CONTROL, &["Ctrl", "control"]),
    (KeyModifiers::ALT, &["Alt", "option", "meta"]),
    (KeyModifiers::SHIFT, &["Shift"]),
    (KeyModifiers::SUPER, &["Super", "cmd"]),
];

/// The keys that have names. The first name is the one that is shown.
const NAMED_KEYS: [(KeyCode, &[&str]); 15] = [
    (KeyCode::Enter, &["Enter", "return"]),
    (KeyCode::Tab, &["Tab"]),
    (KeyCode::Esc, &["Esc", "escape"]),
    (KeyCode::Char(' '), &["Space"]),
    (KeyCode::Backspace, &["Backspace"]),
    (KeyCode::Delete, &["Delete"]),
    (KeyCode::Insert, &["Insert"]),
    (KeyCode::Up, &["↑", "up"]),
    (KeyCode::Down, &["↓", "down"]),
    (KeyCode::Left, &["←", "left"]),
    (KeyCode::Right, &["→", "right"]),
    (KeyCode::Home, &["Home"]),
    (KeyCode::End, &["End"]),
    (KeyCode::PageUp, &["PgUp", "pageup"]),
    (KeyCode::PageDown, &["PgDn", "pagedown"]),
];

/// A key with its modifiers, such as `ctrl+o`. The same press always gives an equal value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key {
    code: KeyCode,
    modifiers: KeyModifiers,
}

impl Key {
    /// Whether the key is one that text is written with.
    pub fn types_a_character(self) -> bool {
        matches!(self.code, KeyCode::Char(_)) && self.modifiers.is_empty()
    }
}

impl From<KeyEvent> for Key {
    fn from(KeyEvent { code, modifiers, .. }: KeyEvent) -> Self {
        match code {
            KeyCode::BackTab => {
                Self { code: KeyCode::Tab, modifiers: modifiers | KeyModifiers::SHIFT }
            }
            // Shift has already chosen the character.
            KeyCode::Char(_) if (modifiers - KeyModifiers::SHIFT).is_empty() => {
                Self { code, modifiers: KeyModifiers::NONE }
            }
            KeyCode::Char(letter) => {
                Self { code: KeyCode::Char(letter.to_ascii_lowercase()), modifiers }
            }
            _ => Self { code, modifiers },
        }
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let mut modifiers = KeyModifiers::NONE;
        let mut rest = written.trim();
        while let Some((name, after)) = rest.split_once(['+', '-'])
            && let Some(modifier) = find_named(&MODIFIERS, name.trim())
        {
            modifiers |= modifier;
            rest = after.trim();
        }
        let function_number = rest.strip_prefix(['f', 'F']).and_then(|number| number.parse().ok());
        let code = if let Some(code) = find_named(&NAMED_KEYS, rest) {
            code
        } else if let Some(number @ 1..=12) = function_number {
            KeyCode::F(number)
        } else if let Ok(character) = rest.parse() {
            KeyCode::Char(character)
        } else {
            return Err(format!(
                "`{written}` is not a key; write one such as ctrl+o, alt+enter, shift+tab or f2"
            ));
        };
        Ok(KeyEvent::new(code, modifiers).into())
    }
}

fn find_named<T: Copy>(table: &[(T, &[&str])], wanted: &str) -> Option<T> {
    let is_wanted = |name: &&str| name.eq_ignore_ascii_case(wanted);
    table.iter().find(|(_, names)| names.iter().any(is_wanted)).map(|&(value, _)| value)
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (modifier, names) in MODIFIERS {
            if self.modifiers.contains(modifier) {
                write!(out, "{}+", names[0])?;
            }
        }
        match (NAMED_KEYS.iter().find(|(code, _)| *code == self.code), self.code) {
            (Some((_, names)), _) => out.write_str(names[0]),
            (None, KeyCode::Char(letter)) if !self.modifiers.is_empty() => {
                write!(out, "{}", letter.to_ascii_uppercase())
            }
            (None, code) => write!(out, "{code}"),
        }
    }
}
