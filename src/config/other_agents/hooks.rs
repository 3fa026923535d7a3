//! Reading the `hooks` of a `settings.json` of Claude Code's.

use std::{sync::Arc, time::Duration};

use super::permission::{Permission, PermissionContext};
use crate::{
    hooks::{ClaudeEvent, ClaudeTrigger, Hook, HookTrigger},
    text,
    types::{Access, DefinedBy},
    yaml::Node,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// Adds the hooks in `section` to `hooks`, except any that is there already. Returns a note for each
/// that weir cannot run.
pub fn add_hooks(
    hooks: &mut Vec<Arc<Hook>>,
    section: &Node,
    source: DefinedBy,
    context: &PermissionContext<'_>,
) -> Vec<String> {
    let mut notes = Vec::new();
    for (event_name, groups) in
        section.entries().iter().filter(|(_, groups)| !groups.items().is_empty())
    {
        let Some(event) = ClaudeEvent::named(event_name) else {
            notes.push(format!(
                "its hooks on {event_name} do not run, since weir has no such event"
            ));
            continue;
        };
        for group in groups.items() {
            let matcher = group.get(&["matcher"]).and_then(Node::text).unwrap_or_default();
            let handlers = group.get(&["hooks"]).map_or(std::slice::from_ref(group), Node::items);
            for handler in handlers {
                match read_hook(event, matcher, handler, source, context).map(Arc::new) {
                    Some(hook) if hooks.contains(&hook) => {}
                    Some(hook) => hooks.push(hook),
                    None => {
                        let kind = handler.get(&["type"]).and_then(Node::text).unwrap_or("unknown");
                        notes.push(format!("a hook of type `{kind}` on {event_name} does not run, since it has no command"));
                    }
                }
            }
        }
    }
    notes
}

fn read_hook(
    event: ClaudeEvent,
    matcher: &str,
    handler: &Node,
    source: DefinedBy,
    context: &PermissionContext<'_>,
) -> Option<Hook> {
    let text_of = |key: &str| handler.get(&[key]).and_then(Node::text);
    let mut command = text_of("command").filter(|command| !command.trim().is_empty())?.to_owned();
    // With `args` no shell reads the words, and only the project's folder is filled in.
    if let Some(arguments) = handler.get(&["args"]) {
        let quoted = |word: &str| {
            let parts = word.split("${CLAUDE_PROJECT_DIR}");
            let parts = parts.map(|part| {
                if part.is_empty() && !word.is_empty() {
                    String::new()
                } else {
                    text::shell_quoted(part)
                }
            });
            Vec::from_iter(parts).join("\"$CLAUDE_PROJECT_DIR\"")
        };
        command =
            Vec::from_iter([&*command].into_iter().chain(arguments.texts()).map(quoted)).join(" ");
    }
    let conditions = match text_of("if").map(|rule| context.translate(rule)) {
        Some(Permission::Targets(targets)) => targets,
        _ => Vec::new(),
    };
    let seconds = text_of("timeout")
        .and_then(|seconds| seconds.parse().ok())
        .filter(|seconds| *seconds > 0.0);
    let trigger = ClaudeTrigger {
        event,
        matcher: matcher.into(),
        conditions,
        is_unheeded: text_of("async") == Some("true"),
    };
    let access = text_of("access")
        .and_then(|word| word.parse().ok())
        .filter(|access| source == DefinedBy::User || *access == Access::Read);
    Some(Hook {
        trigger: HookTrigger::Claude(trigger),
        source,
        command,
        access: access.unwrap_or(Access::Write),
        timeout: seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .unwrap_or(DEFAULT_TIMEOUT),
    })
}
