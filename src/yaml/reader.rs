//! Reading typed values out of the tree while collecting every mistake, each with its key.

use std::{
    cell::RefCell, collections::HashSet, fmt::Display, path::Path, str::FromStr, time::Duration,
};

use super::Node;
use crate::{
    error::{Error, Result},
    text,
};

const MOST_ENTRIES: usize = 1000;
const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Default)]
pub struct Findings {
    mistakes: RefCell<Vec<String>>,
    warnings: RefCell<Vec<String>>,
}

impl Findings {
    pub fn root<'a>(&'a self, node: &'a Node) -> Field<'a> {
        Field { findings: self, path: String::new(), node }
    }

    /// Mistakes and warnings alike, for text that the user can still correct.
    pub fn into_problems(self) -> Vec<String> {
        [self.mistakes.into_inner(), self.warnings.into_inner()].concat()
    }

    /// The warnings about the file at `path`, or all of its mistakes.
    pub fn into_warnings(self, path: &Path) -> Result<Vec<String>> {
        let (path, mistakes) = (path.display(), self.mistakes.into_inner());
        if !mistakes.is_empty() {
            return Err(Error::usage(format!(
                "{path} has {}:\n  {}",
                text::count(mistakes.len(), "mistake"),
                mistakes.join("\n  ")
            )));
        }
        Ok(self
            .warnings
            .into_inner()
            .into_iter()
            .map(|warning| format!("{path}: {warning}"))
            .collect())
    }
}

/// One value and the keys that lead to it. A getter that returns `None` has noted a mistake.
#[derive(Clone)]
pub struct Field<'a> {
    findings: &'a Findings,
    path: String,
    node: &'a Node,
}

impl<'a> Field<'a> {
    pub fn mistake<T>(&self, problem: impl Display) -> Option<T> {
        let place = if self.path.is_empty() { "the top level" } else { &self.path };
        self.findings.mistakes.borrow_mut().push(format!("{place}: {problem}"));
        None
    }

    pub fn reject(&self, problem: impl Display) {
        self.mistake::<()>(problem);
    }

    pub fn warn(&self, problem: impl Display) {
        self.findings.warnings.borrow_mut().push(format!("{}: {problem}", self.path));
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node, Node::Map(_))
    }

    pub fn as_scalar(&self) -> Option<&'a str> {
        self.node.text()
    }

    pub fn text(&self) -> Option<&'a str> {
        match self.node {
            Node::Scalar(text) => Some(text),
            Node::Null => self.mistake("has no value; write one, or \"\" for empty text"),
            Node::List(_) | Node::Map(_) => {
                self.mistake("takes one value; put text with brackets or `: ` in quotes")
            }
        }
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.text()?.parse().map_or_else(|error| self.mistake(error), Some)
    }

    /// One of some fixed words, in any letter case.
    pub fn word<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let word = self.text()?.trim();
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        found.map(|&(_, value)| value).or_else(|| {
            let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
            self.mistake(format!(
                "`{word}` is not known here; {}",
                text::did_you_mean(word, &names)
            ))
        })
    }

    pub fn flag(&self) -> Option<bool> {
        self.word(&[
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
        ])
    }

    pub fn duration(&self) -> Option<Duration> {
        let text = self.text()?.trim();
        let duration = match text.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => text
                .to_lowercase()
                .parse::<jiff::SignedDuration>()
                .ok()
                .and_then(|span| span.try_into().ok()),
        };
        let duration = duration.filter(|duration| *duration <= LONGEST_DURATION);
        duration.or_else(|| {
            self.mistake(format!(
                "`{text}` is not a duration; write seconds, or such as \"20s\" or \"2m\""
            ))
        })
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.duration().and_then(|limit| {
            if limit.is_zero() { self.mistake("must be above zero") } else { Some(limit) }
        })
    }

    pub fn tokens(&self) -> Option<u64> {
        let text = self.text()?;
        let count = text.replace('_', "").parse().ok().filter(|&count| count > 0);
        count.or_else(|| {
            self.mistake(format!("`{text}` is not a number of tokens; write such as 32768"))
        })
    }

    pub fn count(&self) -> Option<usize> {
        self.text()?.trim().parse().ok().or_else(|| self.mistake("is a count; write such as 8"))
    }

    /// A single value stands for a list of one.
    pub fn one_or_more(&self) -> Vec<Field<'a>> {
        if self.as_scalar().is_some() { vec![self.clone()] } else { self.items() }
    }

    pub fn items(&self) -> Vec<Field<'a>> {
        let Node::List(items) = self.node else {
            self.reject("takes a list; write [first, second]");
            return Vec::new();
        };
        let item = |(index, node)| Field { path: format!("{}[{index}]", self.path), node, ..*self };
        items.iter().enumerate().map(item).collect()
    }

    /// The entries of a map whose keys the user chooses.
    pub fn entries(&self) -> Vec<(&'a str, Field<'a>)> {
        let entries = match self.node {
            Node::Map(entries) => entries.as_slice(),
            Node::Null => &[],
            Node::Scalar(_) | Node::List(_) => {
                self.reject("takes `key: value` pairs, with a space after each colon");
                &[]
            }
        };
        if entries.len() > MOST_ENTRIES {
            self.reject(format!("has over {MOST_ENTRIES} entries"));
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

    /// For a file in which a value that is missing would lift a limit.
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

    /// A map whose keys weir defines.
    pub fn table(&self) -> Table<'a> {
        Table { unread: self.entries(), known: Vec::new() }
    }
}

#[derive(Default)]
pub struct Table<'a> {
    unread: Vec<(&'a str, Field<'a>)>,
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn of(field: Option<Field<'a>>) -> Self {
        field.map(|field| field.table()).unwrap_or_default()
    }

    pub fn has(&mut self, key: &'static str) -> bool {
        let is_there = self.unread.iter().any(|(name, _)| *name == key);
        self.known.extend((!is_there).then_some(key));
        is_there
    }

    /// A key with no value counts as left out.
    pub fn take(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.known.push(key);
        let index = self.unread.iter().position(|(name, _)| *name == key)?;
        Some(self.unread.remove(index).1).filter(|field| *field.node != Node::Null)
    }

    pub fn read<T>(
        &mut self,
        key: &'static str,
        getter: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> Option<T> {
        getter(&self.take(key)?)
    }

    pub fn list<T: FromStr<Err: Display>>(&mut self, key: &'static str) -> Vec<T> {
        self.take(key).iter().flat_map(Field::items).filter_map(|item| item.parse()).collect()
    }

    /// Refuses every key that was not taken.
    pub fn finish(self) {
        for (key, field) in self.unread {
            field.reject(format!("unknown key; {}", text::did_you_mean(key, &self.known)));
        }
    }
}
