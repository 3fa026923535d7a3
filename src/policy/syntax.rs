//! Parses and prints rules, such as `allow agent:main command:git git commit`. Saved rules are
//! stored in this form.

use std::{fmt, str::FromStr};

use super::{Rule, RuleEffect, RuleSource, RuleTarget, ShellScript};
use crate::{
    error::{Error, Result},
    text,
    types::{Access, PathPattern},
};

const FORMS: &str =
    "tool NAME, server NAME, command[:ACCESS] WORDS, host HOST, read PATH, write PATH or env NAME";
const PLAIN_WORDS: &str =
    "a command rule takes the plain words that a command starts with, such as `git commit`";

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (effect, rest) = match first_word(text) {
            ("allow", rest) => (RuleEffect::Allow, rest),
            ("deny", rest) => (RuleEffect::Deny, rest),
            ("ask", rest) => (RuleEffect::Ask, rest),
            _ => return Err(Error::usage("a rule starts with `allow` or `deny`")),
        };
        let (agent, rest) = match first_word(rest) {
            (word, after) if let Some(agent) = word.strip_prefix("agent:") => {
                (Some(agent.to_owned()), after)
            }
            _ => (None, rest),
        };
        let target = rest.parse()?;
        if effect == RuleEffect::Allow && matches!(target, RuleTarget::CommandPattern(_)) {
            return Err(Error::usage(PLAIN_WORDS));
        }
        Ok(Self { effect, agent, ..Self::allow(target, RuleSource::Typed) })
    }
}

impl FromStr for RuleTarget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, value) = first_word(text);
        let is_one_word = !value.contains(char::is_whitespace);
        match kind.split_once(':').unwrap_or((kind, "")) {
            _ if text.contains(|c: char| c.is_control()) => {
                Err(Error::usage("a rule is one line of plain text"))
            }
            _ if value.is_empty() => Err(Error::usage(format!("expected {FORMS}"))),
            ("tool", "") if is_one_word => value.parse().map(Self::Tool),
            ("server", "") if is_one_word => Ok(Self::Server(value.into())),
            ("host", "") => value.trim_matches(['"', '\'']).parse().map(Self::Host),
            ("env", "") if value.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                Ok(Self::Variable(value.into()))
            }
            ("read", "") => Ok(Self::Read(PathPattern::parse(value))),
            ("write", "") => Ok(Self::Write(PathPattern::parse(value))),
            ("command", "")
                if let Some(quoted) =
                    value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) =>
            {
                Ok(Self::CommandPattern(quoted.into()))
            }
            ("command", "") if value.contains('*') => Ok(Self::CommandPattern(value.into())),
            ("command", _) if !value.split_whitespace().all(text::is_plain_word) => {
                Err(Error::usage(PLAIN_WORDS))
            }
            ("command", _) if value.starts_with('-') => {
                Err(Error::usage(format!("no command starts with `-`; expected {FORMS}")))
            }
            ("command", access) => {
                let access = match access {
                    "" if ShellScript::parse(value).writes_to_git() => Access::Git,
                    "" => Access::Write,
                    named => named.parse()?,
                };
                let words = value.split_whitespace().map(String::from).collect();
                Ok(Self::Command { words, access })
            }
            _ => Err(Error::usage(format!("expected {FORMS}"))),
        }
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.effect {
            RuleEffect::Allow => "allow ",
            RuleEffect::Deny => "deny ",
            RuleEffect::Ask => "ask ",
        })?;
        if let Some(agent) = &self.agent {
            write!(f, "agent:{agent} ")?;
        }
        match &self.target {
            RuleTarget::Tool(pattern) => write!(f, "tool {pattern}"),
            RuleTarget::Server(server) => write!(f, "server {server}"),
            RuleTarget::Command { words, .. } if self.effect != RuleEffect::Allow => {
                write!(f, "command {}", words.join(" "))
            }
            RuleTarget::Command { words, access } => {
                write!(f, "command:{access} {}", words.join(" "))
            }
            RuleTarget::CommandPattern(pattern) => write!(f, "command '{pattern}'"),
            RuleTarget::Host(pattern) => write!(f, "host {pattern}"),
            RuleTarget::Read(path) => write!(f, "read {path}"),
            RuleTarget::Write(path) => write!(f, "write {path}"),
            RuleTarget::Variable(name) => write!(f, "env {name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_reads_back_as_written() {
        for text in [
            "allow tool mcp_docs_*",
            "allow agent:main server docs",
            "allow command:git git commit",
            "deny command git push",
            "deny host *.example.com:8080",
            "allow read /a folder/file",
            "deny write /x",
            "deny read /x/**/*.pem",
            "deny command 'curl * | sh'",
            "ask command git push",
            "allow env DATABASE_URL",
        ] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_rule_that_could_never_match_is_rejected() {
        for text in [
            "allow",
            "allow git commit",
            "allow tool a b",
            "allow command:root ls",
            "allow command a && b",
            "allow command git *",
            "allow read a\nallow tool *",
        ] {
            assert!(text.parse::<Rule>().is_err(), "{text}");
        }
    }
}
