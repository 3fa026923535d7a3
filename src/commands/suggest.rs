//! Suggests completions for the text being typed: a command, a skill, a server's prompt, a file or
//! a resource.

use super::help::completions;
use crate::engine::Conversation;

/// One entry in the list of completions under the input box.
pub struct InputSuggestion {
    /// The command with its arguments, or the `@` mention.
    pub usage: String,
    pub description: String,
    /// The whole input after accepting the suggestion. It is `None` if the next word is one that
    /// only the user can supply.
    pub completed: Option<String>,
}

impl InputSuggestion {
    /// Creates the suggestion that puts an `@` mention after the text `before`.
    fn mention(before: &str, usage: String, description: String) -> Self {
        Self { completed: Some(format!("{before}{usage} ")), usage, description }
    }
}

/// Returns completions for `typed`, at most `limit` of each kind. `files` are the paths that match the
/// `@` mention at its end, best first.
pub fn suggestions(
    conversation: &Conversation,
    typed: &str,
    files: &[String],
    limit: usize,
) -> Vec<InputSuggestion> {
    let (before, word) = typed.split_at(typed.trim_end_matches(|c: char| !c.is_whitespace()).len());
    match word.strip_prefix('@') {
        Some(wanted) => {
            let file = |path: &String| {
                let quote = if path.contains(char::is_whitespace) { "\"" } else { "" };
                InputSuggestion::mention(before, format!("@{quote}{path}{quote}"), String::new())
            };
            let files = files.iter().take(limit).map(file);
            files.chain(resources(conversation, before, wanted, limit)).collect()
        }
        None if typed.starts_with('/') => command_suggestions(conversation, typed, limit),
        None => Vec::new(),
    }
}

/// Returns the commands, servers' prompts and skills that `typed` could become.
pub fn command_suggestions(
    conversation: &Conversation,
    typed: &str,
    limit: usize,
) -> Vec<InputSuggestion> {
    let built_in = completions(typed).cloned();
    let mut prompts = Vec::new();
    for server in conversation.project.hub.servers() {
        for prompt in conversation.server_prompts(&server) {
            prompts.push((prompt.usage, prompt.definition.description.clone()));
        }
    }
    for skill in conversation.tools.skills().all.iter() {
        prompts.push((format!("/{} [TEXT]", skill.name), skill.description.replace('\n', " ")));
    }
    let suggestion = |(usage, description): (String, String)| {
        let rest = usage.strip_prefix(typed).and_then(|rest| rest.split(' ').next());
        let is_fixed = |rest: &&str| {
            !(rest.contains(['[', '|'])
                || typed.ends_with(' ') && rest.starts_with(char::is_uppercase))
        };
        let completed = rest.filter(is_fixed).map(|rest| format!("{typed}{rest} "));
        InputSuggestion { usage, description, completed }
    };
    let is_meant = |(usage, _): &(String, String)| {
        usage.starts_with(typed) || usage.split(' ').next() == typed.split(' ').next()
    };
    built_in.chain(prompts.into_iter().filter(is_meant)).take(limit).map(suggestion).collect()
}

fn resources(
    conversation: &Conversation,
    before: &str,
    wanted: &str,
    limit: usize,
) -> Vec<InputSuggestion> {
    let wanted = wanted.to_lowercase();
    let mut found = Vec::new();
    for server in conversation.project.hub.servers() {
        let Some(offer) = server.offer() else { continue };
        let config = server.config();
        for (uri, name) in offer.listing.resources.iter().flatten() {
            let mention = format!("@{}:{}", config.namespace, uri.replace(' ', "%20"));
            if found.len() == limit {
                return found;
            } else if format!("{mention} {name}").to_lowercase().contains(&wanted) {
                found.push(InputSuggestion::mention(before, mention, name.clone()));
            }
        }
    }
    found
}
