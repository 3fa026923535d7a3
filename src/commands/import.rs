//! `weir import`, and the offer of it at the first run: brings over a setup from Claude Code and Codex.

use serde_json::Value;

use super::mcp::{PlannedServer, ServerPlan};
use crate::{
    config::{
        self, Config, Effort, HOOKS_FILE, ModelName, ProviderPreset,
        other_agents::{
            CLAUDE_SETTINGS, PersonalFolders, hooks::add_hooks, permission::PermissionContext,
            read_settings,
        },
    },
    engine::Conversation,
    error::{Error, Result},
    import::{FileImport, Preferences, WantedModel, personal_files},
    model::{self, KnownModel},
    policy::Rule,
    protocol::{Answer, Preview, Question},
    render::{Report, Tone},
    store,
    types::DefinedBy,
    yaml::Node,
};

/// The file in the state folder whose existence says that the import has been offered.
const OFFERED: &str = "import-offered";

/// Everything that an import would bring over, and what it would leave behind.
#[derive(Default)]
pub struct SetupImport {
    files: Vec<FileImport>,
    servers: Vec<PlannedServer>,
    /// The new content of the file of hooks, and a description of each hook that is new in it.
    hooks: Option<(Value, Vec<String>)>,
    allow_rules: Vec<Rule>,
    model: Option<(ModelName, Option<Effort>)>,
    left_behind: Vec<String>,
}

/// Offers the import once, if another agent's setup has anything to bring over. Returns a report if
/// the user accepts.
pub async fn offer_at_first_run(conversation: &Conversation) -> Result<Option<Report>> {
    let marker = conversation.engine.dirs.state.join(OFFERED);
    let has_setup = |personal: PersonalFolders| {
        [personal.claude, personal.claude_json, personal.codex].iter().any(|path| path.exists())
    };
    // A named config may be a project's, which is no place for a personal setup.
    if conversation.engine.config().source.is_named()
        || marker.exists()
        || !PersonalFolders::locate().is_some_and(has_setup)
    {
        return Ok(None);
    }
    let import = SetupImport::plan(conversation)?;
    if import.is_empty() {
        return Ok(None);
    }
    let answer = conversation.tool_context.ask.ask(import.question()).await;
    store::append_private(&marker).map_err(|error| Error::io("write", &marker, error))?;
    if answer != Answer::Once {
        return Ok(Some(Report::faint("Nothing was brought over. `weir import` offers it again.")));
    }
    let (report, _) = import.perform(conversation);
    if let Some((name, effort)) =
        import.model.filter(|_| conversation.detected_model.get().is_some())
    {
        conversation.choose_model(&name, effort)?;
    }
    Ok(Some(report))
}

