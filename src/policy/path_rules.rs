//! The rules about paths, in the form that a call with many paths needs.

use std::path::{Path, PathBuf};

use super::{Rule, RuleEffect, RuleSource, RuleTarget};
use crate::types::PathPattern;

/// The paths that the rules allow and deny, for tools that use many paths in one call.
#[derive(Debug, Clone, Default)]
pub struct PathRules {
    /// Paths that commands may read. A secret file must be listed itself, not just its folder.
    pub readable: Vec<PathBuf>,
    /// Globs that commands may read. They never cover a secret file.
    pub readable_globs: Vec<PathPattern>,
    pub unreadable: Vec<DeniedPath>,
    pub unwritable: Vec<DeniedPath>,
}

/// What one deny rule is about.
#[derive(Debug, Clone)]
pub struct DeniedPath {
    pub pattern: PathPattern,
    pub is_from_other_agent: bool,
}

impl PathRules {
    /// Whether a rule denies reading a resolved path.
    pub fn denies_reading(&self, path: &Path) -> bool {
        self.unreadable.iter().any(|denied| denied.pattern.matches(path))
    }

    /// Whether a rule denies writing a resolved path, as one that denies reading it does too.
    pub fn denies_writing(&self, path: &Path) -> bool {
        self.denies_reading(path)
            || self.unwritable.iter().any(|denied| denied.pattern.matches(path))
    }
}

impl<'a> FromIterator<&'a Rule> for PathRules {
    fn from_iter<I: IntoIterator<Item = &'a Rule>>(rules: I) -> Self {
        let mut paths = Self::default();
        for rule in rules {
            let denied = |pattern: &PathPattern| DeniedPath {
                pattern: pattern.clone(),
                is_from_other_agent: rule.source == RuleSource::OtherAgent,
            };
            match (rule.effect, &rule.target) {
                (RuleEffect::Allow, RuleTarget::Read(pattern)) => match pattern.as_literal() {
                    Some(path) => paths.readable.push(path.into()),
                    None => paths.readable_globs.push(pattern.clone()),
                },
                (RuleEffect::Deny, RuleTarget::Read(path)) => paths.unreadable.push(denied(path)),
                (RuleEffect::Deny, RuleTarget::Write(path)) => paths.unwritable.push(denied(path)),
                _ => {}
            }
        }
        paths
    }
}
