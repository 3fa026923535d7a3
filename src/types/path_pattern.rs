//! The paths that a rule is about: one file or folder, or a glob.

use std::{
    collections::BTreeSet,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use globset::{GlobBuilder, GlobMatcher};

use crate::text;

/// A path, or a glob in which `*` stands for any part of a name and `**` for any folders.
///
/// It matches what it names and everything inside that. No other character is special, since names
/// such as `[id].tsx` are common.
#[derive(Debug, Clone)]
pub struct PathPattern {
    /// The part before the first name with a wildcard.
    base: PathBuf,
    glob: Option<Arc<Glob>>,
}

/// The part of a pattern from its first name with a wildcard.
#[derive(Debug)]
struct Glob {
    text: String,
    /// The longest part without a wildcard or a slash, which every match contains.
    longest_word: String,
    /// It is compiled at its first use, and is `None` if that fails.
    matcher: OnceLock<Option<GlobMatcher>>,
}

impl PathPattern {
    /// Returns the pattern for exactly `path`, even if its name contains a `*`.
    pub fn literal(path: impl Into<PathBuf>) -> Self {
        Self { base: path.into(), glob: None }
    }

    /// Reads a pattern as a rule writes it.
    pub fn parse(text: &str) -> Self {
        let Some(wildcard) = text.find('*') else { return Self::literal(text) };
        let (base, glob) = text.split_at(text[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        // These would add nothing, except that the folder itself could then be moved away.
        let glob = glob.trim_end_matches('/').trim_end_matches("/**");
        let base = PathBuf::from_iter(Path::new(base).components());
        if glob == "**" {
            return Self::literal(if base.as_os_str().is_empty() { ".".into() } else { base });
        }
        let longest_word = glob.split(['*', '/']).max_by_key(|word| word.len()).unwrap_or_default();
        let glob =
            Glob { text: glob.into(), longest_word: longest_word.into(), matcher: OnceLock::new() };
        Self { base, glob: Some(glob.into()) }
    }

    /// Returns the folder that holds every match, or the path itself if there is no wildcard.
    pub fn base(&self) -> &Path {
        &self.base
    }

    /// Returns the same pattern under another folder.
    pub fn with_base(&self, base: PathBuf) -> Self {
        Self { base, glob: self.glob.clone() }
    }

    /// Returns the patterns that match in the folder `to` just what this one matches in `from`.
    pub fn moved(&self, from: &Path, to: &Path) -> Vec<Self> {
        let under_target =
            |pattern: &Self, inner: &Path| pattern.with_base(to.join(inner).components().collect());
        if let Ok(inner) = self.base.strip_prefix(from) {
            return vec![under_target(self, inner)];
        }
        let Ok(between) = from.strip_prefix(&self.base) else { return Vec::new() };
        let parts = Vec::from_iter(self.glob.iter().flat_map(|glob| glob.text.split('/')));
        // How many of the glob's parts the names so far may have used up.
        let mut used = BTreeSet::from([0]);
        for name in between {
            let mut next = BTreeSet::new();
            while let Some(count) = used.pop_first() {
                match parts.get(count) {
                    None => _ = next.insert(count),
                    Some(&"**") => {
                        next.insert(count);
                        used.insert(count + 1);
                    }
                    Some(part) if text::matches_wildcards(part, &name.to_string_lossy()) => {
                        _ = next.insert(count + 1)
                    }
                    Some(_) => {}
                }
            }
            used = next;
        }
        let rests = used.into_iter().map(|count| Self::parse(&parts[count..].join("/")));
        rests.map(|rest| under_target(&rest, &rest.base)).collect()
    }

    /// Returns the path, if the pattern has no wildcard.
    pub fn as_literal(&self) -> Option<&Path> {
        self.glob.is_none().then_some(&self.base)
    }

    /// Returns the part after [`Self::base`], with every special character but `*` escaped.
    pub fn escaped_glob(&self) -> Option<String> {
        let mut escaped = String::new();
        for character in self.glob.as_ref()?.text.chars() {
            if "?[]{}\\".contains(character) {
                escaped.push('\\');
            }
            escaped.push(character);
        }
        Some(escaped)
    }

    /// Whether `path`, or a folder that contains it, is one that the pattern names.
    pub fn matches(&self, path: &Path) -> bool {
        // Each file that a command opens is compared with every rule, and few come close.
        if let (Some(glob), Some(text)) = (&self.glob, path.to_str())
            && !cfg!(target_os = "macos")
            && !text.contains(&glob.longest_word)
        {
            return false;
        }
        let Ok(inner) = path.strip_prefix(&self.base) else { return false };
        let Some(glob) = &self.glob else { return true };
        let compile = || {
            let escaped = self.escaped_glob()?;
            let glob = GlobBuilder::new(&format!("{escaped}{{,/**}}"))
                .literal_separator(true)
                .empty_alternates(true)
                .case_insensitive(cfg!(target_os = "macos"))
                .build();
            Some(glob.ok()?.compile_matcher())
        };
        !inner.as_os_str().is_empty()
            && glob.matcher.get_or_init(compile).as_ref().is_some_and(|all| all.is_match(inner))
    }
}

impl PartialEq for PathPattern {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|one| one.glob.as_ref().map(|glob| &glob.text));
        self.base == other.base && own == others
    }
}

impl Eq for PathPattern {}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.glob {
            Some(glob) => self.base.join(&glob.text).display().fmt(f),
            None => self.base.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_within_a_name_and_two_cross_folders() {
        for (pattern, path, expected) in [
            ("/w/*.pem", "/w/a.pem", true),
            ("/w/*.pem", "/w/.pem", true),
            ("/w/*.pem", "/w/keys/a.pem", false),
            ("/w/*", "/w", false),
            ("/w/**/*.pem", "/w/a.pem", true),
            ("/w/**/*.pem", "/w/a/b/c.pem", true),
            ("/w/**/*.pem", "/w2/a.pem", false),
            ("/w/**/secrets/**", "/w/a/secrets", true),
            ("/w/**/secrets", "/w/a/secrets/b/c", true),
            ("/w/**/secrets", "/w/a/secrets2", false),
            ("/w/a**b", "/w/axb", true),
            ("/w/*/[id]/{a,b}?", "/w/app/[id]/{a,b}?", true),
            ("/w/*/[id]", "/w/app/i", false),
            ("/w/*.pem", "/w/two\nlines.pem", true),
            ("/**/.env", "/home/a/.env", true),
        ] {
            assert_eq!(
                PathPattern::parse(pattern).matches(path.as_ref()),
                expected,
                "{pattern} {path}"
            );
        }
    }
}
