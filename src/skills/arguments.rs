//! Filling the user's arguments into a skill.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Skill;
use crate::text;

impl Skill {
    /// Returns the body with `typed` in place of `$ARGUMENTS`, and its first word in place of `$0` or
    /// `$ARGUMENTS[0]`. A number that has no word is left as it is, since it may be a shell's.
    pub fn body_with_arguments(&self, typed: &str) -> String {
        static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$ARGUMENTS\[([0-9]+)\]|\$ARGUMENTS|\$([0-9]+)\b")
                .expect("the pattern is valid")
        });
        let words = text::split_quoted_words(typed);
        let fill = |found: &Captures<'_>| match found.get(1).or(found.get(2)) {
            None => typed.to_owned(),
            Some(number) => {
                let word = number.as_str().parse().ok().and_then(|index: usize| words.get(index));
                word.cloned().unwrap_or_else(|| found[0].into())
            }
        };
        PLACEHOLDER.replace_all(&self.body, fill).into_owned()
    }
}
