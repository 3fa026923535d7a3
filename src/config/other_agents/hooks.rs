//! Reading the `hooks` of Claude Code's settings, and those of Codex, which have the same shape.

use std::{
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use regex::Regex;

use super::permission::{Permission, PermissionContext};
use crate::{
    hooks::{ClaudeEvent, ClaudeTrigger, Hook, HookAction, HookScope, HookTrigger, PromptHook},
    text,
    types::{Access, DefinedBy},
    yaml::Node,
};

/// The key in the user's file of hooks that lists the command of each guard that an import has seen.
pub const IMPORTED_GUARDS_KEY: &str = "importedGuards";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_PROMPT_TIMEOUT: Duration = Duration::from_secs(30);
/// The events that never happen in weir, so that their hooks miss nothing, with the reason.
const IDLE_EVENTS: [(&[&str], &str); 5] = [
    (&["TeammateIdle", "TaskCreated", "TaskCompleted"], "weir has no agent teams"),
    (&["PermissionDenied"], "no classifier denies calls in weir"),
    (&["CwdChanged"], "each command starts in the same folder"),
    (&["ConfigChange"], "only you make weir read its settings again"),
    (&["WorktreeCreate", "WorktreeRemove"], "a task gets a copy of the workspace, and no worktree"),
];

/// What there is to say about the hooks of one file.
#[derive(Default)]
pub struct HookNotes {
    /// A sentence for each hook that weir cannot run.
    pub warnings: Vec<String>,
    /// The settings that have nothing to apply to in weir.
    pub not_used: Vec<String>,
}

/// Returns the hooks of a file of settings, unless it has none or switches them off.
pub fn hooks_in(settings: &Node) -> Option<&Node> {
    let is_empty = |hooks: &Node| *hooks == Node::Null || *hooks == Node::Map(Vec::new());
    settings
        .get(&["hooks"])
        .filter(|hooks| !is_empty(hooks) && are_hooks_off(settings) != Some(true))
}

/// Whether a file of settings switches all hooks off, if it says either way.
pub fn are_hooks_off(settings: &Node) -> Option<bool> {
    if let Some(are_off) = settings.get(&["disableAllHooks"]) {
        return Some(are_off.text() == Some("true"));
    }
    let are_on =
        settings.get(&["features", "hooks"]).or(settings.get(&["features", "codex_hooks"]))?;
    Some(are_on.text() == Some("false"))
}

/// Returns the command or the prompt of each `PreToolUse` hook in `section`.
pub fn commands_of_guards(section: &Node) -> Vec<String> {
    let groups = section.get(&["PreToolUse"]).map(one_or_more).unwrap_or_default();
    let actions = groups.iter().flat_map(handlers_of).filter_map(action_of);
    actions.map(|action| action.text().into()).collect()
}

/// Reads the hooks that one author has written for one program.
pub struct HookReader<'a> {
    pub source: DefinedBy,
    pub is_for_codex: bool,
    pub scope: Option<&'a HookScope>,
    pub folders: &'a [(&'static str, PathBuf)],
    pub context: &'a PermissionContext<'a>,
}

impl<'a> HookReader<'a> {
    /// Returns a reader for hooks that always apply.
    pub fn new(source: DefinedBy, is_for_codex: bool, context: &'a PermissionContext<'a>) -> Self {
        Self { source, is_for_codex, scope: None, folders: &[], context }
    }

