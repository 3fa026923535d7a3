//! Formats numbers, lists and suggestions as a person would write them.

use std::time::Duration;

/// Formats a number with its noun, as in "1 call" or "2 calls".
pub fn count(n: usize, noun: &str) -> String {
    format!("{} {noun}{}", thousands(n as u64), if n == 1 { "" } else { "s" })
}

/// Formats a number with commas, as in "12,345".
pub fn thousands(n: u64) -> String {
    match n {
        0..1000 => n.to_string(),
        _ => format!("{},{:03}", thousands(n / 1000), n % 1000),
    }
}

/// Formats a size in decimal units, as in "1.5 MB".
pub fn size(bytes: u64) -> String {
    match bytes {
        0..1000 => format!("{bytes} B"),
        1000..999_950 => format!("{:.1} kB", bytes as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

/// Formats a duration, as in "0.5s" or "2m 10s".
pub fn seconds(duration: Duration) -> String {
    match duration.as_secs() {
        whole @ 0..10 if duration.subsec_millis() == 0 => format!("{whole}s"),
        0..10 => format!("{:.1}s", duration.as_secs_f64()),
        whole @ 10..60 => format!("{whole}s"),
        whole @ 7200.. => format!("{}h {}m", whole / 3600, whole / 60 % 60),
        whole if whole % 60 == 0 => format!("{}m", whole / 60),
        whole => format!("{}m {}s", whole / 60, whole % 60),
    }
}

/// Returns advice that suggests the known word nearest to `word`, or lists them all if none is
/// near.
pub fn did_you_mean(word: &str, known: &[&str]) -> String {
    let word = super::clip(word, 80).to_lowercase();
    let scored =
        known.iter().map(|known| (strsim::jaro_winkler(&word, &known.to_lowercase()), known));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score > 0.8 => format!("did you mean `{nearest}`?"),
        None => "none exists yet".into(),
        _ => format!("use one of: {}", super::clip(&known.join(", "), 400)),
    }
}

/// Returns the known word that is one typo away from `word`. Short words are ignored, since they
/// are too much alike.
pub fn typo_of<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let mut candidates =
        known.iter().filter(|known| known.len() > 3 && word.len() <= known.len() + 1);
    candidates.find(|known| strsim::damerau_levenshtein(word, known) == 1).copied()
}

/// Like [`did_you_mean`], but returns `otherwise` if there are no known words.
pub fn did_you_mean_or(word: &str, known: &[&str], otherwise: &str) -> String {
    if known.is_empty() { otherwise.into() } else { did_you_mean(word, known) }
}

/// Whether `word` has no character that the shell would treat specially.
pub fn is_plain_word(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@%+,".contains(c))
}

/// Quotes `word` for a shell, unless it needs no quotes.
pub fn shell_quoted(word: &str) -> String {
    if is_plain_word(word) { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Whether all of `text` matches `pattern`, in which `*` stands for any text.
pub fn matches_wildcards(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    let after_all = |inner| {
        middle.split('*').try_fold(inner, |rest: &str, part| Some(rest.split_once(part)?.1))
    };
    inner.and_then(after_all).is_some()
}

/// Formats a program and its arguments, quoting any that would not read as one word.
pub fn command_line<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let is_bare = |word: &str| {
        !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || "'\"".contains(c))
    };
    let shown = |word: &str| if is_bare(word) { word.into() } else { shell_quoted(word) };
    words.map(shown).collect::<Vec<String>>().join(" ")
}

/// Splits `text` into words, keeping spaces inside double quotes. Single quotes are not special,
/// since prose has apostrophes.
pub fn split_quoted_words(text: &str) -> Vec<String> {
    let mut is_quoted = false;
    let parts = text.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    });
    parts.filter(|word| !word.is_empty()).map(|word| word.replace('"', "")).collect()
}

/// Lists the first few items, as in "a, b, c and 12 more".
pub fn short_list(items: &[String]) -> String {
    const SHOWN: usize = 8;
    if items.len() <= SHOWN {
        return items.join(", ");
    }
    format!("{} and {} more", items[..SHOWN].join(", "), thousands((items.len() - SHOWN) as u64))
}

/// Whether the user typed "y" or "yes", in any letter case.
pub fn is_yes(typed: &str) -> bool {
    matches!(&*typed.trim().to_lowercase(), "y" | "yes")
}
