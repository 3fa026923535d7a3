//! `weir import`, and the offer of it at the first run: brings over a setup from Claude Code and Codex.

use std::collections::HashSet;

use super::mcp::{PlannedServer, ServerPlan};
use crate::{
    config::{
        self, Config, Effort, HOOKS_FILE, ModelName, ProviderPreset,
        other_agents::{
            CLAUDE_SETTINGS, PersonalFolders, permission::PermissionContext, plugins::Plugins,
            read_settings,
        },
    },
    engine::Conversation,
    error::{Error, Result},
    import::{FileImport, HookImport, Preferences, WantedModel, personal_files},
    model::{self, KnownModel},
    policy::Rule,
    protocol::{Answer, Preview, Question},
    render::{Report, Tone},
    store,
    yaml::Node,
};

/// The file in the state folder whose existence says that the import has been offered.
const OFFERED: &str = "import-offered";

/// Everything that an import would bring over, and what it would leave behind.
#[derive(Default)]
pub struct SetupImport {
    files: Vec<FileImport>,
    servers: Vec<PlannedServer>,
    hooks: Option<HookImport>,
    plugins: Vec<String>,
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
        if config.personal_folder != config.vars.folder() {
            return Err(Error::usage(
                "the config is one of this project's files, which is no place for a personal setup",
            )
            .hint("Run `weir import` without --config and WEIR_CONFIG."));
        }
        let default_folder = &conversation.engine.dirs.config;
        import.files = personal_files(&personal, &config, default_folder, &mut import.left_behind);
        for file in [&personal.claude_json, &personal.codex.join("config.toml")] {
            match file.exists().then(|| PlannedServer::all_in(conversation, &mut config, file)) {
                Some(Ok(servers)) => import.plan_servers(servers),
                Some(Err(error)) => import.left_behind.push(format!("some servers: {error}")),
                None => {}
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
            if read_settings(&root.join(name)).ok().flatten().is_some_and(has_allow_rules) {
                import
                    .left_behind
                    .push(format!("the allow rules in {name}: a repository cannot allow anything"));
            }
        }
        let servers = [&config.servers[..], &conversation.engine.config().servers].concat();
        let mut preferences = Preferences::read(&personal, root, local.as_deref(), &servers)?;
        import.left_behind.append(&mut preferences.left_behind);
        preferences.plugins.retain(|id| config.plugins.iter().all(|(known, _)| known != id));
        let plugins = Plugins::read(&preferences.plugins, root, &config);
        import.plugins = plugins.installed.into_iter().map(|(id, _)| id).collect();
        import.left_behind.extend([plugins.warnings, plugins.not_used, plugins.missing].concat());
        let rulebook = &conversation.project.rulebook;
        let mut known = HashSet::<_>::from_iter(rulebook.rules().iter().map(Rule::key));
        for rule in preferences.allow_rules {
            let rule = rulebook.resolve(rule.clone()).unwrap_or(rule);
            if known.insert(rule.key()) {
                import.allow_rules.push(rule);
            }
        }
        let context = PermissionContext {
            project: root,
            settings_folder: &config.personal_folder,
            servers: &config.servers,
        };
        import.hooks = HookImport::plan(&personal, &config, &context, &mut import.left_behind)?;
        for wanted in preferences.models.iter().filter(|_| config.model.is_none()) {
            import.plan_model(wanted, &config);
        }
        Ok(import)
    }

    fn plan_servers(&mut self, servers: Vec<PlannedServer>) {
        for server in servers {
            match server.plan {
                ServerPlan::Add(_) => self.servers.push(server),
                ServerPlan::Present { is_same: true } => {}
                _ => self.left_behind.push(format!(
                    "the server {}: {}",
                    server.name,
                    server.remarks.join("; ")
                )),
            }
        }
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
            && self.plugins.is_empty()
            && self.allow_rules.is_empty()
            && self.model.is_none()
    }

    /// Lists what is to be brought over: each kind of thing, with a line for each of that kind.
    fn contents(&self) -> Vec<(&'static str, Vec<String>)> {
        let mut rows = Vec::new();
        for files in self.files.chunk_by(|a, b| a.kind == b.kind) {
            rows.push((files[0].kind, files.iter().map(|file| file.name.clone()).collect()));
        }
        let servers = self
            .servers
            .iter()
            .map(|server| format!("{}: {}", server.name, server.remarks.join("; ")));
        let allow_rules = self.allow_rules.iter().map(|rule| format!("{rule} ({})", rule.lifetime));
        rows.extend([
            ("hooks", self.hooks.iter().flat_map(|hooks| hooks.new_hooks.clone()).collect()),
            ("servers", servers.collect()),
            ("plugins", self.plugins.clone()),
            ("allow rules", allow_rules.collect()),
            ("model", Vec::from_iter(self.model.iter().map(|(name, _)| name.to_string()))),
        ]);
        rows.retain(|(_, lines)| !lines.is_empty());
        rows
    }

    /// Returns the question that lists everything, and asks whether to bring it over.
    pub fn question(&self) -> Question {
        let mut fields = Vec::new();
        for (kind, lines) in self.contents() {
            let are_names = self.files.iter().any(|file| file.kind == kind);
            fields.push((kind.into(), lines.join(if are_names { ", " } else { "\n" })));
        }
        if !self.left_behind.is_empty() {
            fields.push(("left behind".into(), self.left_behind.join("\n")));
        }
        let heading = vec!["Bring your setup over from Claude Code and Codex?".into()];
        Question::yes_or_no(
            "import?",
            heading,
            "their files stay as they are",
            Preview::Fields(fields),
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
        let config = conversation.engine.config();
        let path = &config.source.path;
        let mut results = Vec::from_iter(self.files.iter().map(FileImport::perform));
        results.extend(self.servers.iter().map(|server| server.perform(path)));
        results.extend(self.hooks.iter().map(HookImport::perform));
        results.extend(self.plugins.iter().map(|id| config::save_plugin(path, id)));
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
        let counts =
            self.contents().into_iter().map(|(kind, lines)| format!("{kind} ({})", lines.len()));
        let (folder, counts) =
            (config.personal_folder.display(), Vec::from_iter(counts).join(", "));
        let mut report = Report::good(format!("Your setup is now in {folder}: {counts}."));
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
