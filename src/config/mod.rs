//! Typed settings, read from the user's `config.yaml` and the `.env` next to it.

mod agent;
mod argument_mapping;
mod auth;
mod aws_profile;
mod call_limits;
mod contracts;
mod edit;
mod editor_servers;
mod endpoint;
mod events;
mod hooks;
mod key;
mod keys;
mod managed;
mod mcp;
mod mcp_json;
mod model_aliases;
pub mod other_agents;
mod platforms;
mod policy;
mod presets;
mod project;
mod provider;
mod provider_access;
mod sandbox;
mod selection;
mod server;
mod services;
mod skills;
mod steps;
mod storage;
mod subfolders;
mod template;
mod tools;
mod vars;

use std::{
    env,
    path::{Path, PathBuf, absolute},
    sync::Arc,
};

pub use agent::{AgentConfig, Instruction, MAIN_AGENT};
pub use argument_mapping::ArgumentMapping;
pub use auth::{AauthIdentity, Auth, ClientAuth, Grant, OAuth};
pub use aws_profile::{AwsCredentialProcess, AwsProfile, AwsSso, aws_variable};
pub use call_limits::{Breaker, CallLimits, LimitOwner, Rate};
pub use contracts::{Contract, ContractKind, ContractParameter};
pub use edit::{
    remove_contracts_of, save_airgap, save_disabled_tool, save_enabled, save_model, save_plugin,
    save_risk, save_search, save_server, save_server_value, save_starter, save_variable,
};
pub use editor_servers::{EditorEndpoint, EditorServer};
pub use endpoint::{
    RemoteEndpoint, RemoteKind, ServerEndpoint, StdioEndpoint, is_client_header, server_url,
    url_entry,
};
pub use events::EventSubscription;
pub use key::Key;
pub use keys::{ACTIONS, Action, KeyBindings};
pub use managed::ManagedPolicy;
pub use mcp::{McpFlags, McpSettings, ReviewMode};
pub use model_aliases::ModelAliases;
pub use other_agents::{OtherAgentRule, instruction_rules::InstructionRule};
pub use platforms::Platform;
pub use policy::{AutoApprove, PolicySettings, QuarantineMode};
pub use presets::{CHATGPT, PRESETS, ProviderPreset};
pub use project::{ProjectConfig, ProjectDigests};
pub use provider::{Effort, ModelName, Price, Provider, ProviderProtocol};
pub use sandbox::{ExtraPaths, SandboxLimits, SandboxSettings, ServerSandbox};
pub use selection::{Tag, ToolSelection};
pub use server::{ServerConfig, ServerUses, is_server_name, valid_server_name};
pub use storage::StorageSettings;
pub use subfolders::ProjectPlace;
pub use template::Template;
pub use tools::check_tool;
pub use vars::Vars;

use crate::{
    error::{Error, Result},
    hooks::{Automation, Hook},
    skills::{Skills, without_repeated_names},
    store::{self, Dirs},
    text,
    types::{DefinedBy, NamePattern},
    yaml::{Diagnostics, Field, Table, tree},
};
use hooks::KnownNames;
use model_aliases::KnownModels;
use other_agents::{
    OtherAgentRestrictions, header_hooks::HeaderHookReader, personal::PersonalSetup,
};
use services::Services;

/// The file next to the config that has the user's hooks as they were written for other agents.
pub const HOOKS_FILE: &str = "hooks.json";

/// Where the config comes from: a file, and the command-line flags that add to it.
#[derive(Debug, Clone)]
pub struct ConfigSource {
    pub path: PathBuf,
    /// Whether the user named the file, in which case it must exist.
    named: bool,
    flags: McpFlags,
}

impl ConfigSource {
    /// Chooses the config file: that of `--config`, that of `WEIR_CONFIG`, or the default one.
    pub fn locate(flag: Option<PathBuf>, flags: McpFlags, dirs: &Dirs) -> Result<Self> {
        let from_env = env::var_os("WEIR_CONFIG").filter(|path| !path.is_empty());
        let Some(path) = flag.or(from_env.map(PathBuf::from)) else {
            return Ok(Self { path: dirs.config.join("config.yaml"), named: false, flags });
        };
        let path = absolute(&path).map_err(|error| Error::io("find", &path, error))?;
        Ok(Self { path, named: true, flags })
    }

    /// Whether the user named the file.
    pub fn is_named(&self) -> bool {
        self.named
    }
}

/// How the REPL says that it needs the user.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NotifyMode {
    Bell,
    Desktop,
    Off,
}