    /// Returns the key under which the user's own file of hooks has this program's.
    pub fn personal_key(&self) -> &'static str {
        if self.is_for_codex { "codexHooks" } else { "hooks" }
    }

    /// Adds the hooks in `section` to `hooks`, except any that is there already.
    pub fn add_hooks(&self, hooks: &mut Vec<Arc<Hook>>, section: &Node) -> HookNotes {
        let mut notes = HookNotes::default();
        if matches!(section, Node::List(_) | Node::Scalar(_)) {
            let warning = "its hooks do not run, since they are not listed under their events";
            notes.warnings.push(warning.into());
            return notes;
        }
        for (event_name, groups) in section.entries() {
            let groups = one_or_more(groups);
            let Some(event) = ClaudeEvent::named(event_name) else {
                // Codex notes under `state` which hooks it trusts.
                if groups.is_empty() || event_name == "state" {
                    continue;
                }
                let idle = IDLE_EVENTS.iter().find(|(events, _)| events.contains(&&**event_name));
                if let Some((_, why)) = idle {
                    notes.not_used.push(format!("the hooks on {event_name} (idle, since {why})"));
                } else {
                    notes.warnings.push(format!(
                        "its hooks on {event_name} do not run, since weir has no such event"
                    ));
                }
                continue;
            };
            for group in groups {
                let matcher =
                    group.get(&["matcher"]).map(Node::texts).unwrap_or_default().join("|");
                for handler in handlers_of(group) {
                    let Some(hook) = self.read_hook(event, &matcher, handler) else {
                        let kind = handler.get(&["type"]).and_then(Node::text).unwrap_or("unknown");
                        let why = match action_of(handler) {
                            Some(_) => "that event takes no prompts",
                            None if kind == "prompt" => "it has no prompt",
                            None => "it has no command",
                        };
                        notes.warnings.push(format!(
                            "a hook of type `{kind}` on {event_name} does not run, since {why}"
                        ));
                        continue;
                    };
                    let own_model =
                        "the model of a prompt hook (the conversation's model answers)".to_owned();
                    if handler.get(&["model"]).is_some() && !notes.not_used.contains(&own_model) {
                        notes.not_used.push(own_model);
                    }
                    if !hooks
                        .iter()
                        .any(|known| known.trigger == hook.trigger && known.action == hook.action)
                    {
                        hooks.push(hook.into());
                    }
                }
            }
        }
        notes
    }

    fn read_hook(&self, event: ClaudeEvent, matcher: &str, handler: &Node) -> Option<Hook> {
        let text_of = |key: &str| handler.get(&[key]).and_then(Node::text);
        let action = action_of(handler)?;
        let is_prompt = matches!(action, HookAction::Prompt(_));
        if is_prompt && !event.takes_prompts() {
            return None;
        }
        let default_timeout = if is_prompt { DEFAULT_PROMPT_TIMEOUT } else { DEFAULT_TIMEOUT };
        let conditions = match text_of("if").map(|rule| self.context.translate(rule)) {
            Some(Permission::Targets(targets)) => targets,
            _ => Vec::new(),
        };
        let trigger = ClaudeTrigger {
            event,
            matcher: matcher.into(),
            conditions,
            is_unheeded: !is_prompt && text_of("async") == Some("true"),
            is_for_codex: self.is_for_codex,
            scope: self.scope.cloned(),
            folders: self.folders.into(),
            project: self.context.project.into(),
        };
        let access = text_of("access").and_then(|word| word.parse().ok());
        let access =
            access.filter(|access| self.source == DefinedBy::User || *access == Access::Read);
        let seconds = text_of("timeout").and_then(|seconds| seconds.parse().ok());
        let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Some(Hook {
            trigger: HookTrigger::Claude(trigger),
            source: self.source,
            action,
            access: access.unwrap_or(Access::Write),
            timeout: timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(default_timeout),
        })
    }
}

/// Returns the items of a list, or else the value by itself.
pub fn one_or_more(value: &Node) -> &[Node] {
    if matches!(value, Node::List(_) | Node::Null) {
        value.items()
    } else {
        std::slice::from_ref(value)
    }
}

/// Returns the handlers that share one matcher.
pub fn handlers_of(group: &Node) -> &[Node] {
    one_or_more(group.get(&["hooks"]).unwrap_or(group))
}

/// Returns what a handler does, if weir can do it.
fn action_of(handler: &Node) -> Option<HookAction> {
    let text_of = |key: &str| handler.get(&[key]).and_then(Node::text);
    if text_of("type") != Some("prompt") {
        return command_of(handler).map(HookAction::Command);
    }
    let prompt = text_of("prompt").filter(|prompt| !prompt.trim().is_empty())?.into();
    let continues_on_block = text_of("continueOnBlock") == Some("true");
    Some(HookAction::Prompt(PromptHook { prompt, continues_on_block }))
}

/// Returns a handler's command for a shell. With `args`, no word is for the shell to read, and only
/// the variables for folders are filled in.
fn command_of(handler: &Node) -> Option<String> {
    static FOLDER_OR_TEXT: LazyLock<Regex> = LazyLock::new(|| {
        let folder = r"\$\{(CLAUDE_(?:PROJECT_DIR|SKILL_DIR|PLUGIN_ROOT|PLUGIN_DATA))\}";
        Regex::new(&format!(r"{folder}|\$?[^$]+|\$|^$")).expect("the pattern is valid")
    });
    let command = handler.get(&["command"])?.text().filter(|command| !command.trim().is_empty())?;
    let Some(arguments) = handler.get(&["args"]) else { return Some(command.into()) };
    let quote = |part: &regex::Captures<'_>| match part.get(1) {
        Some(variable) => format!("\"${}\"", variable.as_str()),
        None => text::shell_quoted(&part[0]),
    };
    let words = [command].into_iter().chain(arguments.texts());
    Some(Vec::from_iter(words.map(|word| FOLDER_OR_TEXT.replace_all(word, quote))).join(" "))
}
