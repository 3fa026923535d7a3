//! The allow rules, the model and the plugins in the settings of Claude Code and Codex.

use std::path::Path;

use crate::{
    config::{
        Effort, ServerConfig,
        other_agents::{
            PersonalFolders,
            codex_rules::{self, CodexDecision},
            installed_plugins::{PLUGINS_KEY, enabled_plugins, plugin_switches},
            other_keys,
            output_styles::STYLE_KEY,
            permission::{Permission, PermissionContext, find_servers, split_mcp_name, split_rule},
            read_settings,
        },
    },
    error::Result,
    policy::{Rule, RuleTarget},
    protocol::RuleLifetime,
    skills::find_files,
    store,
    text::mask,
    types::{Access, NamePattern, ToolName},
    yaml::Node,
};

/// The keys that are brought over or read in place, or that hold only a program's own bookkeeping.
const CLAUDE_KEYS: [&str; 9] = [
    PLUGINS_KEY,
    STYLE_KEY,
    "extraKnownMarketplaces",
    "$schema",
    "permissions",
    "hooks",
    "model",
    "effortLevel",
    "feedbackSurveyState",
];
const CODEX_KEYS: [&str; 8] = [
    "hooks",
    "model",
    "model_reasoning_effort",
    "mcp_servers",
    "projects",
    "notice",
    "permissions",
    "default_permissions",
];

/// The model that another agent is set to use.
pub struct WantedModel {
    /// The names of the presets that may serve it, the likeliest first.
    pub providers: &'static [&'static str],
    /// Its name, or for Claude an alias such as `opus`.
    pub name: String,
    pub effort: Option<Effort>,
}

/// What the settings of other agents have, apart from servers, hooks and restrictions.
#[derive(Default)]
pub struct Preferences {
    pub allow_rules: Vec<Rule>,
    pub models: Vec<WantedModel>,
    pub plugins: Vec<String>,
    /// What cannot be brought over.
    pub left_behind: Vec<String>,
}

impl Preferences {
    /// Reads the user's settings. `local_settings` is their own file in the project at `root`.
    pub fn read(
        personal: &PersonalFolders,
        root: &Path,
        local_settings: Option<&Path>,
        servers: &[ServerConfig],
    ) -> Result<Self> {
        let mut found = Self::default();
        // A file that cannot be read is reported where its rules are read.
        let read = |file: &Path| read_settings(file).ok().flatten();
        if let Some(settings) = read(&personal.claude.join("settings.json")) {
            let context =
                PermissionContext { project: root, settings_folder: &personal.claude, servers };
            found.add_claude_allow_rules(&settings, &context, RuleLifetime::Everywhere);
            found.add_model(&settings, "effortLevel", &["anthropic"]);
            found.plugins = enabled_plugins(&plugin_switches([&settings]));
            let permissions = settings.get(&["permissions"]).unwrap_or(&Node::Null);
            let others = [
                other_keys(&settings, &CLAUDE_KEYS),
                other_keys(permissions, &["allow", "deny", "ask"]),
            ];
            found.leave_keys("Claude Code's", others.concat());
        }
        if let Some(settings) = local_settings.and_then(read) {
            let context = PermissionContext { project: root, settings_folder: root, servers };
            found.add_claude_allow_rules(&settings, &context, RuleLifetime::Project);
        }
        if let Some(config) = read(&personal.codex.join("config.toml")) {
            let mut others = other_keys(&config, &CODEX_KEYS);
            match config.get(&["model_provider"]).and_then(Node::text) {
                None | Some("openai") => {
                    found.add_model(&config, "model_reasoning_effort", &["chatgpt", "openai"])
                }
                Some(_) => others.push("model"),
            }
            found.leave_keys("Codex's", others);
        }
        for file in find_files(
            &personal.codex.join("rules"),
            &["rules"],
            "/".as_ref(),
            &mut found.left_behind,
        ) {
            let (rules, _) = codex_rules::read(&store::read_text(&file)?.unwrap_or_default());
            for target in rules
                .iter()
                .filter(|rule| rule.decision == CodexDecision::Allow)
                .flat_map(|rule| rule.targets())
            {
                found.add_allow_rule(&target, &target, RuleLifetime::Everywhere);
            }
        }
        if let Some(state) = read(&personal.claude_json) {
            found.leave_choices_of_projects(&state, root, servers);
        }
        for (path, what) in [
            (
                personal.claude.join("output-styles"),
                "the output styles that Claude Code is not set to use",
            ),
            (
                personal.claude.join("keybindings.json"),
                "Claude Code's key bindings; weir has `keys` in its config",
            ),
        ] {
            found.left_behind.extend(path.exists().then(|| what.into()));
        }
        Ok(found)
    }

