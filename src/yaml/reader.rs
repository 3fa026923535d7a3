//! Reading typed values from a YAML tree, while collecting every error with its key.

use std::{
    cell::RefCell, collections::HashSet, fmt::Display, path::Path, str::FromStr, time::Duration,
};

use super::Node;
use crate::{
    error::{Error, Result},
    text,
};

const MAX_ENTRIES: usize = 1000;
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// The errors and warnings that were found while reading one document.
///
/// Reading does not stop at an error, so that the user sees all of them at once. Start with
/// [`Self::root`], and end with [`Self::into_warnings`] or [`Self::into_problems`].
#[derive(Default)]
pub struct Diagnostics {
    errors: RefCell<Vec<String>>,
    warnings: RefCell<Vec<String>>,
    allows_foreign_keys: bool,
}

impl Diagnostics {
    /// Returns diagnostics for a file that other programs read too. An unknown key there is only a
    /// warning, unless it looks like a misspelling of a known one.
    pub fn for_shared_file() -> Self {
        Self { allows_foreign_keys: true, ..Self::default() }
    }

    /// Returns only the errors.
    pub fn into_errors(self) -> Vec<String> {
        self.errors.into_inner()
    }

    /// Returns the field for a whole document.
    pub fn root<'a>(&'a self, node: &'a Node) -> Field<'a> {
        Field { findings: self, path: String::new(), node }
    }

    /// Returns the errors and the warnings together, for text that the user can still correct.
    pub fn into_problems(self) -> Vec<String> {
        [self.errors.into_inner(), self.warnings.into_inner()].concat()
    }

    /// Returns the warnings about the file at `path`, or fails with all of its errors.
    pub fn into_warnings(self, path: &Path) -> Result<Vec<String>> {
        let path = path.display();
        let errors = self.errors.take();
        if !errors.is_empty() {
            let count = text::count(errors.len(), "error");
            return Err(Error::usage(format!("{path} has {count}:\n  {}", errors.join("\n  "))));
        }
        Ok(self.warnings.take().iter().map(|warning| format!("{path}: {warning}")).collect())
    }
}

/// One value in a document, with the path of keys that leads to it.
///
/// A method that reads the value records an error in the [`Diagnostics`] when it returns `None`.
#[derive(Clone)]
pub struct Field<'a> {
    findings: &'a Diagnostics,
    path: String,
    node: &'a Node,
}

impl<'a> Field<'a> {
    /// Records an error about this field, and returns `None`.
    pub fn fail<T>(&self, problem: impl Display) -> Option<T> {
        let place = if self.path.is_empty() { "the top level" } else { &self.path };
        self.findings.errors.borrow_mut().push(format!("{place}: {problem}"));
        None
    }

    /// Records an error about this field.
    pub fn reject(&self, problem: impl Display) {
        self.fail::<()>(problem);
    }

