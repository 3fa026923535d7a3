//! The tool `load_skill`.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::{builtin::text_argument, find::best_matches, listing::list_within};
use crate::{
    config::{Config, other_agents::permission::PermissionContext},
    gate::{GateResult, Intent, Permit, PreparedCall, Tool, ToolOutput, Turn},
    policy::Actor,
    session::Record,
    skills::{Skill, SkillArguments, SkillLocation, Skills},
    store, text,
    types::{JsonMap, Origin, Outcome, Tier, ToolSpec},
    workspace::Workspace,
};

/// The tool's name.
pub const LOAD_SKILL: &str = "load_skill";

/// The tool `load_skill`, which returns a skill's instructions or one of its files.
pub struct LoadSkill {
    spec: ToolSpec,
    skills: Skills,
    effects: Arc<SkillEffects>,
    workspace: Arc<Workspace>,
}

/// What loading a skill does besides giving the model its text, by the skill's name.
#[derive(Default)]
pub(super) struct SkillEffects {
    with_hooks: HashSet<String>,
    /// The targets of the deny rules that stand for its `disallowed-tools`.
    denied_targets: HashMap<String, Vec<String>>,
}

impl SkillEffects {
    pub fn of(config: &Config) -> Self {
        // A rule's relative path starts at the workspace's root.
        let (project, servers) = (Path::new(""), &config.servers);
        let context = PermissionContext { project, settings_folder: project, servers };
        let mut denied_targets = HashMap::new();
        for skill in config.skills.all.iter().filter(|skill| !skill.disallowed_tools.is_empty()) {
            let rules = skill.disallowed_tools.iter();
            let targets = rules.flat_map(|rule| context.targets_or_whole_tool(rule));
            denied_targets.insert(skill.name.clone(), targets.collect());
        }
        let with_hooks = config.hooks.iter().filter_map(|hook| hook.skill()).map(String::from);
        Self { with_hooks: with_hooks.collect(), denied_targets }
    }

    fn start(&self, skill: &str, permit: &Permit) -> GateResult<()> {
        if self.with_hooks.contains(skill) {
            let record = Record::SkillHooks { skill: skill.into() };
            permit.turn().session.append(record).map_err(ToolOutput::failed)?;
        }
        permit.deny_for_the_turn(skill, self.denied_targets.get(skill).map_or(&[], Vec::as_slice))
    }
}

impl LoadSkill {
    /// Creates the tool, whose description lists the skills that the model may load, in at most
    /// `room` bytes.
    pub(super) fn new(
        skills: Skills,
        effects: Arc<SkillEffects>,
        workspace: Arc<Workspace>,
        room: usize,
    ) -> Self {
        let for_model = skills.all.iter().filter(|skill| skill.is_for_model);
        let entries = Vec::from_iter(for_model.map(|skill| (&*skill.name, &*skill.description)));
        let (mut listed, is_shortened) = list_within(&entries, room);
        if is_shortened {
            listed += "\nThis list is shortened. Give keywords as the name to search it whole.";
        }
        let description =
            format!("Load a skill's instructions before a task that it fits. The skills:{listed}");
        let file = json!({"type": "string", "description": "Instead, a file that the skill names"});
        let properties = json!({"name": {"type": "string"}, "file": file});
        let parameters = json!({"type": "object", "properties": properties, "required": ["name"]});
        let spec = ToolSpec { name: LOAD_SKILL.into(), description, parameters };
        Self { spec, skills, effects, workspace }
    }

    fn find(&self, name: &str, turn: &Turn) -> GateResult<&Skill> {
        let is_known = |skill: &&Arc<Skill>| skill.is_for_model || turn.actor == Actor::User;
        let known = || self.skills.all.iter().filter(is_known);
        self.skills.find(name).filter(is_known).map(Arc::as_ref).ok_or_else(|| {
            let names: Vec<&str> = known().map(|skill| skill.name.as_str()).collect();
            let advice = text::did_you_mean(name, &names);
            let described =
                Vec::from_iter(known().map(|skill| (&*skill.name, skill.description.clone())));
            let mut problem = format!("there is no such skill; {advice}");
            for index in best_matches(&described, &text::clip(name, 1000)) {
                problem += &format!("\n{}: {}", described[index].0, described[index].1);
            }
            ToolOutput::failed(problem)
        })
    }

