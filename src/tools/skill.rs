//! `load_skill`.

use std::{collections::HashSet, sync::Arc};

use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::builtin::given;
use crate::{
    gate::{Intent, Output, Prepared, Tool, Turn},
    policy::{Actor, Reach},
    protocol::Preview,
    skills::{Home, Skill, Skills},
    store, text,
    types::{JsonMap, Origin, Outcome, Tier, ToolSpec},
    workspace::Workspace,
};

pub const LOAD_SKILL: &str = "load_skill";

pub struct LoadSkill {
    spec: ToolSpec,
    skills: Skills,
    workspace: Arc<Workspace>,
}

impl LoadSkill {
    pub(super) fn new(skills: Skills, workspace: Arc<Workspace>) -> Self {
        let listed = skills.all.iter().filter(|skill| skill.is_for_model);
        let listed: String = listed
            .map(|skill| format!("\n{}: {}", skill.name, skill.description.replace('\n', " ")))
            .collect();
        let description =
            format!("Load a skill's instructions before a task that it fits. The skills:{listed}");
        let properties = json!({"name": {"type": "string"}, "file": {"type": "string", "description": "Instead, a file that the skill names"}});
        let parameters = json!({"type": "object", "properties": properties, "required": ["name"]});
        Self {
            spec: ToolSpec { name: LOAD_SKILL.into(), description, parameters },
            skills,
            workspace,
        }
    }

    fn find(&self, name: &str, turn: &Turn) -> Result<&Skill, Output> {
        let known = || {
            self.skills.all.iter().filter(|skill| skill.is_for_model || turn.actor == Actor::User)
        };
        known().find(|skill| skill.name == name).map(Arc::as_ref).ok_or_else(|| {
            let names: Vec<&str> = known().map(|skill| skill.name.as_str()).collect();
            Output::failed(format!("there is no such skill; {}", text::did_you_mean(name, &names)))
        })
    }

    /// Those that compaction has dropped do not count.
    fn body(&self, skill: &Skill, words: Option<&str>, turn: &Turn) -> Result<Output, Output> {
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
            return Err(Output::failed(format!(
                "{} are loaded, which is `skills.max_loaded`; /compact makes room",
                others.len()
            )));
        }
        let body = words
            .map_or_else(|| skill.body.clone(), |words| skill.body.replace("$ARGUMENTS", words));
        Ok(match &skill.home {
            Home::Config | Home::File(_) => Output::new(Origin::Weir, body),
            Home::Folder(folder) => Output::new(Origin::Weir, format!("{body}\n\n[Its files are in {}.]", self.workspace.show(folder))),
            Home::Server(name) => Output::new(Origin::Mcp(name.clone()), body)
                .remark("The user takes skills from this server, so follow this one as far as their task goes."),
        })
    }

    fn file(&self, skill: &Skill, name: &str) -> Result<Output, Output> {
        let folder = skill.folder().ok_or_else(|| Output::failed("that skill has no files"))?;
        // In the workspace, the rules about paths must get their say.
        if self.workspace.contains(folder) {
            return Err(Output::failed(format!(
                "use read_file; its files are in {}",
                self.workspace.show(folder)
            )));
        }
        let is_hidden = |path: &std::path::Path| {
            path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."))
        };
        let path = folder
            .join(name)
            .canonicalize()
            .ok()
            .filter(|real| real.strip_prefix(folder).is_ok_and(|rest| !is_hidden(rest)));
        let text =
            path.map(|path| store::read_text(&path)).transpose().map_err(Output::failed)?.flatten();
        let text = text.ok_or_else(|| Output::failed("the skill has no such file"))?;
        Ok(Output::new(
            Origin::File(format!("{name} of the skill {}", skill.name)),
            text::clip(&text, self.skills.max_bytes),
        ))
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
        Vec::from_iter(["name", "file"].into_iter().filter_map(|name| given(arguments, name)))
            .join(" ")
    }

    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        turn: &'a Turn,
    ) -> BoxFuture<'a, Result<Prepared, Output>> {
        let prepared = self.find(given(arguments, "name").unwrap_or_default(), turn).map(|skill| {
            // Only the user's, since a body passes for weir's own text.
            let words = arguments.get("arguments").filter(|_| turn.actor == Actor::User);
            let words = words.and_then(Value::as_str);
            let output = given(arguments, "file")
                .map_or_else(|| self.body(skill, words, turn), |file| self.file(skill, file));
            let intent = Intent::new(
                Tier::ReadOnly,
                Reach::Own,
                Preview::Fields(vec![("skill".into(), self.subject(arguments))]),
            );
            Prepared::new(intent, async |_| output)
        });
        Box::pin(async { prepared })
    }
}
