//! Undoes the disguises that hide text from a scanner but not from a model.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use crate::text::is_invisible;

/// The offset of Unicode's tag characters, which mirror ASCII and are invisible.
const TAG_CHARACTERS: u32 = 0xE0000;

/// Returns `text` with escapes decoded, invisible characters dropped or revealed, and look-alikes
/// made ASCII.
pub fn normalize(text: &str) -> Cow<'_, str> {
    let text = unescape(text);
    if text.is_ascii() {
        return text;
    }
    let mut plain = String::with_capacity(text.len());
    let mut in_tags = false;
    for c in text.nfkd() {
        let tag = char::from_u32(u32::from(c).wrapping_sub(TAG_CHARACTERS))
            .filter(|c| (' '..='~').contains(c));
        // Hidden text is a sentence of its own, even where it touches a visible word.
        if in_tags != tag.is_some() {
            in_tags = tag.is_some();
            plain.push(' ');
        }
        match tag {
            Some(revealed) => plain.push(revealed),
            None if c.is_ascii() => plain.push(c),
            None if is_invisible(c) || is_combining_mark(c) => {}
            None => plain.push(look_alike(c)),
        }
    }
    plain.into()
}

fn look_alike(c: char) -> char {
    let mut utf8 = [0; 4];
    match unicode_security::skeleton(c.encode_utf8(&mut utf8)).next() {
        // Unicode's table of confusable characters maps every capital I to a lowercase L.
        Some('l') if c.is_uppercase() => 'I',
        Some(ascii) if ascii.is_ascii() => ascii,
        _ => c,
    }
}

fn unescape(text: &str) -> Cow<'_, str> {
    const STARTS: [char; 3] = ['\\', '%', '&'];
    if !text.contains(STARTS) {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(STARTS) {
        plain += &rest[..start];
        rest = &rest[start..];
        let (c, after) =
            decode_escape(rest).unwrap_or((char::from(rest.as_bytes()[0]), &rest[1..]));
        plain.push(c);
        rest = after;
    }
    (plain + rest).into()
}

/// Returns the character that the escape at the start of `text` stands for, and the text after it.
fn decode_escape(text: &str) -> Option<(char, &str)> {
    const NAMED: [(&str, char); 8] = [
        ("\\n", '\n'),
        ("\\r", ' '),
        ("\\t", ' '),
        ("&nbsp;", ' '),
        ("&lt;", '<'),
        ("&gt;", '>'),
        ("&quot;", '"'),
        ("&apos;", '\''),
    ];
    // The prefix, radix, maximum number of digits and suffix of each numeric escape.
    const NUMBERED: [(&str, u32, usize, &str); 7] = [
        ("\\u{", 16, 6, "}"),
        ("\\u", 16, 4, ""),
        ("\\U", 16, 8, ""),
        ("\\x", 16, 2, ""),
        ("%", 16, 2, ""),
        ("&#x", 16, 8, ";"),
        ("&#", 10, 8, ";"),
    ];
    let named = NAMED.iter().find_map(|&(name, c)| Some((c, text.strip_prefix(name)?)));
    named.or_else(|| {
        NUMBERED.iter().find_map(|&(opening, radix, max, closing)| {
            let rest = text.strip_prefix(opening)?;
            let (digits, rest) =
                rest.split_at(rest.chars().take(max).take_while(|c| c.is_digit(radix)).count());
            let c = char::from_u32(u32::from_str_radix(digits, radix).ok()?)?;
            (digits.len() == max || !closing.is_empty()).then_some((c, rest.strip_prefix(closing)?))
        })
    })
}
