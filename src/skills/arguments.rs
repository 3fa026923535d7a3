//! Filling the user's arguments into a skill.

use std::{ops::Range, path::Path, sync::LazyLock};

use regex::{Captures, Regex};

use super::Skill;
use crate::text;

/// Group 2 or 3 has the number of an argument. `name` may be that of an argument, or any other word.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let arguments = r"ARGUMENTS\[([0-9]+)\]|ARGUMENTS|([0-9]+)(?-u:\b)";
    let folder = r"\{(?<folder>CLAUDE_[A-Z_]+)\}";
    let name = "(?<name>[A-Za-z_][A-Za-z0-9_-]*)";
    Regex::new(&format!(r"(?<escape>\\)?\$(?:{arguments}|{folder}|{name})"))
        .expect("the pattern is valid")
});

/// What a skill's placeholders stand for in one use of it.
#[derive(Clone, Copy)]
pub struct SkillArguments<'a> {
    /// What the user typed after the skill's name. It is `None` if the model loads the skill.
    pub typed: Option<&'a str>,
    pub project: &'a Path,
}

impl Skill {
    /// Returns the body with what was typed in place of `$ARGUMENTS`, and its first word in place of
    /// `$0` or `$ARGUMENTS[0]`. A number that has no word is left as it is, since it may be a shell's.
    pub fn filled_body(&self, arguments: SkillArguments<'_>) -> String {
        let words = arguments.typed.map(text::split_quoted_words);
        self.fill(arguments, words.as_deref())
    }

    /// Like [`Self::filled_body`], for arguments that a shell has already split into words.
    pub fn body_filled_with_words(&self, words: &[String], project: &Path) -> String {
        self.fill(SkillArguments { typed: Some(&words.join(" ")), project }, Some(words))
    }

    fn fill(&self, arguments: SkillArguments<'_>, words: Option<&[String]>) -> String {
        let fill = |found: &Captures<'_>| {
            let Some((filling, rest)) = self.words_for(found, words, arguments.project) else {
                let is_number = found.get(3).is_some();
                return found[0]
                    .strip_prefix('\\')
                    .filter(|_| is_number)
                    .unwrap_or(&found[0])
                    .into();
            };
            match (&found[0], arguments.typed) {
                (escaped, _) if found.name("escape").is_some() => escaped[1..].into(),
                ("$ARGUMENTS", Some(typed)) => typed.into(),
                _ => filling.join(" ") + rest,
            }
        };
        PLACEHOLDER.replace_all(&self.body, fill).into_owned()
    }

    /// Returns where `text` has a placeholder that is not escaped, and the words that it stands for.
    pub(super) fn placeholders_in(
        &self,
        text: &str,
        typed: Option<&[String]>,
        project: &Path,
    ) -> Vec<(Range<usize>, Vec<String>)> {
        let mut placeholders = Vec::new();
        for found in PLACEHOLDER.captures_iter(text).filter(|found| found.name("escape").is_none())
        {
            if let Some((words, rest)) = self.words_for(&found, typed, project) {
                let whole = found.get_match();
                placeholders.push((whole.start()..whole.end() - rest.len(), words));
            }
        }
        placeholders
    }

    /// Returns the words that a placeholder stands for, if there are any, and any text of `found`
    /// that follows the placeholder.
    fn words_for<'a>(
        &self,
        found: &Captures<'a>,
        typed: Option<&[String]>,
        project: &Path,
    ) -> Option<(Vec<String>, &'a str)> {
        if let Some(kind) = found.name("folder") {
            let file = self.file()?;
            let folder = match kind.as_str() {
                "CLAUDE_SKILL_DIR" => file.parent()?,
                "CLAUDE_PROJECT_DIR" => self.project.as_deref().unwrap_or(project),
                other => &self.plugin_folders.iter().find(|(name, _)| *name == other)?.1,
            };
            return Some((vec![folder.to_string_lossy().into()], ""));
        }
        let words = typed?;
        if let Some(name) = found.name("name") {
            let (position, rest) = self.argument_at_start_of(name.as_str())?;
            return Some((Vec::from_iter(words.get(position).cloned()), rest));
        }
        let Some(number) = found.get(2).or(found.get(3)) else { return Some((words.into(), "")) };
        Some((vec![words.get(number.as_str().parse::<usize>().ok()?)?.clone()], ""))
    }

    /// Returns the position of the argument whose name starts `word`, and the rest of the word. A
    /// dash may be part of a name, or follow it.
    fn argument_at_start_of<'a>(&self, word: &'a str) -> Option<(usize, &'a str)> {
        let mut ends = [word.len()].into_iter().chain(word.rmatch_indices('-').map(|(end, _)| end));
        ends.find_map(|end| {
            let position = self.argument_names.iter().position(|name| *name == word[..end])?;
            Some((position, &word[end..]))
        })
    }
}

/// Translates a prompt of Codex's, in which the first argument is `$1`.
pub fn number_arguments_from_zero(prompt: &str) -> String {
    let lower = |found: &Captures<'_>| match found
        .get(3)
        .map(|number| number.as_str().parse::<u8>())
    {
        Some(Ok(number @ 1..=9)) if found.name("escape").is_none() => format!("${}", number - 1),
        _ => found[0].into(),
    };
    PLACEHOLDER.replace_all(prompt, lower).into_owned()
}
