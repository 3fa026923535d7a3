//! Rules as text: `allow agent:main command:git git commit`. Saved rules are stored in this form.

use std::{fmt, str::FromStr};

use super::{Effect, Rule, Script, Source, Target};
use crate::{
    error::{Error, Result},
    types::Access,
};

const FORMS: &str =
    "tool NAME, server NAME, command[:ACCESS] WORDS, host HOST, read PATH, write PATH or env NAME";

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (effect, rest) = match first_word(text) {
            ("allow", rest) => (Effect::Allow, rest),
            ("deny", rest) => (Effect::Deny, rest),
            _ => return Err(Error::usage("a rule starts with `allow` or `deny`")),
        };
        let (agent, rest) = match first_word(rest) {
            (word, after) if let Some(agent) = word.strip_prefix("agent:") => {
                (Some(agent.to_owned()), after)
            }
            _ => (None, rest),
        };
        Ok(Self { effect, agent, ..Self::allow(rest.parse()?, Source::Typed) })
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, value) = first_word(text);
        let is_one_word = !value.contains(char::is_whitespace);
        match kind.split_once(':').unwrap_or((kind, "")) {
            _ if text.contains(|c: char| c.is_control()) => {
                Err(Error::usage("a rule is one line of plain text"))
            }
            _ if value.is_empty() => Err(Error::usage(format!("write {FORMS}"))),
            ("tool", "") if is_one_word => value.parse().map(Self::Tool),
            ("server", "") if is_one_word => Ok(Self::Server(value.into())),
            ("host", "") => value.trim_matches(['"', '\'']).parse().map(Self::Host),
            ("read" | "write", "") if value.contains('*') => Err(Error::usage(
                "a path takes no wildcard; name the file, or a folder for all that is in it",
            )),
            ("env", "") if value.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                Ok(Self::Variable(value.into()))
            }
            ("read", "") => Ok(Self::Read(value.into())),
            ("write", "") => Ok(Self::Write(value.into())),
            ("command", _) if !value.split_whitespace().all(super::command::is_plain_word) => {
                Err(Error::usage(
                    "a command rule is the plain words that a command starts with, such as `git commit`",
                ))
            }
            ("command", _) if value.starts_with('-') => {
                Err(Error::usage(format!("no command starts with `-`; write {FORMS}")))
            }
            ("command", access) => {
                let access = match access {
                    "" if Script::parse(value).writes_to_git() => Access::Git,
                    "" => Access::Write,
                    named => named.parse()?,
                };
                let words = value.split_whitespace().map(String::from).collect();
                Ok(Self::Command { words, access })
            }
            _ => Err(Error::usage(format!("write {FORMS}"))),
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
        f.write_str(if self.effect == Effect::Allow { "allow " } else { "deny " })?;
        self.agent.iter().try_for_each(|agent| write!(f, "agent:{agent} "))?;
        match &self.target {
            Target::Tool(pattern) => write!(f, "tool {pattern}"),
            Target::Server(server) => write!(f, "server {server}"),
            Target::Command { words, .. } if self.effect == Effect::Deny => {
                write!(f, "command {}", words.join(" "))
            }
            Target::Command { words, access } => write!(f, "command:{access} {}", words.join(" ")),
            Target::Host(pattern) => write!(f, "host {pattern}"),
            Target::Read(path) => write!(f, "read {}", path.display()),
            Target::Write(path) => write!(f, "write {}", path.display()),
            Target::Variable(name) => write!(f, "env {name}"),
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
            "allow env DATABASE_URL",
        ] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn what_would_never_match_is_refused() {
        for text in [
            "allow",
            "allow git commit",
            "allow tool a b",
            "allow command:root ls",
            "allow command a && b",
            "allow read a\nallow tool *",
        ] {
            assert!(text.parse::<Rule>().is_err(), "{text}");
        }
    }
}
