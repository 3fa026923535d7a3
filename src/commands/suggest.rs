//! What the text being typed could become: a command, a server's prompt, a file or a resource.

use super::help::completions;
use crate::{engine::Conversation, text};

pub struct Suggestion {
    pub usage: String,
    pub what: String,
    /// The whole text, once this is taken. Absent where the next word is the user's to choose.
    pub completed: Option<String>,
}

pub fn suggestions(
    conversation: &Conversation,
    typed: &str,
    files: &[String],
    most: usize,
) -> Vec<Suggestion> {
    let (before, word) = typed.split_at(typed.trim_end_matches(|c: char| !c.is_whitespace()).len());
    match word.strip_prefix('@') {
        Some(wanted) => {
            let file = |index: usize| {
                let path: &String = &files[index];
                let usage = if path.contains(char::is_whitespace) {
                    format!("@\"{path}\"")
                } else {
                    format!("@{path}")
                };
                Suggestion {
                    completed: Some(format!("{before}{usage} ")),
                    usage,
                    what: String::new(),
                }
            };
            let files = text::fuzzy(wanted, files.iter().map(String::as_str))
                .into_iter()
                .take(most)
                .map(file);
            files.chain(resources(conversation, before, wanted, most)).collect()
        }
        None if typed.starts_with('/') => commands(conversation, typed, most),
        None => Vec::new(),
    }
}

fn commands(conversation: &Conversation, typed: &str, most: usize) -> Vec<Suggestion> {
    let own = completions(typed).cloned();
    let prompts = conversation
        .project
        .hub
        .servers()
        .into_iter()
        .flat_map(|server| conversation.server_prompts(&server));
    let prompts = prompts.map(|prompt| (prompt.usage, prompt.definition.description.clone()));
    let skills = conversation.tools.skills();
    let prompts =
        prompts.chain(skills.all.iter().map(|skill| {
            (format!("/{} [TEXT]", skill.name), skill.description.replace('\n', " "))
        }));
    let suggestion = |(usage, what): (String, String)| {
        let rest = usage.strip_prefix(typed).and_then(|rest| rest.split(' ').next());
        let is_fixed = |rest: &&str| {
            !(rest.contains(['[', '|'])
                || typed.ends_with(' ') && rest.starts_with(char::is_uppercase))
        };
        let completed = rest.filter(is_fixed).map(|rest| format!("{typed}{rest} "));
        Suggestion { usage, what, completed }
    };
    let is_meant = |(usage, _): &(String, String)| {
        usage.starts_with(typed) || usage.split(' ').next() == typed.split(' ').next()
    };
    own.chain(prompts.filter(is_meant)).take(most).map(suggestion).collect()
}

fn resources(
    conversation: &Conversation,
    before: &str,
    wanted: &str,
    most: usize,
) -> Vec<Suggestion> {
    let (wanted, mut found) = (wanted.to_lowercase(), Vec::new());
    for server in conversation.project.hub.servers() {
        let (offer, config) = (server.offer(), server.config());
        let all = offer.iter().flat_map(|offer| offer.listing.resources.iter().flatten());
        let mentions =
            all.map(|(uri, name)| (format!("@{}:{}", config.ns, uri.replace(' ', "%20")), name));
        let matching = mentions
            .filter(|(mention, name)| format!("{mention} {name}").to_lowercase().contains(&wanted));
        found.extend(matching.take(most - found.len()).map(|(usage, name)| Suggestion {
            completed: Some(format!("{before}{usage} ")),
            usage,
            what: name.clone(),
        }));
    }
    found
}