    /// Names the choices for single projects that Claude Code keeps in its file of servers.
    fn leave_choices_of_projects(&mut self, state: &Node, root: &Path, servers: &[ServerConfig]) {
        for (folder, project) in state.get(&["projects"]).map(Node::entries).unwrap_or_default() {
            let list = |key: &str| project.get(&[key]).map(Node::texts).unwrap_or_default();
            for name in list("disabledMcpServers") {
                if !find_servers(servers, name).is_empty() {
                    self.left_behind.push(format!(
                        "that the server {name} is switched off in {folder}; `weir mcp disable` switches it off"
                    ));
                }
            }
            if Path::new(folder).starts_with(root) {
                let mut keys = vec!["allowedTools", "disabledMcpjsonServers", "ignorePatterns"];
                keys.retain(|key| !list(key).is_empty());
                self.leave_keys("this project's", keys);
            }
        }
    }

    fn add_model(&mut self, settings: &Node, effort_key: &str, providers: &'static [&'static str]) {
        let effort =
            settings.get(&[effort_key]).and_then(Node::text).and_then(|word| word.parse().ok());
        let name = settings.get(&["model"]).and_then(Node::text);
        self.models.extend(name.map(|name| WantedModel { providers, name: name.into(), effort }));
    }

    fn leave_keys(&mut self, whose: &str, keys: Vec<&str>) {
        if !keys.is_empty() {
            self.left_behind.push(format!("{whose} settings {}", keys.join(", ")));
        }
    }

    fn add_claude_allow_rules(
        &mut self,
        settings: &Node,
        context: &PermissionContext<'_>,
        lifetime: RuleLifetime,
    ) {
        for written in settings.get(&["permissions", "allow"]).map(Node::texts).unwrap_or_default()
        {
            match context.translate(written) {
                Permission::Targets(targets) if targets.is_empty() => self
                    .left_behind
                    .push(format!("the allow rule {written}: weir has no such tool")),
                _ if written.starts_with("mcp__")
                    && find_servers(context.servers, split_mcp_name(written).0).is_empty() =>
                {
                    let advice = "if it is this project's, trust the project and run `weir import`";
                    self.left_behind.push(format!(
                        "the allow rule {written}: weir has no such server; {advice}"
                    ))
                }
                // A wildcard that weir lacks is widened, which is right only for a deny rule.
                Permission::Targets(targets) if !is_widened(written) => {
                    for target in targets {
                        self.add_allow_rule(written, &target, lifetime);
                    }
                }
                Permission::Agent(_) | Permission::Skill(_) => {}
                _ => self
                    .left_behind
                    .push(format!("the allow rule {written}: weir's rules cannot say that")),
            }
        }
    }

    fn add_allow_rule(&mut self, written: &str, target: &str, lifetime: RuleLifetime) {
        // weir's rules name how a command starts, which is safe to widen only within the sandbox.
        let exact = target.strip_prefix("command '").and_then(|rest| rest.strip_suffix('\''));
        let as_start = exact.map(|words| format!("command {words}"));
        let problem = match format!("allow {}", as_start.as_deref().unwrap_or(target)).parse() {
            _ if mask::apply(target) != target => "it contains a credential",
            Ok(Rule { target: RuleTarget::Command { access, .. }, .. })
                if exact.is_some() && access > Access::Write =>
            {
                "weir's rule would also allow any further arguments"
            }
            Ok(Rule { target: RuleTarget::Tool(tool), .. }) if tool.matches("web_fetch") => {
                "weir allows each host by its name"
            }
            Ok(Rule { target: RuleTarget::Tool(tool), .. }) if tool.matches("web_search") => {
                "weir searches through a server, such as that of `weir mcp add exa`"
            }
            // The other built-in tools only read, and do not ask.
            Ok(Rule { target: RuleTarget::Tool(NamePattern::Exact(tool)), .. })
                if !["run_shell", "edit_file", "write_file"].contains(&&*tool)
                    && !tool.starts_with(ToolName::MCP_PREFIX) =>
            {
                return;
            }
            Ok(Rule { target: RuleTarget::Write(_), .. }) => {
                "Shift+Tab lets edits run without asking"
            }
            Ok(rule) => return self.allow_rules.push(Rule { lifetime, ..rule }),
            Err(_) => "weir allows a command only by its first words",
        };
        self.left_behind.push(format!("the allow rule {}: {problem}", mask::apply(written)));
    }
}

fn is_widened(rule: &str) -> bool {
    match split_rule(rule) {
        ("Bash", _) => false,
        ("WebFetch", domain) => {
            domain.trim_start_matches("domain:").trim_start_matches("*.").contains('*')
        }
        (tool, detail) => {
            detail.contains(['?', '[']) || tool.trim_end_matches('*').contains('*') || tool == "*"
        }
    }
}
