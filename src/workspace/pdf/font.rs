//! What a PDF's font says about the characters in a string, and how wide they are.

use std::collections::HashMap;

use lopdf::{Dictionary, Document, Encoding, Object, dictionary};

/// A font, as far as it is needed to read text.
pub struct Font<'a> {
    /// Absent if the font does not say which characters its codes stand for.
    encoding: Option<Encoding<'a>>,
    /// The codes that the font's own program defines, for a font that has no other encoding.
    built_in: HashMap<u8, String>,
    bytes_per_code: usize,
    /// The width of each code, as a fraction of the font's size.
    widths: HashMap<u16, f32>,
    default_width: f32,
}

impl<'a> Font<'a> {
    /// Reads a font's dictionary. What is missing or malformed gets a default.
    pub fn new(font: &'a Dictionary, document: &'a Document) -> Self {
        let number = |dictionary: &Dictionary, key: &[u8]| {
            dictionary.get_deref(key, document).and_then(Object::as_float).ok()
        };
        let encoding = font.get_font_encoding(document).ok();
        let descendants = array(font.get(b"DescendantFonts").ok(), document);
        if let Some(descendant) = descendants.first().and_then(|font| font.as_dict().ok()) {
            return Self {
                // A one-byte encoding is the parser's guess, which cannot be right for these codes.
                encoding: encoding.filter(|known| !matches!(known, Encoding::OneByteEncoding(_))),
                built_in: HashMap::new(),
                bytes_per_code: 2,
                widths: two_byte_widths(&array(descendant.get(b"W").ok(), document), document),
                default_width: number(descendant, b"DW").unwrap_or(1000.0) / 1000.0,
            };
        }
        let matrix = array(font.get(b"FontMatrix").ok(), document);
        let unit = matrix.first().and_then(|scale| scale.as_float().ok()).unwrap_or(0.001);
        let first = number(font, b"FirstChar").unwrap_or(0.0) as u16;
        let widths = array(font.get(b"Widths").ok(), document).into_iter();
        let widths = widths.map(|width| width.as_float().unwrap_or(0.0) * unit);
        let widths = (first..=u16::MAX).zip(widths).collect();
        let built_in = built_in_encoding(font, document).unwrap_or_default();
        // Without widths, every move along the line counts as a space.
        Self { encoding, built_in, bytes_per_code: 1, widths, default_width: 0.0 }
    }

    /// Returns the text of a string, with U+FFFD where the font does not say what that is.
    pub fn decode(&self, string: &[u8]) -> String {
        let decode = |codes: &[u8]| {
            let text = self.encoding.as_ref().and_then(|known| known.bytes_to_string(codes).ok());
            text.filter(|text| !text.is_empty()).unwrap_or(char::REPLACEMENT_CHARACTER.into())
        };
        if self.bytes_per_code > 1 && !string.is_empty() {
            return decode(string);
        }
        let character = |code| self.built_in.get(code).cloned().unwrap_or_else(|| decode(&[*code]));
        string.iter().map(character).collect()
    }

    /// Returns the width of each character in a string, as a fraction of the font's size.
    pub fn widths(&self, string: &[u8]) -> impl Iterator<Item = f32> {
        string.chunks(self.bytes_per_code).map(|bytes| {
            let code = bytes.iter().fold(0, |code, &byte| code << 8 | u16::from(byte));
            self.widths.get(&code).copied().unwrap_or(self.default_width)
        })
    }
}

/// Reads the lines such as `dup 12 /fi put` in an embedded Type 1 font. TeX's fonts define their
/// ligatures and symbols only there.
fn built_in_encoding(font: &Dictionary, document: &Document) -> Option<HashMap<u8, String>> {
    if font.has(b"Encoding") || font.has(b"ToUnicode") {
        return None;
    }
    let descriptor = font.get_deref(b"FontDescriptor", document).ok()?.as_dict().ok()?;
    let program = descriptor.get_deref(b"FontFile", document).ok()?.as_stream().ok()?;
    let program = String::from_utf8_lossy(&program.get_plain_content().ok()?).into_owned();
    let definition = |line: &str| {
        let (code, name) = line.strip_prefix("dup ")?.strip_suffix(" put")?.split_once('/')?;
        let code: u8 = code.trim().parse().ok()?;
        // The parser knows the names of characters, but looks them up only for a font.
        let encoding = dictionary! {"Differences" => vec![code.into(), name.into()]};
        let font = dictionary! {"Type" => "Font", "Encoding" => encoding};
        let encoding = font.get_font_encoding(document).ok()?;
        let is_known = matches!(encoding, Encoding::Differences(_));
        Some((code, encoding.bytes_to_string(&[code]).ok().filter(|_| is_known)?))
    };
    Some(program.split(['\n', '\r']).filter_map(definition).collect())
}

/// Reads a list whose entries are either `FIRST [WIDTH…]` or `FIRST LAST WIDTH`.
fn two_byte_widths(mut entries: &[&Object], document: &Document) -> HashMap<u16, f32> {
    let code = |object: &Object| object.as_float().unwrap_or(0.0) as u16;
    let width = |object: &Object| object.as_float().unwrap_or(0.0) / 1000.0;
    let mut widths = HashMap::new();
    loop {
        entries = match entries {
            [first, list @ Object::Array(_), rest @ ..] => {
                let listed = array(Some(list), document).into_iter().map(width);
                widths.extend((code(first)..=u16::MAX).zip(listed));
                rest
            }
            [first, last, same, rest @ ..] => {
                widths.extend((code(first)..=code(last)).map(|code| (code, width(same))));
                rest
            }
            _ => return widths,
        };
    }
}

/// Returns the items of an array, following references. Anything else has no items.
pub fn array<'a>(object: Option<&'a Object>, document: &'a Document) -> Vec<&'a Object> {
    let follow = |object| document.dereference(object).map_or(object, |(_, target)| target);
    let items = object.and_then(|object| follow(object).as_array().ok());
    items.into_iter().flatten().map(follow).collect()
}
