//! Escapes text, so that nothing that weir shows can control the terminal or hide from the reader.

use std::fmt::Write;

use unicode_general_category::{GeneralCategory, get_general_category};

use super::mask;

const NON_JOINER: char = '\u{200C}';
const JOINER: char = '\u{200D}';
const EMOJI_STYLE: char = '\u{FE0F}';

/// Masks known credentials, and turns control, bidi and invisible characters into symbols.
/// Line feeds and tabs stay.
pub fn printable(text: &str) -> String {
    let text = mask::apply(text);
    let mut shown = String::with_capacity(text.len());
    let mut previous = ' ';
    for c in text.chars() {
        let mut kept = ' ';
        match c {
            '\n' | '\t' => shown.push(c),
            '\0'..='\x1f' => shown.extend(char::from_u32(0x2400 + u32::from(c))),
            '\x7f' => shown.push('␡'),
            _ if is_invisible(c) && !is_needed_joiner(previous, c) => {
                let _ = write!(shown, "<U+{:04X}>", u32::from(c));
            }
            _ => {
                shown.push(c);
                kept = c;
            }
        }
        previous = kept;
    }
    shown
}

/// Like [`printable`], but also replaces line feeds and tabs, for a place with room for one line.
pub fn printable_line(text: &str) -> String {
    printable(text).replace('\n', "␊").replace('\t', " ")
}

/// Returns one line of JSON that is as safe on a terminal as [`printable`] text. The escaping does
/// not change the value that it parses to.
pub fn json_line(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).expect("weir's own types have only string keys");
    let mut line = String::with_capacity(json.len() + 1);
    for c in mask::apply(&json).chars() {
        if c == '\x7f' || is_invisible(c) {
            for unit in c.encode_utf16(&mut [0; 2]).iter() {
                line += &format!("\\u{unit:04x}");
            }
        } else {
            line.push(c);
        }
    }
    line + "\n"
}

/// Whether `c` leaves no mark of its own. ASCII controls are not counted.
pub fn is_invisible(c: char) -> bool {
    use GeneralCategory::{Control, Format, LineSeparator, ParagraphSeparator};
    // These show as nothing or as blank space, whatever their category.
    let is_blank = matches!(c,
        '\u{034F}' | '\u{115F}' | '\u{1160}' | '\u{17B4}' | '\u{17B5}' | '\u{3164}' | '\u{FFA0}'
        | '\u{180B}'..='\u{180F}' | '\u{FE00}'..='\u{FE0F}' | '\u{E0000}'..='\u{E0FFF}');
    let categories = [Control, Format, LineSeparator, ParagraphSeparator];
    !c.is_ascii() && (is_blank || categories.contains(&get_general_category(c)))
}

/// Whether `c` is a joiner or selector that ordinary writing needs. Emoji, Arabic and Indic text
/// use one after a letter, but a run of them can hide a message.
fn is_needed_joiner(previous: char, c: char) -> bool {
    let after_a_letter = !previous.is_ascii() && !is_invisible(previous);
    matches!(c, NON_JOINER | JOINER | EMOJI_STYLE) && after_a_letter
        || (previous, c) == (EMOJI_STYLE, JOINER)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{for_seeds, pick};

    #[test]
    fn what_could_drive_or_fool_a_terminal_becomes_visible() {
        assert_eq!(printable("a\x1b[2Jb\r\x7f\u{9b}"), "a␛[2Jb␍␡<U+009B>");
        assert_eq!(printable("rm\u{202E}\u{200D}\u{E0041}"), "rm<U+202E><U+200D><U+E0041>");
        assert_eq!(printable_line("a\nb"), "a␊b");
    }

    #[test]
    fn ordinary_writing_is_untouched() {
        for text in ["tab\tand\nline", "👩‍👩‍👧 ❤️‍🔥", "می‌خواهم", "日本語"]
        {
            assert_eq!(printable(text), text);
        }
    }

    #[test]
    fn a_run_of_joiners_is_shown() {
        assert_eq!(printable("é\u{200D}\u{200C}\u{200D}"), "é\u{200D}<U+200C><U+200D>");
    }

    #[test]
    fn any_text_comes_out_harmless_and_keeps_what_could_be_seen() {
        let ranges = [
            '\0'..='\u{FF}',
            '\u{2000}'..='\u{206F}',
            '\u{FE00}'..='\u{FEFF}',
            '\u{E0000}'..='\u{E007F}',
            '\0'..=char::MAX,
        ];
        let bidi = ['\u{200E}'..='\u{200F}', '\u{202A}'..='\u{202E}', '\u{2066}'..='\u{2069}'];
        let is_bidi = |c| bidi.iter().any(|range| range.contains(&c));
        let is_harmful = |c: char| {
            c.is_control() && !"\n\t".contains(c)
                || is_bidi(c)
                || ('\u{E0000}'..='\u{E007F}').contains(&c)
        };
        for_seeds(5000, |rng| {
            let one = |_| {
                let range = pick(rng, &ranges);
                rng.char(range)
            };
            let text: String = (0..12).map(one).collect();
            let shown = printable(&text);
            let json = json_line(&text);
            assert!(!shown.contains(is_harmful) && !json.contains(is_harmful), "{text:?}");
            assert_eq!(
                (printable(&shown), serde_json::from_str::<String>(&json).unwrap()),
                (shown.clone(), text.clone())
            );
            let mut rest = shown.chars();
            assert!(
                text.chars()
                    .filter(|&c| !c.is_control() && !is_invisible(c))
                    .all(|c| rest.any(|shown| shown == c))
            );
        });
    }
}