/// The user's settings, checked and with defaults filled in.
///
/// [`Self::load`] reads the user's file under the limits of the managed policy. A trusted
/// [`ProjectConfig`] and the command-line flags are added afterwards. Values with `${…}` stay as
/// [`Template`]s until they are used.
#[derive(Debug)]
pub struct Config {
    pub source: ConfigSource,
    pub vars: Arc<Vars>,
    pub model: Option<ModelName>,
    pub model_aliases: ModelAliases,
    pub effort: Option<Effort>,
    pub notify: NotifyMode,
    pub keys: KeyBindings,
    /// The command that checks the model's changes.
    pub check: Option<String>,
    pub providers: Vec<Provider>,
    pub policy: PolicySettings,
    pub sandbox: SandboxSettings,
    pub storage: StorageSettings,
    pub servers: Vec<ServerConfig>,
    pub mcp: McpSettings,
    /// The AAuth identity of `mcp.aauth`.
    shared_identity: Option<Auth>,
    pub services: Services,
    pub skills: Skills,
    /// The user's own plugins of Claude Code's, as `NAME@MARKETPLACE`, and whether each is switched on.
    pub plugins: Vec<(String, bool)>,
    /// The folders of those, and of a trusted project's.
    plugin_folders: Vec<PathBuf>,
    /// The folder of the user's personal agents, rules and hooks.
    pub personal_folder: PathBuf,
    /// The files of the user's personal skills, agents, rules and hooks, and of displaced servers.
    personal_files: Vec<PathBuf>,
    pub instruction_rules: Vec<InstructionRule>,
    /// The instructions of the built-in output style that the project chooses.
    pub built_in_style: Option<&'static str>,
    /// The folders of the workspace whose own config is in effect, or as much of it as can be.
    pub subfolders_in_use: Vec<PathBuf>,
    /// The hooks that run only when weir starts in another folder of the workspace.
    pub hooks_of_other_folders: Vec<Arc<Hook>>,
    pub other_agents: OtherAgentRestrictions,
    /// What other agents would use here, and weir does not.
    pub not_used: Vec<String>,
    /// The environment variables that a trusted project sets for sandboxed commands.
    pub project_variables: Vec<(String, String)>,
    /// The agents, which always include `main`.
    pub agents: Vec<Arc<AgentConfig>>,
    pub hooks: Vec<Arc<Hook>>,
    pub automations: Vec<Arc<Automation>>,
    /// The tools that are hidden from the model, by the names that it would call them.
    pub disabled_tools: Vec<NamePattern>,
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads the config, and reports all of its errors at once. It starts and writes nothing.
    pub fn load(source: ConfigSource, workspace: &Path) -> Result<Self> {
        let text = match store::read_text(&source.path)? {
            None if source.named => {
                let problem = format!("the config file {} does not exist", source.path.display());
                return Err(Error::usage(problem).hint("Check --config and WEIR_CONFIG."));
            }
            text => text.unwrap_or_default(),
        };
        Self::from_text(&text, source, workspace)
    }

