//! Reading Codex's `.rules` files: calls of `prefix_rule`, in Python's syntax.

use std::{collections::HashMap, iter::Peekable, sync::LazyLock};

use regex::Regex;

use super::permission::prefix_target;
use crate::yaml::Node;

/// How many commands the alternatives of one rule may stand for.
const MAX_COMBINATIONS: usize = 1000;
const MAX_DEPTH: usize = 8;

/// What a rule does with the commands that it matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CodexDecision {
    Allow,
    Prompt,
    Forbidden,
}

/// One `prefix_rule`.
#[derive(Debug)]
pub struct CodexRule {
    pub decision: CodexDecision,
    /// The first words of each command that it matches.
    pub prefixes: Vec<Vec<String>>,
}

impl CodexRule {
    /// Returns the targets of weir's rules for the same commands.
    pub fn targets(&self) -> Vec<String> {
        let target =
            |words: &Vec<String>| prefix_target(&Vec::from_iter(words.iter().map(String::as_str)));
        self.prefixes.iter().map(target).collect()
    }
}

/// Returns the rules in `text`, and the number of each line with a rule that cannot be read.
pub fn read(text: &str) -> (Vec<CodexRule>, Vec<usize>) {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let strings = r#""""(?s:.*?)"""|'{3}(?s:.*?)'{3}|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"#;
        Regex::new(&format!(r"#[^\r\n]*|{strings}|[A-Za-z0-9_]+|[^ \t\r\n]"))
            .expect("the pattern is valid")
    });
    let tokens =
        TOKEN.find_iter(text).map(|token| token.as_str()).filter(|token| !token.starts_with('#'));
    let mut parser = RuleParser { tokens: tokens.peekable(), variables: HashMap::new() };
    let (mut rules, mut unreadable) = (Vec::new(), Vec::new());
    while let Some(name) = parser.tokens.next() {
        if name == "prefix_rule" {
            match parser.rule() {
                Some(rule) => rules.push(rule),
                None => unreadable.push(
                    text[..name.as_ptr().addr() - text.as_ptr().addr()].matches('\n').count() + 1,
                ),
            }
        } else if parser.takes("=") {
            match parser.value(0) {
                Some(value) => parser.variables.insert(name, value),
                None => parser.variables.remove(name),
            };
        }
    }
    (rules, unreadable)
}

struct RuleParser<'a, Tokens: Iterator<Item = &'a str>> {
    tokens: Peekable<Tokens>,
    variables: HashMap<&'a str, Node>,
}

impl<'a, Tokens: Iterator<Item = &'a str>> RuleParser<'a, Tokens> {
    fn takes(&mut self, token: &str) -> bool {
        self.tokens.next_if(|next| *next == token).is_some()
    }

    /// Reads the arguments of one call.
    fn rule(&mut self) -> Option<CodexRule> {
        self.takes("(").then_some(())?;
        let mut arguments = HashMap::new();
        let mut by_position = ["pattern", "decision"].into_iter();
        while !self.takes(")") {
            let variables = &self.variables;
            let is_name = |token: &&str| {
                token.starts_with(char::is_alphabetic) && !variables.contains_key(token)
            };
            let name = match self.tokens.next_if(is_name) {
                Some(name) => self.takes("=").then_some(name)?,
                None => by_position.next()?,
            };
            arguments.insert(name, self.value(0)?);
            self.takes(",");
        }
        let decision = match arguments.get("decision").map_or(Some("allow"), Node::text)? {
            "allow" => CodexDecision::Allow,
            "prompt" => CodexDecision::Prompt,
            "forbidden" => CodexDecision::Forbidden,
            _ => return None,
        };
        let mut prefixes = vec![Vec::new()];
        for alternatives in
            Some(arguments.get("pattern")?.items()).filter(|words| !words.is_empty())?
        {
            let mut longer = Vec::new();
            for (prefix, word) in prefixes
                .iter()
                .flat_map(|prefix| alternatives.texts().into_iter().map(move |word| (prefix, word)))
            {
                longer.push([&prefix[..], &[word.to_owned()]].concat());
            }
            prefixes = Some(longer).filter(|all| all.len() <= MAX_COMBINATIONS)?;
        }
        Some(CodexRule { decision, prefixes })
    }

    /// Reads a string, a list, or the name of a variable that holds one. It fails if an operator follows.
    fn value(&mut self, depth: usize) -> Option<Node> {
        let token = self.tokens.next_if(|token| *token != "prefix_rule" && depth < MAX_DEPTH)?;
        let value = match token.chars().next()? {
            quote @ ('"' | '\'') if token.len() > 1 => {
                let marks = if token.len() >= 6 && token[1..].starts_with(quote) { 3 } else { 1 };
                let inner = &token[marks..token.len() - marks];
                let unescaped = |part: &str| {
                    part.replace("\\\"", "\"").replace("\\'", "'").replace("\\n", "\n")
                };
                Vec::from_iter(inner.split("\\\\").map(unescaped)).join("\\").into()
            }
            '[' => {
                let mut items = Vec::new();
                while !self.takes("]") {
                    items.push(self.value(depth + 1)?);
                    self.takes(",");
                }
                Node::List(items)
            }
            // A list that holds itself many times over would grow without limit.
            _ => self
                .variables
                .get(token)
                .filter(|value| {
                    depth == 0 || value.items().iter().all(|item| item.items().is_empty())
                })?
                .clone(),
        };
        self.tokens
            .peek()
            .is_none_or(|next| !["+", "%", ".", "for", "if"].contains(next))
            .then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_variables_and_comments_are_read_and_the_rest_is_reported() {
        let (rules, unreadable) = read(
            "# prefix_rule(pattern=['x'])\nVERBS = ['push', \"pull\"]\n\
             prefix_rule(\n  pattern = ['git', VERBS], # why\n  decision = 'forbidden',\n  justification = \"a ) \\\" b\",\n)\n\
             prefix_rule(pattern=[tool], decision='forbidden')\nprefix_rule(['ls'])",
        );
        let read =
            Vec::from_iter(rules.iter().map(|rule| (rule.decision, rule.targets().join(", "))));
        assert_eq!(
            read,
            [
                (CodexDecision::Forbidden, "command git push, command git pull".into()),
                (CodexDecision::Allow, "command ls".into())
            ]
        );
        assert_eq!(unreadable, [8]);
    }
}
