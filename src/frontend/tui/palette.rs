//! Chooses the real colour for each role, so that text can be read on the terminal's background.

use std::{collections::HashMap, env, sync::Mutex};

use ratatui::style::{Color, Style};

use crate::sync::Locked;

/// The contrast that the Web Content Accessibility Guidelines ask of text.
const MIN_CONTRAST: f64 = 4.5;
/// The levels of red, green and blue in the cube of a terminal's 256 colours.
const CUBE_LEVELS: [u8; 6] = [0, 95, 135, 175, 215, 255];

type Rgb = [u8; 3];

static BACKGROUND: Mutex<Option<Rgb>> = Mutex::new(None);

/// Takes the terminal's answer to the question which background it has.
pub fn set_background(colour: Rgb) {
    *BACKGROUND.locked() = Some(colour);
}

/// Whether the user has left colours on.
pub fn wants_colour() -> bool {
    env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
}

/// The role of a colour of text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ink {
    Faint,
    Border,
    Good,
    Warn,
    Bad,
    Accent,
    Keyword,
}

/// The role of a colour behind text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tint {
    Surface,
    Selection,
    AddedRow,
    AddedWord,
    RemovedRow,
    RemovedWord,
}

impl Ink {
    const ALL: [Self; 7] =
        [Self::Faint, Self::Border, Self::Good, Self::Warn, Self::Bad, Self::Accent, Self::Keyword];

    /// Returns a style that carries this role in the place of a colour.
    pub const fn style(self) -> Style {
        Style::new().fg(Color::Indexed(self as u8))
    }

    /// Returns its colour on a dark and on a light background, and the number of a middle tone that
    /// stands out on both. A theme's own yellow or blue often does not.
    fn colours(self) -> (Rgb, Rgb, Option<u8>) {
        match self {
            Self::Faint => ([148, 154, 163], [98, 106, 116], None),
            Self::Border => ([88, 94, 104], [176, 183, 191], None),
            Self::Good => ([126, 211, 141], [20, 117, 50], Some(28)),
            Self::Warn => ([240, 180, 100], [158, 82, 0], Some(166)),
            Self::Bad => ([250, 128, 124], [196, 32, 44], Some(167)),
            Self::Accent => ([106, 184, 255], [8, 98, 200], Some(32)),
            Self::Keyword => ([204, 160, 255], [124, 66, 206], Some(134)),
        }
    }
}

impl Tint {
    const ALL: [Self; 6] = [
        Self::Surface,
        Self::Selection,
        Self::AddedRow,
        Self::AddedWord,
        Self::RemovedRow,
        Self::RemovedWord,
    ];

    /// Returns a value that carries this role in the place of a colour.
    pub const fn colour(self) -> Color {
        Color::Indexed(self as u8)
    }

    /// Returns this tint over `background`. Among 256 colours the nearest to a pale tint is a grey,
    /// so those are chosen by hand.
    fn over(self, background: Rgb, has_true_colour: bool) -> Rgb {
        let (hue, strength, on_dark, on_light) = match self {
            Self::Surface => {
                let strength = if is_dark(background) { 0.20 } else { 0.12 };
                return mix(background, [128, 134, 144], strength);
            }
            Self::Selection => ([60, 140, 255], 0.26, [0, 0, 135], [175, 215, 255]),
            Self::AddedRow => ([40, 180, 80], 0.16, [0, 95, 0], [215, 255, 215]),
            Self::AddedWord => ([40, 180, 80], 0.40, [0, 135, 0], [135, 255, 135]),
            Self::RemovedRow => ([245, 70, 70], 0.16, [95, 0, 0], [255, 215, 215]),
            Self::RemovedWord => ([245, 70, 70], 0.40, [135, 0, 0], [255, 175, 175]),
        };
        if has_true_colour {
            mix(background, hue, strength)
        } else if is_dark(background) {
            on_dark
        } else {
            on_light
        }
    }
}

/// What is known of the terminal's colours.
pub struct Palette {
    has_colour: bool,
    has_true_colour: bool,
    background: Option<Rgb>,
    resolved: HashMap<Style, Style>,
}

impl Palette {
    /// Reads from the environment which colours the terminal has and the user wants.
    pub fn from_environment() -> Self {
        Self {
            has_colour: wants_colour(),
            has_true_colour: env::var("COLORTERM")
                .is_ok_and(|kind| ["truecolor", "24bit"].contains(&&*kind)),
            background: None,
            resolved: HashMap::new(),
        }
    }

    /// Takes on the terminal's background, and returns whether that has changed any colour.
    pub fn update(&mut self) -> bool {
        let latest = *BACKGROUND.locked();
        let has_changed = std::mem::replace(&mut self.background, latest) != latest;
        if has_changed {
            self.resolved.clear();
        }
        has_changed
    }

    /// Returns `style` with real colours in the place of its roles.
    pub fn resolve(&mut self, style: Style) -> Style {
        if let Some(known) = self.resolved.get(&style) {
            return *known;
        }
        let resolved = self.choose_colours(style);
        self.resolved.insert(style, resolved);
        resolved
    }