    /// Reads `text` as if it were the content of the config file.
    pub fn from_text(text: &str, source: ConfigSource, workspace: &Path) -> Result<Self> {
        let (managed, mut services) = ManagedPolicy::load(workspace)?;
        let vars = Arc::new(Vars::load(source.path.parent().unwrap_or(Path::new("/")), workspace)?);
        let tree = parse(&source.path, text)?;

        let findings = Diagnostics::default();
        let mut top = findings.root(&tree).table();
        let providers = provider::read_all(top.take("providers"), &vars);
        let model_aliases = ModelAliases::read(top.take("models"), &providers);
        let models = KnownModels { providers: &providers, aliases: &model_aliases };
        let model = top.read("model", |field| models.read(field));
        let effort = top.read("effort", Field::parse);
        let check = top.read("check", |field| field.text().map(String::from));
        let modes = [
            ("bell", NotifyMode::Bell),
            ("desktop", NotifyMode::Desktop),
            ("off", NotifyMode::Off),
        ];
        let notify = top.read("notify", |field| field.one_of(&modes)).unwrap_or(NotifyMode::Bell);
        let keys = keys::read(top.take("keys"));
        let mut section = Table::of(top.take("policy"));
        services.add_file(&source.path, false, top.take("services"), &mut section, &vars);
        let policy = policy::read(section, managed);
        let sandbox = sandbox::read(top.take("sandbox"), &vars);
        let storage = storage::read(top.take("storage"));
        let (mut servers, mcp, shared_identity) = mcp::read(top.take("mcp"), &services, &vars);
        let mut section = Table::of(top.take("tools"));
        let overrides = section.take("overrides");
        contracts::read(top.take("search"), top.take("knowledge"), overrides, &mut servers);
        let disabled_tools = tools::read_disabled(section, &servers);
        let known = Vec::from_iter(&servers);
        let mut agents = Vec::new();
        for (name, field) in top.take("agents").iter().flat_map(Field::entries) {
            agents.push(agent::read(name, &field, Some(models), &known));
        }
        // Next to `--config ./ci.yaml`, folders with these names are the project's own sources.
        let is_in_project = source.named && vars.folder().starts_with(workspace);
        let folder = &if is_in_project { Dirs::locate()?.config } else { vars.folder().into() };
        let mut warnings = Vec::new();
        let personal = PersonalSetup::read(folder, workspace, &servers, &mut warnings)?;
        for agent in personal.agents {
            if agents.iter().all(|other| other.name != agent.name) {
                agents.push(agent);
            }
        }
        if agents.iter().all(|agent| agent.name != MAIN_AGENT) {
            agents.insert(0, AgentConfig::main().into());
        }
        let mut skills = skills::read(top.take("skills"), &servers);
        let mut of_files = Vec::new();
        for folder in ["skills", "commands"].map(|name| vars.folder().join(name)) {
            of_files.extend(skills.read_folder(&folder, Path::new("/"), &mut warnings));
        }
        skills.extend(without_repeated_names(of_files, &mut warnings));
        let mut personal_files = Vec::from_iter(skills.all.iter().filter_map(|skill| skill.file()));
        personal_files.extend(["agents", "rules", HOOKS_FILE].map(|name| folder.join(name)));
        let known = KnownNames {
            servers: known,
            agents: agents.iter().map(Arc::as_ref).collect(),
            skills: skills.all.iter().map(Arc::as_ref).collect(),
        };
        let mut hooks = known.hooks(top.take("hooks"), DefinedBy::User);
        hooks.extend(personal.hooks);
        let reader =
            HeaderHookReader { source: DefinedBy::User, project: workspace, servers: &servers };
        hooks.extend(agents.iter().flat_map(|agent| reader.of_agent(agent, &mut warnings)));
        hooks.extend(skills.all.iter().flat_map(|skill| reader.of_skill(skill, &mut warnings)));
        let mut plugins = Vec::new();
        for (id, field) in top.take("plugins").iter().flat_map(Field::entries) {
            plugins.extend(field.boolean().map(|is_on| (id.to_owned(), is_on)));
        }
        let automations = known.automations(top.take("automations"));
        top.finish();

        // A skill that was skipped may be the cause of an error.
        let with_skipped = |error: Error| warnings.iter().fold(error, Error::hint);
        warnings.extend(findings.into_warnings(&source.path).map_err(with_skipped)?);
        Ok(Self {
            source,
            vars,
            model,
            model_aliases,
            effort,
            notify,
            keys,
            check,
            providers,
            policy,
            sandbox,
            storage,
            servers,
            mcp,
            shared_identity,
            services,
            skills,
            plugins,
            plugin_folders: Vec::new(),
            personal_folder: folder.clone(),
            personal_files,
            not_used: personal.not_used,
            project_variables: Vec::new(),
            built_in_style: None,
            subfolders_in_use: Vec::new(),
            hooks_of_other_folders: Vec::new(),
            instruction_rules: personal.rules,
            other_agents: OtherAgentRestrictions::default(),
            agents,
            hooks,
            automations,
            disabled_tools,
            warnings,
        })
    }

    /// Fills in each server's `aliases`, `uses` and shared identity, which depend on the rest of the config.
    pub fn resolve_server_references(&mut self) {
        let of_hooks = self.hooks.iter().filter_map(|hook| hook.trigger.own());
        let of_automations = self.automations.iter().flat_map(|automation| &automation.trigger);
        let triggers: Vec<_> = of_hooks.chain(of_automations).collect();
        let address = |server: &ServerConfig| server.address().trim_end_matches('/').to_owned();
        let all = self.servers.clone();
        for server in &mut self.servers {
            server.share_identity(self.shared_identity.as_ref(), &self.vars);
            // Programs that are started alike may still differ in their `env`.
            let is_same = |other: &&ServerConfig| {
                other.name == server.name
                    || server.host().is_some() && address(other) == address(server)
            };
            let names =
                all.iter().filter(is_same).flat_map(|other| [&other.name, &other.namespace]);
            let services = server.services.iter().map(|(name, _)| name);
            server.aliases = names.chain(services).cloned().collect();
            let instructions =
                self.agents.iter().filter_map(|agent| agent.instruction.resource_of(&server.name));
            let uris = triggers.iter().flat_map(|trigger| trigger.resources_of(&server.name));
            let sources = self.skills.sources.iter().filter(|source| source.server == server.name);
            // Reading an event that nothing waits for would move the cursor past it.
            let (events, unused): (Vec<_>, _) = server
                .events
                .iter()
                .cloned()
                .partition(|event| triggers.iter().any(|trigger| trigger.on == event.topic()));
            for EventSubscription { name, emit, .. } in unused {
                self.warnings.push(format!(
                    "MCP server {}: the event {name} is not subscribed to, since no hook or \
                     automation has `on: {emit}`",
                    server.name
                ));
            }
            server.uses = ServerUses {
                subscriptions: uris.collect(),
                skills: sources.cloned().collect(),
                instructions: instructions.map(String::from).collect(),
                needs_events: !events.is_empty(),
                events,
            };
        }
    }