impl SetupImport {
    /// Works out what there is to bring over. It changes nothing.
    pub fn plan(conversation: &Conversation) -> Result<Self> {
        let mut import = Self::default();
        let Some(personal) = PersonalFolders::locate() else { return Ok(import) };
        let workspace = &conversation.project.workspace;
        let root = workspace.root();
        let mut config = Config::load(conversation.engine.config().source.clone(), root)?;
        import.files =
            personal_files(&personal, &conversation.engine.dirs.config, &mut import.left_behind);

        for file in [&personal.claude_json, &personal.codex.join("config.toml")]
            .into_iter()
            .filter(|file| file.exists())
        {
            for server in PlannedServer::all_in(conversation, &mut config, file)? {
                match server.plan {
                    ServerPlan::Add(_) => import.servers.push(server),
                    ServerPlan::Present { is_same: true } => {}
                    _ => import.left_behind.push(format!(
                        "the server {}: {}",
                        server.name,
                        server.remarks.join("; ")
                    )),
                }
            }
        }
        // What a repository ships is not the user's own choice.
        let local = Some(root.join(CLAUDE_SETTINGS[1]))
            .filter(|file| workspace.has_usable_root() && !workspace.is_tracked(file));
        let has_allow_rules = |settings: Node| {
            settings.get(&["permissions", "allow"]).is_some_and(|rules| !rules.items().is_empty())
        };
        for name in CLAUDE_SETTINGS
            .into_iter()
            .filter(|name| workspace.has_usable_root() && Some(root.join(name)) != local)
        {
            if read_settings(&root.join(name))?.is_some_and(has_allow_rules) {
                import
                    .left_behind
                    .push(format!("the allow rules in {name}: a repository cannot allow anything"));
            }
        }
        let project_config = root.join(".codex/config.toml");
        if workspace.has_usable_root()
            && read_settings(&project_config)?
                .is_some_and(|config| config.get(&["mcp_servers"]).is_some())
        {
            import.left_behind.push("this repository's servers for Codex: `weir mcp import .codex/config.toml` adds them".into());
        }
        let servers = [&config.servers[..], &conversation.engine.config().servers].concat();
        let mut preferences = Preferences::read(&personal, root, local.as_deref(), &servers)?;
        import.left_behind.append(&mut preferences.left_behind);
        let rulebook = &conversation.project.rulebook;
        let mut known = rulebook.rules();
        for rule in preferences.allow_rules {
            let rule = rulebook.resolve(rule.clone()).unwrap_or(rule);
            if !known.iter().any(|other| other.is_same_as(&rule)) {
                known.push(rule.clone());
                import.allow_rules.push(rule);
            }
        }
        if let Some(section) = &preferences.hooks {
            import.plan_hooks(conversation, &config, section)?;
        }
        for wanted in preferences.models.iter().filter(|_| config.model.is_none()) {
            import.plan_model(wanted, &config);
        }
        Ok(import)
    }

    fn plan_hooks(
        &mut self,
        conversation: &Conversation,
        config: &Config,
        section: &Node,
    ) -> Result<()> {
        let folder = &conversation.engine.dirs.config;
        let context = PermissionContext {
            project: conversation.project.workspace.root(),
            settings_folder: folder,
            servers: &config.servers,
        };
        let mut file = read_settings(&folder.join(HOOKS_FILE))?.unwrap_or(Node::Null);
        let mut hooks = config.hooks.clone();
        for (event, groups) in section.entries() {
            let mut kept =
                file.get(&["hooks", event]).map(Node::items).unwrap_or_default().to_vec();
            for group in groups.items() {
                let (count, alone) =
                    (hooks.len(), Node::map([(event, Node::List(vec![group.clone()]))]));
                let notes = add_hooks(&mut hooks, &alone, DefinedBy::User, &context);
                self.left_behind
                    .extend(notes.iter().map(|note| format!("Claude Code's settings: {note}")));
                if hooks.len() > count {
                    kept.push(group.clone());
                    file.set(&["hooks", event], Node::List(kept.clone()));
                }
            }
        }
        let new = Vec::from_iter(
            hooks[config.hooks.len()..]
                .iter()
                .map(|hook| format!("on {}: {}", hook.trigger, hook.command)),
        );
        self.hooks = (!new.is_empty()).then(|| (file.to_json(), new));
        Ok(())
    }

    /// Takes the model if it is the first that the user can reach. Any other would keep weir from starting.
    fn plan_model(&mut self, wanted: &WantedModel, config: &Config) {
        let presets = wanted.providers.iter().filter_map(|name| ProviderPreset::named(name));
        let reachable =
            presets.clone().find(|preset| model::found_credential(preset, config).is_some());
        let name = KnownModel::latest_of_family(&wanted.name)
            .unwrap_or_else(|| wanted.name.split('[').next().unwrap_or_default());
        let problem =
            match reachable.map(|preset| format!("{}/{name}", preset.name).parse::<ModelName>()) {
                _ if self.model.is_some() => "weir starts with one model; /model switches".into(),
                Some(Ok(name)) if KnownModel::find(&name).is_some() => {
                    return self.model = Some((name, wanted.effort));
                }
                Some(_) => "weir does not know that name; choose with /model".into(),
                None => {
                    let ways = presets.map(|preset| {
                        preset
                            .key_variable()
                            .map_or("run `weir login chatgpt`".into(), |key| format!("set {key}"))
                    });
                    format!("{}, then run `weir import`", Vec::from_iter(ways).join(" or "))
                }
            };
        self.left_behind.push(format!("the model {}: {problem}", wanted.name));
    }