    /// Returns the value in `result`, or records its error.
    pub fn check<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_or_else(|problem| self.fail(problem), Some)
    }

    /// Records a warning about this field.
    pub fn warn(&self, problem: impl Display) {
        self.findings.warnings.borrow_mut().push(format!("{}: {problem}", self.path));
    }

    /// Whether the value is a map.
    pub fn is_map(&self) -> bool {
        matches!(self.node, Node::Map(_))
    }

    /// Whether the value is a list.
    pub fn is_list(&self) -> bool {
        matches!(self.node, Node::List(_))
    }

    /// Returns the text if the value is a scalar. Unlike [`Self::text`], it records no error.
    pub fn as_scalar(&self) -> Option<&'a str> {
        self.node.text()
    }

    /// Whether there is no value.
    pub fn is_null(&self) -> bool {
        *self.node == Node::Null
    }

    /// Reads a scalar, as it was typed.
    pub fn text(&self) -> Option<&'a str> {
        match self.node {
            Node::Scalar(text) => Some(text),
            Node::Null => self.fail("has no value; write one, or \"\" for empty text"),
            Node::List(_) | Node::Map(_) => {
                self.fail("takes one value; put text with brackets or `: ` in quotes")
            }
        }
    }

    /// Reads a scalar, and parses it.
    pub fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.check(self.text()?.parse())
    }

    /// Reads one of the words in `choices`, in any letter case, and returns its value.
    pub fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let word = self.text()?.trim();
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        found.map(|&(_, value)| value).or_else(|| {
            let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
            let advice = text::did_you_mean(word, &names);
            self.fail(format!("`{word}` is not known here; {advice}"))
        })
    }

    /// Reads a boolean.
    pub fn boolean(&self) -> Option<bool> {
        self.one_of(&[
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
        ])
    }

    /// Reads a number of seconds, or a duration with units such as `2m`.
    pub fn duration(&self) -> Option<Duration> {
        let text = self.text()?.trim();
        let duration = match text.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => {
                let span = text.to_lowercase().parse::<jiff::SignedDuration>();
                span.ok().and_then(|span| span.try_into().ok())
            }
        };
        let problem = format!("`{text}` is not a duration, such as 20 (seconds), 20s or 2m");
        self.check(duration.filter(|duration| *duration <= MAX_DURATION).ok_or(problem))
    }

    /// Reads a duration that is above zero.
    pub fn timeout(&self) -> Option<Duration> {
        let limit = self.duration()?;
        if limit.is_zero() { self.fail("must be above zero") } else { Some(limit) }
    }

    /// Reads a positive number of tokens.
    pub fn tokens(&self) -> Option<u64> {
        let text = self.text()?;
        let count = text.replace('_', "").parse().ok().filter(|&count| count > 0);
        self.check(count.ok_or(format!("`{text}` is not a number of tokens, such as 32768")))
    }

    /// Reads a whole number.
    pub fn count(&self) -> Option<usize> {
        self.check(self.text()?.trim().parse().or(Err("must be a whole number, such as 8")))
    }

    /// Reads a list, or a single value that stands for a list of one.
    pub fn one_or_more(&self) -> Vec<Field<'a>> {
        if self.as_scalar().is_some() { vec![self.clone()] } else { self.items() }
    }

    /// Reads a list.
    pub fn items(&self) -> Vec<Field<'a>> {
        let Node::List(items) = self.node else {
            self.reject("takes a list; write [first, second]");
            return Vec::new();
        };
        let item = |(index, node)| Field { path: format!("{}[{index}]", self.path), node, ..*self };
        items.iter().enumerate().map(item).collect()
    }

    /// Reads a map whose keys the user chooses.
    pub fn entries(&self) -> Vec<(&'a str, Field<'a>)> {
        let entries = match self.node {
            Node::Map(entries) => entries.as_slice(),
            Node::Null => &[],
            Node::Scalar(_) | Node::List(_) => {
                self.reject("takes `key: value` pairs, with a space after each colon");
                &[]
            }
        };
        if entries.len() > MAX_ENTRIES {
            self.reject(format!("has over {MAX_ENTRIES} entries"));
            return Vec::new();
        }
        let mut seen = HashSet::new();
        let mut fields = Vec::new();
        for (key, node) in entries {
            let path =
                if self.path.is_empty() { key.clone() } else { format!("{}.{key}", self.path) };
            let field = Field { path, node, ..*self };
            if seen.insert(key) {
                fields.push((key.as_str(), field));
            } else {
                field.reject("is given twice; remove or rename one");
            }
        }
        fields
    }

    /// Returns the value as JSON, in which every scalar is a string.
    pub fn to_json(&self) -> serde_json::Value {
        self.node.to_json()
    }

    /// Rejects every key that has no value, for a file in which that would turn off a limit.
    pub fn reject_empty_values(&self) {
        match self.node {
            Node::Null => self.reject("is empty; give it a value, or {} for none"),
            Node::Map(_) => {
                for (_, field) in &self.entries() {
                    field.reject_empty_values();
                }
            }
            Node::Scalar(_) | Node::List(_) => {}
        }
    }

    /// Reads a map whose keys weir defines.
    pub fn table(&self) -> Table<'a> {
        Table { unread: self.entries(), known: Vec::new() }
    }
}

/// A map whose keys weir defines.
///
/// Each key is removed as it is read, so that [`Self::finish`] can reject the unknown ones.
#[derive(Default)]
pub struct Table<'a> {
    unread: Vec<(&'a str, Field<'a>)>,
    /// The keys that were asked for, to suggest in place of an unknown one.
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    /// Returns the table in `field`, or an empty one if the field is absent.
    pub fn of(field: Option<Field<'a>>) -> Self {
        field.map(|field| field.table()).unwrap_or_default()
    }

    /// Whether `key` is present and not yet taken, even with no value.
    pub fn has(&self, key: &str) -> bool {
        self.unread.iter().any(|(name, _)| *name == key)
    }

    /// Has these keys suggested in place of an unknown one, even if they are never taken.
    pub fn expect(&mut self, keys: &[&'static str]) {
        self.known.extend(keys);
    }

    /// Removes `key`, and returns its field. A key with no value counts as absent.
    pub fn take(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.known.push(key);
        let index = self.unread.iter().position(|(name, _)| *name == key)?;
        Some(self.unread.remove(index).1).filter(|field| *field.node != Node::Null)
    }

    /// Takes `key`, and reads it with `getter`.
    pub fn read<T>(
        &mut self,
        key: &'static str,
        getter: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> Option<T> {
        getter(&self.take(key)?)
    }

    /// Takes the list under `key`, and reads each item with `getter`.
    pub fn read_each<T>(
        &mut self,
        key: &'static str,
        getter: impl FnMut(&Field<'a>) -> Option<T>,
    ) -> Vec<T> {
        let items = self.take(key).map(|field| field.items()).unwrap_or_default();
        items.iter().filter_map(getter).collect()
    }

    /// Takes the list under `key`, and parses each item.
    pub fn list<T: FromStr<Err: Display>>(&mut self, key: &'static str) -> Vec<T> {
        self.read_each(key, Field::parse)
    }

    /// Like [`Self::list`], but returns `None` if the key is absent. A key with no value gives an
    /// empty list.
    pub fn optional_list<T: FromStr<Err: Display>>(&mut self, key: &'static str) -> Option<Vec<T>> {
        let is_present = self.has(key);
        let list = self.list(key);
        is_present.then_some(list)
    }

    /// Rejects every key that was not taken.
    pub fn finish(self) {
        for (key, field) in self.unread {
            if !field.findings.allows_foreign_keys || text::typo_of(key, &self.known).is_some() {
                field.reject(format!("unknown key; {}", text::did_you_mean(key, &self.known)));
            } else if field.node.text().is_some()
                || !field.node.items().is_empty()
                || field.is_map()
            {
                field.warn("ignored, since it is another program's setting");
            }
        }
    }
}
