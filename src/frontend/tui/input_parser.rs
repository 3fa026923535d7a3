//! Splits the bytes from a terminal into keys, pastes and the terminal's own replies.
//!
//! crossterm's parser cannot be used. It takes an ESC at the end of a read for the Esc key, types
//! out a reply, and drops the part of a key that does not depend on the layout.

use std::collections::VecDeque;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::key_codes::{key_of_character, key_of_sequence, with_modifiers};

const ESC: u8 = 0x1b;
const CTRL_C: u8 = 3;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";

/// One thing that a terminal has sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Received {
    Key(KeyEvent),
    Paste(String),
    Reply(TerminalReply),
}

/// A terminal's answer to a query, from weir or from a program that ran before it.
#[derive(Debug, PartialEq, Eq)]
pub enum TerminalReply {
    /// The red, green and blue of its background.
    Background([u8; 3]),
    /// It speaks the kitty keyboard protocol, in which the Esc key is a sequence of its own.
    KittyKeyboard,
    DeviceAttributes,
    Other,
}

/// What the bytes that are left over may turn out to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unfinished {
    /// Presses of the Esc key, or the start of a sequence.
    Escape,
    Sequence,
}

/// The parser, with the bytes that it cannot make sense of yet. It knows nothing about time.
#[derive(Default)]
pub struct InputParser {
    pub received: VecDeque<Received>,
    unparsed: Vec<u8>,
    /// During a paste, how many of the unparsed bytes are known not to start its end.
    pasted_length: Option<usize>,
    /// The start of a sequence that [`Self::stop_waiting`] gave up on.
    abandoned: Vec<u8>,
}

impl InputParser {
    /// Parses the bytes of one read.
    pub fn push(&mut self, bytes: &[u8]) {
        let abandoned = std::mem::take(&mut self.abandoned);
        if is_rest_of(&abandoned, bytes) {
            self.unparsed = abandoned;
        }
        self.unparsed.extend(bytes);
        let mut rest = &self.unparsed[..];
        loop {
            if let Some(searched) = self.pasted_length {
                let Some(offset) = memchr::memmem::find(&rest[searched..], PASTE_END) else {
                    self.pasted_length = Some(rest.len().saturating_sub(PASTE_END.len()));
                    break;
                };
                let (pasted, after) = rest.split_at(searched + offset);
                self.received.push_back(Received::Paste(String::from_utf8_lossy(pasted).into()));
                self.pasted_length = None;
                rest = &after[PASTE_END.len()..];
            } else if let Some(after) = rest.strip_prefix(PASTE_START) {
                self.pasted_length = Some(0);
                rest = after;
            } else if let Some((length, received)) = parse_first(rest) {
                self.received.extend(received);
                rest = &rest[length..];
            } else {
                break;
            }
        }
        if rest.len() < self.unparsed.len() {
            self.unparsed = rest.to_vec();
        }
    }

    /// Says what the parser is in the middle of. A paste does not count, since it may take any time.
    pub fn unfinished(&self) -> Option<Unfinished> {
        match self.unparsed[..] {
            _ if self.pasted_length.is_some() => None,
            [ESC] | [ESC, ESC] => Some(Unfinished::Escape),
            [ESC, ..] => Some(Unfinished::Sequence),
            _ => None,
        }
    }

    /// Takes what is unfinished for all that will come.
    pub fn stop_waiting(&mut self) {
        self.abandoned = std::mem::take(&mut self.unparsed);
        let escape = KeyEvent::from(KeyCode::Esc);
        let keys = match self.abandoned[..] {
            [ESC] => vec![escape],
            [ESC, ESC] => vec![escape, escape],
            [ESC, byte @ ..0x80] => vec![with_alt(key_of_character(byte.into()))],
            _ => Vec::new(),
        };
        self.received.extend(keys.into_iter().map(Received::Key));
    }
}

/// Whether `bytes` are the late end of the sequence that starts with `start`. Nobody types all of
/// `[A` within one read, with no other text after it.
fn is_rest_of(start: &[u8], bytes: &[u8]) -> bool {
    if start.is_empty() || bytes.first() == Some(&ESC) && start.len() <= 2 {
        return false;
    }
    let whole = [start, bytes].concat();
    match parse_first(&whole) {
        _ if whole.starts_with(PASTE_START) => true,
        Some((_, Some(Received::Reply(_)))) => true,
        Some((length, Some(_))) => {
            matches!(whole[..], [ESC, b'[' | b'O', ..] | [ESC, ESC, b'[' | b'O', ..])
                && whole.get(length).is_none_or(|&next| next == ESC)
        }
        Some((_, None)) => false,
        // Typed text would be swallowed too, unless these bytes by themselves start a sequence.
        None => bytes.len() > 1 && start == [ESC],
    }
}

/// A length in bytes and what those bytes mean, if anything. It is `None` if more must come.
type Parsed = Option<(usize, Option<Received>)>;