    /// Whether there is nothing to bring over.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
            && self.servers.is_empty()
            && self.hooks.is_none()
            && self.allow_rules.is_empty()
            && self.model.is_none()
    }

    /// Returns the question that lists everything, and asks whether to bring it over.
    pub fn question(&self) -> Question {
        let mut rows: Vec<(&str, Vec<String>)> = Vec::new();
        for files in self.files.chunk_by(|a, b| a.kind == b.kind) {
            rows.push((
                files[0].kind,
                vec![Vec::from_iter(files.iter().map(|file| &*file.name)).join(", ")],
            ));
        }
        rows.push(("hooks", self.hooks.iter().flat_map(|(_, new)| new.clone()).collect()));
        rows.push((
            "servers",
            self.servers
                .iter()
                .map(|server| format!("{}: {}", server.name, server.remarks.join("; ")))
                .collect(),
        ));
        rows.push((
            "allow rules",
            self.allow_rules.iter().map(|rule| format!("{rule} ({})", rule.lifetime)).collect(),
        ));
        rows.push(("model", self.model.iter().map(|(name, _)| name.to_string()).collect()));
        rows.push(("left behind", self.left_behind.clone()));
        let fields = rows
            .iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(|(kind, lines)| ((*kind).into(), lines.join("\n")));
        let heading = vec!["Bring your setup over from Claude Code and Codex?".into()];
        Question::yes_or_no(
            "import?",
            heading,
            "their files stay as they are",
            Preview::Fields(fields.collect()),
        )
    }

    /// Names what cannot be brought over.
    pub fn left_behind(&self) -> Report {
        self.left_behind
            .iter()
            .map(|what| {
                Report::default().line([(Tone::Warn, "left behind: "), (Tone::Plain, what)])
            })
            .collect()
    }

    /// Brings everything over, and applies it. Returns the report, and whether nothing failed.
    pub fn perform(&self, conversation: &Conversation) -> (Report, bool) {
        let path = &conversation.engine.config().source.path;
        let folder = &conversation.engine.dirs.config;
        let mut results = Vec::from_iter(self.files.iter().map(FileImport::perform));
        results.extend(self.servers.iter().map(|server| server.perform(path)));
        if let Some((content, _)) = &self.hooks {
            let file = folder.join(HOOKS_FILE);
            let written = store::create_private_dir(folder)
                .and_then(|()| store::replace(&file, format!("{content:#}\n").as_bytes()));
            results.push(written.map_err(|error| Error::io("write", &file, error)));
        }
        results.extend(
            self.model.iter().map(|(name, effort)| config::save_model(path, name, *effort)),
        );
        // An allow rule for a server is tied to that server, which must be known first.
        results.push(conversation.project.reload().map(drop));
        let rulebook = &conversation.project.rulebook;
        results.extend(
            self.allow_rules.iter().map(|rule| rulebook.add(rulebook.resolve(rule.clone())?)),
        );

        let failures = Vec::from_iter(results.into_iter().filter_map(Result::err));
        let mut report = Report::good(format!("Your setup is now in {}.", folder.display()));
        if self.hooks.is_some() {
            let remark = format!(
                "Hooks run in the sandbox. Give one `\"access\": \"host\"` in {HOOKS_FILE} if it needs your desktop."
            );
            report = report.text(Tone::Plain, remark);
        }
        for failure in &failures {
            report =
                report.line([(Tone::Bad, "failed: ".into()), (Tone::Plain, failure.to_string())]);
        }
        (report.then(self.left_behind()), failures.is_empty())
    }
}