    /// Returns a configured provider, or a preset with its vendor's variables applied.
    pub fn provider(&self, name: &str) -> Result<Provider> {
        let mut provider = provider::find(name, &self.providers)?;
        let preset = ProviderPreset::named(name).filter(|_| provider.is_preset);
        let Some(hosted) = preset.and_then(|preset| preset.hosted.as_ref()) else {
            return Ok(provider);
        };
        for variable in hosted.address_variables() {
            // With `--config ./ci.yaml`, the `.env` next to the config is the repository's own.
            if self.source.named && self.vars.is_set_by_workspace(variable) {
                return Err(Error::usage(format!(
                    "{variable} is set in {}, and a project's file cannot choose the model's \
                     address; set it in the environment, or give the provider a `url`",
                    self.vars.dotenv_path().display()
                )));
            }
        }
        hosted.apply_variables(&mut provider, &self.vars).map_err(|why| provider.unusable(why))?;
        Ok(provider)
    }

    /// Returns the agent with this name, or an error that suggests another.
    pub fn agent(&self, name: &str) -> Result<Arc<AgentConfig>> {
        self.agents.iter().find(|agent| agent.answers_to(name)).cloned().ok_or_else(|| {
            let known: Vec<&str> = self.agents.iter().map(|agent| agent.name.as_str()).collect();
            let advice = text::did_you_mean(name, &known);
            Error::usage(format!("there is no agent `{name}`; {advice}"))
        })
    }

    /// Returns the names of the agents that can use this server.
    pub fn agents_using(&self, server: &str) -> Vec<&str> {
        let agents = self.agents.iter().filter(|agent| agent.has_server(server));
        agents.map(|agent| agent.name.as_str()).collect()
    }

    /// Returns the folder of each plugin and skill, and for an imported skill also the folder that it
    /// came from, since its text may name its scripts by that path.
    pub fn skill_folders(&self) -> Vec<PathBuf> {
        let mut folders = self.plugin_folders.clone();
        let originals = other_agents::PersonalFolders::locate().map(|own| own.skill_folders());
        for folder in self.skills.all.iter().filter_map(|skill| skill.folder()) {
            folders.push(folder.into());
            if let Ok(name) = folder.strip_prefix(self.personal_folder.join("skills")) {
                folders.extend(
                    originals
                        .iter()
                        .flatten()
                        .filter_map(|parent| parent.join(name).canonicalize().ok()),
                );
            }
        }
        folders
    }

    /// Returns the config file and every file that it reads.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files =
            self.vars.files_read_by(self.providers.iter().flat_map(Provider::templates));
        for auth in self.providers.iter().filter_map(|provider| provider.auth.as_ref()) {
            files.extend(auth.files(&self.vars));
        }
        if let Some(identity) = &self.shared_identity {
            files.extend(self.vars.files_read_by(identity.templates()));
            files.extend(identity.files(&self.vars));
        }
        files.extend(self.servers.iter().flat_map(ServerConfig::files));
        files.extend([self.source.path.clone(), self.vars.dotenv_path()]);
        files.extend_from_slice(&self.policy.managed.files);
        files.extend(self.services.files());
        files.extend_from_slice(&self.personal_files);
        files.extend_from_slice(&self.other_agents.personal_files);
        // A reload reads these again, so the model must not be able to change them.
        files.extend(self.source.flags.files.iter().filter_map(|path| absolute(path).ok()));
        files
    }
}

fn parse(path: &Path, text: &str) -> Result<tree::Node> {
    let hint = "Indent with spaces. Quote a value that starts with *, contains `: `, or has `${` inside [ ].";
    tree::parse(text).map_err(|error| {
        Error::usage(format!("{} is not valid YAML", path.display())).because(error).hint(hint)
    })
}