fn parse_first(bytes: &[u8]) -> Parsed {
    let key = |length, key: Option<KeyEvent>| Some((length, key.map(Received::Key)));
    let escape = Some(KeyCode::Esc.into());
    match *bytes {
        [] | [ESC] | [ESC, ESC | b'[' | b'O' | b']' | b'P' | b'_'] | [ESC, b'[', b'['] => None,
        // Some terminals send Alt with an arrow as an ESC before the arrow's own sequence.
        [ESC, ESC, b'[' | b'O', ..] => match parse_first(&bytes[1..])? {
            (length, Some(Received::Key(inner))) if inner.code != KeyCode::Esc => {
                key(length + 1, Some(with_alt(inner)))
            }
            _ => key(1, escape),
        },
        [ESC, ESC | CTRL_C, ..] => key(1, escape),
        // These are F1 to F5 on the Linux console.
        [ESC, b'[', b'[', last @ b'A'..=b'E', ..] => {
            key(4, Some(KeyCode::F(last - b'A' + 1).into()))
        }
        [ESC, b'O', b'M', ..] => key(3, Some(KeyCode::Enter.into())),
        [ESC, b'O', last @ 0x40..0x7f, ..] => key(3, key_of_sequence(&[], last.into())),
        // The third byte tells a reply from a key with Alt that is followed by typing.
        [ESC, b'[', ..]
        | [ESC, b']', b'0'..=b'9', ..]
        | [ESC, b'P', b'0'..=b'9' | b'>' | b'!' | b'=', ..]
        | [ESC, b'_', b'G', ..] => parse_sequence(bytes),
        [ESC, ..] => {
            let (length, inner) = parse_character(&bytes[1..])?;
            key(length + 1, inner.map(with_alt))
        }
        _ => parse_character(bytes).and_then(|(length, typed)| key(length, typed)),
    }
}

fn with_alt(key: KeyEvent) -> KeyEvent {
    with_modifiers(key, KeyModifiers::ALT)
}

/// Parses one character. Bytes that are not UTF-8 are skipped.
fn parse_character(bytes: &[u8]) -> Option<(usize, Option<KeyEvent>)> {
    let start = &bytes[..bytes.len().min(4)];
    match start.utf8_chunks().next()?.valid().chars().next() {
        Some(character) => Some((character.len_utf8(), Some(key_of_character(character)))),
        None => Some((str::from_utf8(start).err()?.error_len()?, None)),
    }
}

fn parse_sequence(bytes: &[u8]) -> Parsed {
    let mut sequence = Sequence::default();
    let length = vte::Parser::new().advance_until_terminated(&mut sequence, bytes);
    sequence.has_ended.then(|| (length - usize::from(sequence.was_cut_short), sequence.meaning))
}

/// Collects what vte finds in one sequence.
#[derive(Default)]
struct Sequence {
    meaning: Option<Received>,
    has_ended: bool,
    /// Whether a control key such as Enter ended it. That key is not a part of the sequence.
    was_cut_short: bool,
}

impl vte::Perform for Sequence {
    fn terminated(&self) -> bool {
        self.has_ended
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, marks: &[u8], _: bool, last: char) {
        self.has_ended = true;
        self.meaning = match (marks, last) {
            (b"?", 'u') => Some(Received::Reply(TerminalReply::KittyKeyboard)),
            (b"?", 'c') => Some(Received::Reply(TerminalReply::DeviceAttributes)),
            ([], _) => key_of_sequence(&Vec::from_iter(parameters), last).map(Received::Key),
            _ => Some(Received::Reply(TerminalReply::Other)),
        };
    }

    fn osc_dispatch(&mut self, parameters: &[&[u8]], is_ended_by_bell: bool) {
        self.has_ended = is_ended_by_bell;
        self.meaning = Some(Received::Reply(match parameters {
            [b"11", colour] if let Some(colour) = parse_colour(colour) => {
                TerminalReply::Background(colour)
            }
            _ => TerminalReply::Other,
        }));
    }

    /// This is the `ESC \` that ends a reply.
    fn esc_dispatch(&mut self, _: &[u8], _: bool, _: u8) {
        self.has_ended = true;
        self.meaning.get_or_insert(Received::Reply(TerminalReply::Other));
    }

    fn execute(&mut self, _: u8) {
        self.has_ended = true;
        self.was_cut_short = true;
    }

    /// vte leaves a malformed sequence without a word, so the text after it is the first sign.
    fn print(&mut self, _: char) {
        self.has_ended = true;
    }
}

/// Parses `rgb:RED/GREEN/BLUE`, in which each part has one to four hexadecimal digits.
fn parse_colour(colour: &[u8]) -> Option<[u8; 3]> {
    let colour = str::from_utf8(colour).ok()?;
    let parts = colour.strip_prefix("rgb:").or(colour.strip_prefix("rgba:"))?.split('/');
    let mut parts = parts.map(|digits| {
        let brightest = 0xffff_u32 >> (4 * 4_usize.checked_sub(digits.len())?);
        Some((u32::from(u16::from_str_radix(digits, 16).ok()?) * 255 / brightest) as u8)
    });
    Some([parts.next()??, parts.next()??, parts.next()??])
}

#[cfg(test)]
mod tests;
