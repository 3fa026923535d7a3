//! Turns the `input` that the model wrote into the keys that are typed.

use crate::error::{Error, Result};

const ESCAPE: char = '\x1b';

/// Input for a job's terminal.
///
/// A line is either text, which is always followed by Enter, or keys such as Ctrl+C. So the gate
/// sees each line whole, and no key can edit a line after the gate has read it.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct TypedInput {
    pub keys: String,
    /// The lines as a shell would read them, with a comment in place of each line of keys.
    pub script: String,
}

impl TypedInput {
    /// Parses the `input` argument. The error tells the model what to write instead.
    pub fn parse(input: &str) -> Result<Self> {
        let mut typed = Self::default();
        let input = input.replace("\r\n", "\n").replace('\r', "\n");
        let lines = if input.is_empty() { "\n" } else { &input };
        for with_line_end in lines.split_inclusive('\n') {
            let line = with_line_end.trim_end_matches('\n');
            if let Some(key) = named_key(line) {
                typed.keys.push(key);
                typed.script += &format!("# {line}\n");
            } else if !line.contains(is_key) {
                typed.keys += &format!("{line}\r");
                typed.script += &format!("{line}\n");
            } else if is_only_keys(line) {
                typed.keys += &with_line_end.replace('\n', "\r");
                typed.script += &format!("# {}\n", line.escape_default());
            } else {
                return Err(Error::failed(
                    "a line of input mixes text and control keys; put keys such as ^C on a line of their own",
                ));
            }
        }
        Ok(typed)
    }

    /// Returns the length of the longest line, in bytes.
    pub fn longest_line(&self) -> usize {
        self.keys.split('\r').map(str::len).max().unwrap_or(0)
    }
}

/// Returns the key that a whole line names. Models often escape a control character twice.
fn named_key(line: &str) -> Option<char> {
    match line {
        "^C" | "\\x03" | "\\u0003" => Some('\x03'),
        "^D" | "\\x04" | "\\u0004" => Some('\x04'),
        _ => None,
    }
}

fn is_key(character: char) -> bool {
    character.is_control() && character != '\t'
}

/// Whether `line` has only control characters, and the sequences of the arrow keys.
fn is_only_keys(line: &str) -> bool {
    let mut rest = line.to_owned();
    for arrow in ['A', 'B', 'C', 'D'] {
        rest = rest.replace(&format!("{ESCAPE}[{arrow}"), "\0");
    }
    rest.chars().all(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(input: &str) -> String {
        TypedInput::parse(input).unwrap().keys
    }

    #[test]
    fn each_line_of_text_ends_with_one_enter() {
        assert_eq!(["n", "n\n", "a\r\nb", ""].map(keys), ["n\r", "n\r", "a\rb\r", "\r"]);
    }

    #[test]
    fn keys_are_typed_as_they_are() {
        assert_eq!(
            ["^C", "^C\n", "\x03", "a\n^D", "\x1b[B\n"].map(keys),
            ["\x03", "\x03", "\x03", "a\r\x04", "\x1b[B\r"]
        );
    }

    #[test]
    fn a_key_cannot_edit_a_line_of_text() {
        assert!(TypedInput::parse("git pusx\x7fh").is_err());
    }
}
