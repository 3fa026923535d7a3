//! Tells which key a character or a control sequence stands for.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// For the terminals that report only a letter: the letters of other layouts, under the Latin ones
/// that share their keys.
const LATIN_LAYOUT: &str = "qwertyuiop[]asdfghjkl;'zxcvbnm,.";
const OTHER_LAYOUTS: [&str; 4] = [
    "йцукенгшщзхъфывапролджэячсмитьбю",
    // Where Ukrainian and Belarusian differ from Russian.
    "        ў  ї і        є",
    " ςερτυθιοπ  ασδφγηξκλ  ζχψωβνμ",
    "  קראטוןםפ  שדגכעיחלךף זסבהנמצתץ",
];

/// The bits of a sequence's modifier parameter, once 1 is taken from it.
const MODIFIER_BITS: [(u16, KeyModifiers); 6] = [
    (1, KeyModifiers::SHIFT),
    (2, KeyModifiers::ALT),
    (4, KeyModifiers::CONTROL),
    (8, KeyModifiers::SUPER),
    (16, KeyModifiers::HYPER),
    (32, KeyModifiers::META),
];
const KEY_RELEASE: u16 = 3;

/// Returns the key that a terminal sends as a single character.
pub fn key_of_character(character: char) -> KeyEvent {
    let control = |letter: u8| KeyEvent::new(KeyCode::Char(letter.into()), KeyModifiers::CONTROL);
    match character {
        '\r' => KeyCode::Enter.into(),
        '\t' => KeyCode::Tab.into(),
        '\x1b' => KeyCode::Esc.into(),
        '\x7f' => KeyCode::Backspace.into(),
        '\0' => control(b' '),
        '\x01'..='\x1a' => control(character as u8 + 0x60),
        '\x1c'..='\x1f' => control(character as u8 + 0x40),
        _ if character.is_uppercase() => {
            KeyEvent::new(KeyCode::Char(character), KeyModifiers::SHIFT)
        }
        _ => KeyCode::Char(character).into(),
    }
}

/// Returns `key` with `modifiers` held too. A shortcut's letter becomes the lower-case Latin one on
/// the same key, so that neither the layout nor Caps Lock matters.
pub fn with_modifiers(key: KeyEvent, modifiers: KeyModifiers) -> KeyEvent {
    let modifiers = key.modifiers | modifiers;
    let code = match key.code {
        KeyCode::Char(letter) if is_shortcut(modifiers) => KeyCode::Char(latin_letter(letter)),
        KeyCode::Char(letter) if modifiers == KeyModifiers::SHIFT => {
            KeyCode::Char(letter.to_uppercase().next().unwrap_or(letter))
        }
        KeyCode::Tab if modifiers.contains(KeyModifiers::SHIFT) => KeyCode::BackTab,
        code => code,
    };
    KeyEvent::new(code, modifiers)
}

fn is_shortcut(modifiers: KeyModifiers) -> bool {
    !(modifiers - KeyModifiers::SHIFT).is_empty()
}

fn latin_letter(letter: char) -> char {
    let letter = letter.to_lowercase().next().unwrap_or(letter);
    if letter.is_ascii() {
        return letter;
    }
    let mut pairs =
        OTHER_LAYOUTS.iter().flat_map(|layout| layout.chars().zip(LATIN_LAYOUT.chars()));
    pairs.find(|&(other, _)| other == letter).map_or(letter, |(_, latin)| latin)
}

/// Returns the key whose sequence ends in `last`, after `ESC [` or `ESC O`. Each of the
/// `parameters` is a list of the numbers between its colons.
pub fn key_of_sequence(parameters: &[&[u16]], last: char) -> Option<KeyEvent> {
    let number = |parameter: usize, part: usize| {
        parameters.get(parameter).and_then(|parts| parts.get(part)).copied().unwrap_or(0)
    };
    if number(1, 1) == KEY_RELEASE {
        return None;
    }
    let bits = number(1, 0).saturating_sub(1);
    let held = MODIFIER_BITS.into_iter().filter(|(bit, _)| bits & bit != 0);
    let mut modifiers: KeyModifiers = held.map(|(_, modifier)| modifier).collect();
    let code = match (last, number(0, 0)) {
        // The kitty protocol adds the character with Shift, and the one in the standard layout.
        ('u', code) => {
            let (shifted, standard) = (number(0, 1), number(0, 2));
            if code > 0x7f && standard != 0 && is_shortcut(modifiers) {
                key_of_code_point(standard)?
            } else if let Some(KeyCode::Char(symbol)) = key_of_code_point(shifted)
                && !symbol.is_alphabetic()
            {
                modifiers -= KeyModifiers::SHIFT;
                KeyCode::Char(symbol)
            } else {
                key_of_code_point(code)?
            }
        }
        // This is xterm's form of the same.
        ('~', 27) => key_of_code_point(number(2, 0))?,
        ('A', _) => KeyCode::Up,
        ('B', _) => KeyCode::Down,
        ('C', _) => KeyCode::Right,
        ('D', _) => KeyCode::Left,
        ('H', _) | ('~', 1 | 7) => KeyCode::Home,
        ('F', _) | ('~', 4 | 8) => KeyCode::End,
        ('Z', _) => {
            return Some(with_modifiers(KeyCode::Tab.into(), modifiers | KeyModifiers::SHIFT));
        }
        ('P'..='S', 0 | 1) => KeyCode::F(last as u8 - b'P' + 1),
        ('~', 2) => KeyCode::Insert,
        ('~', 3) => KeyCode::Delete,
        ('~', 5) => KeyCode::PageUp,
        ('~', 6) => KeyCode::PageDown,
        ('~', code @ 11..=15) => KeyCode::F(code as u8 - 10),
        ('~', code @ 17..=21) => KeyCode::F(code as u8 - 11),
        ('~', code @ 23..=24) => KeyCode::F(code as u8 - 12),
        _ => return None,
    };
    Some(with_modifiers(code.into(), modifiers))
}

fn key_of_code_point(code: u16) -> Option<KeyCode> {
    use KeyCode::{Delete, Down, End, Home, Insert, Left, PageDown, PageUp, Right, Up};
    // The kitty protocol gives keys without a character a code from Unicode's private use area.
    const KEYPAD_CHARACTERS: &[u8] = b"0123456789./*-+\r=,";
    const KEYPAD_MOVES: [KeyCode; 10] =
        [Left, Right, Up, Down, PageUp, PageDown, Home, End, Insert, Delete];
    let character = match code {
        57399..=57416 => KEYPAD_CHARACTERS[usize::from(code - 57399)].into(),
        57417..=57426 => return Some(KEYPAD_MOVES[usize::from(code - 57417)]),
        0 | 57344.. => return None,
        8 => return Some(KeyCode::Backspace),
        _ => char::from_u32(code.into())?,
    };
    Some(key_of_character(character).code)
}