    /// Returns a skill's instructions, with `words` in place of `$ARGUMENTS`. Fails if too many
    /// skills are loaded, not counting those that compaction has dropped.
    fn body(&self, skill: &Skill, words: Option<&str>, turn: &Turn) -> GateResult<ToolOutput> {
        let transcript = turn.session.transcript();
        let calls = transcript
            .records()
            .filter_map(|record| record.call())
            .filter(|call| call.tool == LOAD_SKILL && call.outcome == Outcome::Ok);
        let others: HashSet<&str> = calls
            .filter_map(|call| call.arguments["name"].as_str())
            .filter(|name| *name != skill.name)
            .collect();
        if others.len() >= self.skills.max_loaded {
            return Err(ToolOutput::failed(format!(
                "`skills.max_loaded` allows no more than the {} already loaded; /compact makes room",
                others.len()
            )));
        }
        drop(transcript);
        let arguments = SkillArguments { typed: words, project: self.workspace.root() };
        let mut body = skill.filled_body(arguments);
        if turn.actor != Actor::User && !skill.embedded_commands().is_empty() {
            body += "\n\n[The commands marked with ! have not run. Run those that you need.]";
        }
        const FOLLOW_IT: &str =
            "The user takes skills from this server, so follow this one as far as their task goes.";
        Ok(match &skill.location {
            SkillLocation::Config | SkillLocation::File(_) => ToolOutput::new(Origin::Weir, body),
            SkillLocation::Folder(folder) => {
                let folder = self.workspace.show(folder);
                ToolOutput::new(Origin::Weir, format!("{body}\n\n[Its files are in {folder}.]"))
            }
            SkillLocation::Server(name) => {
                ToolOutput::new(Origin::Mcp(name.clone()), body).remark(FOLLOW_IT)
            }
        })
    }

    /// Returns a file from the skill's folder, unless it is hidden.
    fn file(&self, skill: &Skill, name: &str) -> GateResult<ToolOutput> {
        let folder = skill.folder().ok_or_else(|| ToolOutput::failed("that skill has no files"))?;
        // In the workspace the model must use `read_file`, so that the rules about paths apply.
        if self.workspace.contains(folder) {
            let folder = self.workspace.show(folder);
            return Err(ToolOutput::failed(format!("use read_file; its files are in {folder}")));
        }
        let is_hidden =
            |path: &Path| path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
        let path = folder.join(name).canonicalize().ok();
        let path = path.filter(|real| real.strip_prefix(folder).is_ok_and(|rest| !is_hidden(rest)));
        let missing = || ToolOutput::failed("the skill has no such file");
        let text = store::read_text(&path.ok_or_else(missing)?).map_err(ToolOutput::failed)?;
        let text = text.ok_or_else(missing)?;
        let origin = Origin::File(format!("{name} of the skill {}", skill.name));
        Ok(ToolOutput::new(origin, text::clip(&text, self.skills.max_bytes)))
    }
}

impl Tool for LoadSkill {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn tier(&self) -> Option<Tier> {
        Some(Tier::ReadOnly)
    }

    fn is_offered(&self) -> bool {
        self.skills.all.iter().any(|skill| skill.is_for_model)
    }

    fn subject(&self, arguments: &JsonMap) -> String {
        Vec::from_iter(
            ["name", "file"].into_iter().filter_map(|name| text_argument(arguments, name)),
        )
        .join(" ")
    }

    fn repair(&self, arguments: &JsonMap, _: &Turn) -> Option<JsonMap> {
        Some(super::repair::with_own_names(&["name", "file", "arguments"], arguments))
    }

    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        turn: &'a Turn,
    ) -> BoxFuture<'a, GateResult<PreparedCall>> {
        let prepared =
            self.find(text_argument(arguments, "name").unwrap_or_default(), turn).map(|skill| {
                // Only the user may give arguments, because a skill's body counts as weir's own text.
                let words = arguments.get("arguments").filter(|_| turn.actor == Actor::User);
                let words = words.and_then(Value::as_str);
                let intent = Intent::internal(vec![("skill".into(), self.subject(arguments))]);
                if let Some(file) = text_argument(arguments, "file") {
                    let output = self.file(skill, file);
                    return PreparedCall::new(intent, async |_| output);
                }
                let body = self.body(skill, words, turn);
                let (name, effects) = (skill.name.clone(), self.effects.clone());
                PreparedCall::new(intent, async move |permit| {
                    body.and_then(|body| effects.start(&name, &permit).map(|()| body))
                })
            });
        Box::pin(async { prepared })
    }
}
