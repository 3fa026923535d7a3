//! Numbers and suggestions as a person would write them.

use std::time::Duration;

/// "1 call", "2 calls".
pub fn count(n: usize, noun: &str) -> String {
    format!("{} {noun}{}", thousands(n as u64), if n == 1 { "" } else { "s" })
}

pub fn thousands(n: u64) -> String {
    match n {
        0..1000 => n.to_string(),
        _ => format!("{},{:03}", thousands(n / 1000), n % 1000),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1000 => format!("{bytes} B"),
        1000..999_950 => format!("{:.1} kB", bytes as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

pub fn seconds(duration: Duration) -> String {
    match duration.as_secs() {
        whole @ 0..10 if duration.subsec_millis() == 0 => format!("{whole}s"),
        0..10 => format!("{:.1}s", duration.as_secs_f64()),
        whole @ 10..60 => format!("{whole}s"),
        whole if whole % 60 == 0 => format!("{}m", whole / 60),
        whole => format!("{}m {}s", whole / 60, whole % 60),
    }
}

/// Offers the known word that is nearest to `word`, or all of them when none is near.
pub fn did_you_mean(word: &str, known: &[&str]) -> String {
    let word = super::clip(word, 80).to_lowercase();
    let scored =
        known.iter().map(|known| (strsim::jaro_winkler(&word, &known.to_lowercase()), known));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score > 0.8 => format!("did you mean `{nearest}`?"),
        None => "there are none".into(),
        _ => format!("use one of: {}", super::clip(&known.join(", "), 400)),
    }
}

/// The known word that one slip of the fingers would make `word` of. Short words are too much alike for that.
pub fn slip_of<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    known.iter().copied().find(|known| {
        known.len() > 3
            && word.len() <= known.len() + 1
            && strsim::damerau_levenshtein(word, known) == 1
    })
}

/// [`did_you_mean`], with advice of its own for when nothing is known.
pub fn did_you_mean_or(word: &str, known: &[&str], otherwise: &str) -> String {
    if known.is_empty() { otherwise.into() } else { did_you_mean(word, known) }
}

/// A program and its arguments, quoted where one would not read as one word.
pub fn command_line<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let is_bare = |word: &str| {
        !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || "'\"".contains(c))
    };
    let shown = |word: &str| {
        if is_bare(word) { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.map(shown).collect::<Vec<String>>().join(" ")
}

/// Words, of which one in double quotes may hold spaces. Prose has apostrophes, so those quote nothing.
pub fn quoted_words(text: &str) -> Vec<String> {
    let mut is_quoted = false;
    let parts = text.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    });
    parts.filter(|word| !word.is_empty()).map(|word| word.replace('"', "")).collect()
}

/// "a, b, c and 12 more".
pub fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 8;
    match items.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), thousands(rest.len() as u64))
        }
        _ => items.join(", "),
    }
}

pub fn is_yes(typed: &str) -> bool {
    matches!(&*typed.trim().to_lowercase(), "y" | "yes")
}