    fn choose_colours(&self, style: Style) -> Style {
        let ink = Ink::ALL.into_iter().find(|ink| ink.style().fg == style.fg);
        let tint = Tint::ALL.into_iter().find(|tint| Some(tint.colour()) == style.bg);
        let tint = tint.filter(|tint| {
            self.has_colour && (self.background.is_some() || *tint != Tint::Surface)
        });
        let bare = Style { fg: None, bg: None, ..style };
        if !self.has_colour || self.background.is_none() && tint.is_none() {
            return match ink.map(|ink| ink.colours().2) {
                Some(None) => bare.dim(),
                Some(Some(number)) if self.has_colour => bare.fg(Color::Indexed(number)),
                _ => bare,
            };
        }
        // A tinted row sets both of its colours, so it can be read even on an unknown background.
        let background = self.background.unwrap_or([24, 24, 24]);
        let tinted = tint.map(|tint| self.nearest(tint.over(background, self.has_true_colour)));
        let behind = tinted.map_or(background, |(_, shown)| shown);
        let (on_dark, on_light) = match ink {
            Some(ink) => (ink.colours().0, ink.colours().1),
            None if tint.is_some() => ([226, 229, 233], [31, 35, 40]),
            None => return bare,
        };
        let (wanted, extreme) =
            if is_dark(behind) { (on_dark, [255; 3]) } else { (on_light, [0; 3]) };
        let mut steps =
            (0..=20).map(|step| self.nearest(mix(wanted, extreme, f64::from(step) / 20.0)));
        let readable = steps.find(|(_, shown)| {
            ink == Some(Ink::Border) || contrast(*shown, behind) >= MIN_CONTRAST
        });
        Style {
            fg: readable.map(|(colour, _)| colour),
            bg: tinted.map(|(colour, _)| colour),
            ..bare
        }
    }

    /// Returns the nearest colour that the terminal has, and what that looks like.
    fn nearest(&self, wanted: Rgb) -> (Color, Rgb) {
        if self.has_true_colour {
            return (Color::Rgb(wanted[0], wanted[1], wanted[2]), wanted);
        }
        let distance = |number: &u8| -> u32 {
            let pairs = numbered_colour(*number).into_iter().zip(wanted);
            pairs.map(|(own, other)| u32::from(own.abs_diff(other)).pow(2)).sum()
        };
        // The first sixteen differ from theme to theme.
        let number = (16..=255).min_by_key(distance).unwrap_or(16);
        (Color::Indexed(number), numbered_colour(number))
    }
}

fn numbered_colour(number: u8) -> Rgb {
    match number.checked_sub(232) {
        Some(grey) => [8 + grey * 10; 3],
        None => [36, 6, 1].map(|step| CUBE_LEVELS[usize::from((number - 16) / step % 6)]),
    }
}

fn mix(base: Rgb, other: Rgb, share: f64) -> Rgb {
    [0, 1, 2].map(|part| {
        (f64::from(base[part]) * (1.0 - share) + f64::from(other[part]) * share).round() as u8
    })
}

/// Whether white stands out more on this colour than black does.
fn is_dark(colour: Rgb) -> bool {
    contrast(colour, [255; 3]) > contrast(colour, [0; 3])
}

fn contrast(one: Rgb, other: Rgb) -> f64 {
    let luminance = |colour: Rgb| {
        let linear = |part: f64| {
            if part <= 0.04045 { part / 12.92 } else { ((part + 0.055) / 1.055).powf(2.4) }
        };
        let [red, green, blue] = colour.map(|part| linear(f64::from(part) / 255.0));
        0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05
    };
    let (one, other) = (luminance(one), luminance(other));
    one.max(other) / one.min(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_contrast_of_known_pairs_is_as_published() {
        assert_eq!(
            [[0; 3], [118; 3]].map(|grey| (contrast(grey, [255; 3]) * 100.0).round()),
            [2100.0, 454.0]
        );
    }

    #[test]
    fn all_text_can_be_read_on_every_tint_of_any_background() {
        let shown = |colour| match colour {
            Color::Rgb(red, green, blue) => [red, green, blue],
            Color::Indexed(number) => numbered_colour(number),
            _ => unreachable!(),
        };
        let backgrounds =
            [[0; 3], [26; 3], [0, 43, 54], [48, 10, 36], [118; 3], [253, 246, 227], [255; 3]];
        for (background, has_true_colour) in
            backgrounds.into_iter().flat_map(|one| [(one, true), (one, false)])
        {
            let palette = Palette {
                has_colour: true,
                has_true_colour,
                background: Some(background),
                resolved: HashMap::new(),
            };
            for ink in Ink::ALL.into_iter().filter(|ink| *ink != Ink::Border) {
                for tint in Tint::ALL.map(|tint| Some(tint.colour())).into_iter().chain([None]) {
                    let style = palette.choose_colours(Style { bg: tint, ..ink.style() });
                    let ratio =
                        contrast(shown(style.fg.unwrap()), style.bg.map_or(background, shown));
                    assert!(ratio >= 4.5, "{ink:?} on {tint:?} over {background:?}: {ratio}");
                }
            }
        }
    }
}
