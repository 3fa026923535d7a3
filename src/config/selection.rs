//! What the config says of a server's tools, by their own names: which there are, and how far each is trusted.

use std::{fmt, str::FromStr};

use crate::{
    error::{Error, Result},
    text,
    types::{NamePattern, Tier},
    yaml::{Field, Table},
};

#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Absent for all.
    pub allow: Option<Vec<NamePattern>>,
    /// What each service that it leads to allows.
    pub widest: Vec<Vec<NamePattern>>,
    pub exclude: Vec<NamePattern>,
    pub risk: Vec<(NamePattern, Tier)>,
    pub tags: Vec<(NamePattern, Tag)>,
    pub notes: Vec<(NamePattern, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tag {
    UntrustedInput,
    Sensitive,
    Egress,
}

impl Tag {
    pub const ALL: [Self; 3] = [Self::UntrustedInput, Self::Sensitive, Self::Egress];

    pub fn name(self) -> &'static str {
        match self {
            Self::UntrustedInput => "untrusted_input",
            Self::Sensitive => "sensitive",
            Self::Egress => "egress",
        }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Tag {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|tag| tag.name().eq_ignore_ascii_case(word.trim()));
        found.ok_or_else(|| {
            let advice = text::did_you_mean(word, &Self::ALL.map(Self::name));
            Error::usage(format!("`{word}` is not a tag; {advice}"))
        })
    }
}

impl Selection {
    pub(super) fn read_tags(table: &mut Table<'_>) -> Vec<(NamePattern, Tag)> {
        by_pattern(table.take("tags"), |field| {
            field.items().iter().filter_map(Field::parse).collect()
        })
    }

    pub(super) fn read(table: &mut Table<'_>) -> Self {
        let note = |field: &Field<'_>| field.text().map(String::from).into_iter().collect();
        Self {
            // Unlike other keys, a bare `allow:` must not count as left out, which would allow all.
            allow: table.has("allow").then(|| table.list("allow")),
            exclude: table.list("exclude"),
            risk: by_pattern(table.take("risk"), |field| vec![tier(field)]),
            tags: Self::read_tags(table),
            widest: Vec::new(),
            notes: by_pattern(table.take("notes"), note),
        }
    }

    pub fn permits(&self, tool: &str) -> bool {
        let is_in = |patterns: &[NamePattern]| patterns.iter().any(|pattern| pattern.matches(tool));
        self.allow.iter().chain(&self.widest).all(|allowed| is_in(allowed)) && !is_in(&self.exclude)
    }

    pub fn tier(&self, tool: &str) -> Tier {
        let matching = self.risk.iter().filter(|(pattern, _)| pattern.matches(tool));
        matching
            .max_by_key(|(pattern, _)| pattern.specificity())
            .map_or(Tier::Destructive, |&(_, tier)| tier)
    }

    /// Those of every pattern that matches.
    pub fn tags(&self, tool: &str) -> Vec<Tag> {
        Tag::ALL
            .into_iter()
            .filter(|tag| matching(&self.tags, tool).any(|own| own == tag))
            .collect()
    }

    pub fn notes(&self, tool: &str) -> impl Iterator<Item = &String> {
        matching(&self.notes, tool)
    }

    pub fn patterns(&self) -> impl Iterator<Item = &NamePattern> {
        let keys = self.risk.iter().map(|(pattern, _)| pattern);
        keys.chain(self.tags.iter().map(|(pattern, _)| pattern)).chain(self.allow.iter().flatten())
    }
}

fn matching<'a, T>(values: &'a [(NamePattern, T)], tool: &str) -> impl Iterator<Item = &'a T> {
    values.iter().filter(move |(pattern, _)| pattern.matches(tool)).map(|(_, value)| value)
}

/// A map from patterns, or one value for all tools.
fn by_pattern<T>(
    field: Option<Field<'_>>,
    read: impl Fn(&Field<'_>) -> Vec<T>,
) -> Vec<(NamePattern, T)> {
    let entries = match field {
        Some(field) if field.is_map() => field.entries(),
        field => field.into_iter().map(|field| ("*", field)).collect(),
    };
    let mut values = Vec::new();
    for (pattern, field) in entries {
        match pattern.parse::<NamePattern>() {
            Ok(pattern) => {
                values.extend(read(&field).into_iter().map(|value| (pattern.clone(), value)))
            }
            Err(problem) => field.reject(problem),
        }
    }
    values
}

/// A tier that cannot be read is the strictest one, so it is only a warning.
fn tier(field: &Field<'_>) -> Tier {
    let tier = field.as_scalar().ok_or_else(|| Error::usage("not a tier")).and_then(str::parse);
    tier.unwrap_or_else(|problem| {
        field.warn(format!("treated as destructive: {problem}"));
        Tier::Destructive
    })
}
