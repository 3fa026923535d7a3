//! Typed settings, read from the user's `config.yaml` and the `.env` beside it.

mod agent;
mod auth;
mod edit;
mod endpoint;
mod hooks;
mod managed;
mod mcp;
mod policy;
mod presets;
mod project;
mod provider;
mod sandbox;
mod selection;
mod server;
mod services;
mod skills;
mod storage;
mod template;
mod tools;
mod vars;

use std::{
    env,
    path::{Path, PathBuf, absolute},
    sync::Arc,
};

pub use agent::{Agent, MAIN_AGENT};
pub use auth::{Auth, ClientAuth, Grant, OAuth};
pub use edit::{
    save_airgap, save_disabled_tool, save_enabled, save_model, save_risk, save_server,
    save_server_value, save_starter, save_variable,
};
pub use endpoint::{Endpoint, Launch, Remote, RemoteKind, is_client_header, server_url, url_entry};
pub use managed::Managed;
pub use mcp::{McpFlags, McpSettings, ReviewMode};
pub use policy::{PolicySettings, QuarantineMode, Threshold};
pub use presets::{PRESETS, Preset};
pub use project::{ProjectConfig, ProjectDigests};
pub use provider::{Effort, ModelName, Price, Protocol, Provider};
pub use sandbox::{Limits, Paths, SandboxSettings, ServerSandbox};
pub use selection::{Selection, Tag};
pub use server::{LONGEST_NAME, Server, Wanted, is_server_name};
pub use storage::StorageSettings;
pub use template::Template;
pub use tools::check_tool;
pub use vars::Vars;

use crate::{
    error::{Error, Result},
    hooks::{Automation, Hook},
    skills::Skills,
    store::{self, Dirs},
    text,
    types::{DefinedBy, NamePattern},
    yaml::{Field, Findings, Table, tree},
};
use hooks::Known;
use services::Services;

/// The config file, and whether the user named it, in which case it must exist.
#[derive(Debug, Clone)]
pub struct Source {
    pub path: PathBuf,
    named: bool,
    flags: McpFlags,
}

impl Source {
    pub fn locate(flag: Option<PathBuf>, flags: McpFlags, dirs: &Dirs) -> Result<Self> {
        let from_env =
            || env::var_os("WEIR_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        Ok(match flag.or_else(from_env) {
            Some(path) => Self {
                path: absolute(&path).map_err(|error| Error::io("find", &path, error))?,
                named: true,
                flags,
            },
            None => Self { path: dirs.config.join("config.yaml"), named: false, flags },
        })
    }
}

/// How the REPL says that it needs the user.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notify {
    Bell,
    Desktop,
    Off,
}

#[derive(Debug)]
pub struct Config {
    pub source: Source,
    pub vars: Arc<Vars>,
    pub model: Option<ModelName>,
    pub effort: Option<Effort>,
    pub notify: Notify,
    pub providers: Vec<Provider>,
    pub policy: PolicySettings,
    pub sandbox: SandboxSettings,
    pub storage: StorageSettings,
    pub servers: Vec<Server>,
    pub mcp: McpSettings,
    pub services: Services,
    pub skills: Skills,
    /// Not those of a project's, which join `skills` later.
    own_skill_files: Vec<PathBuf>,
    /// `main` is always among them.
    pub agents: Vec<Arc<Agent>>,
    pub hooks: Vec<Arc<Hook>>,
    pub automations: Vec<Arc<Automation>>,
    /// By the names that the model would call them.
    pub disabled_tools: Vec<NamePattern>,
    pub warnings: Vec<String>,
}

impl Config {
    /// Starts and writes nothing, and reports all mistakes at once.
    pub fn load(source: Source, workspace: &Path) -> Result<Self> {
        let text = match store::read_text(&source.path)? {
            None if source.named => {
                let problem = format!("the config file {} does not exist", source.path.display());
                return Err(Error::usage(problem).hint("Check --config and WEIR_CONFIG."));
            }
            text => text.unwrap_or_default(),
        };
        let (managed, mut services) = Managed::load(workspace)?;
        let vars = Arc::new(Vars::load(source.path.parent().unwrap_or(Path::new("/")), workspace)?);
        let tree = parse(&source.path, &text)?;

        let findings = Findings::default();
        let mut top = findings.root(&tree).table();
        let providers = provider::read_all(top.take("providers"), &vars);
        let model = top.take("model").and_then(|field| provider::read_model(&field, &providers));
        let effort = top.read("effort", Field::parse);
        let ways = [("bell", Notify::Bell), ("desktop", Notify::Desktop), ("off", Notify::Off)];
        let notify = top.read("notify", |field| field.word(&ways)).unwrap_or(Notify::Bell);
        let mut section = Table::of(top.take("policy"));
        services.absorb(&source.path, top.take("services"), &mut section, &vars);
        let policy = policy::read(section, managed);
        let sandbox = sandbox::read(top.take("sandbox"), &vars);
        let storage = storage::read(top.take("storage"));
        let (servers, mcp) = mcp::read(top.take("mcp"), &services, &vars);
        let disabled_tools = tools::read_disabled(top.take("tools"), &servers);
        let known = Vec::from_iter(&servers);
        let entries = top.take("agents").map(|field| field.entries()).unwrap_or_default();
        let mut agents = Vec::from_iter(
            entries.iter().map(|(name, field)| agent::read(name, field, Some(&providers), &known)),
        );
        if agents.iter().all(|agent| agent.name != MAIN_AGENT) {
            agents.insert(0, Agent::main().into());
        }
        let mut skills = skills::read(top.take("skills"), &servers);
        let mut warnings = Vec::new();
        for folder in ["skills", "commands"].map(|name| vars.folder().join(name)) {
            skills.extend(skills.in_folder(&folder, Path::new("/"), &mut warnings));
        }
        let own_skill_files = skills.all.iter().filter_map(|skill| skill.file()).collect();
        let known = Known {
            servers: known,
            agents: agents.iter().map(Arc::as_ref).collect(),
            skills: skills.all.iter().map(Arc::as_ref).collect(),
        };
        let hooks = known.hooks(top.take("hooks"), DefinedBy::User);
        let automations = known.automations(top.take("automations"));
        top.finish();

        // A skill that was skipped may be the cause of a mistake.
        let with_skipped = |error: Error| warnings.iter().fold(error, Error::hint);
        warnings.extend(findings.into_warnings(&source.path).map_err(with_skipped)?);
        Ok(Self {
            source,
            vars,
            model,
            effort,
            notify,
            providers,
            policy,
            sandbox,
            storage,
            servers,
            mcp,
            services,
            skills,
            own_skill_files,
            agents,
            hooks,
            automations,
            disabled_tools,
            warnings,
        })
    }

    /// Tells each server what the other sections want of it.
    pub fn brief_servers(&mut self) {
        let of_hooks = self.hooks.iter().map(|hook| &hook.trigger);
        let triggers = of_hooks.chain(self.automations.iter().map(|one| &one.trigger));
        let address = |server: &Server| server.address().trim_end_matches('/').to_owned();
        let names = Vec::from_iter(
            self.servers
                .iter()
                .map(|server| (address(server), [server.name.clone(), server.ns.clone()])),
        );
        for server in &mut self.servers {
            // Programs that are started alike may still differ in their `env`.
            let is_same = |(other, [name, _]): &&(String, [String; 2])| {
                *name == server.name || server.host().is_some() && *other == address(server)
            };
            let services = server.services.iter().map(|(name, _)| name);
            server.aliases = names
                .iter()
                .filter(is_same)
                .flat_map(|(_, names)| names)
                .chain(services)
                .cloned()
                .collect();
            let sources = self.skills.sources.iter().filter(|source| source.server == server.name);
            server.wanted = Wanted {
                subscriptions: triggers
                    .clone()
                    .flat_map(|trigger| trigger.resources_of(&server.name))
                    .collect(),
                skills: sources.cloned().collect(),
            };
        }
    }

    /// Returns a configured provider, or a preset as its vendor's variables leave it.
    pub fn provider(&self, name: &str) -> Result<Provider> {
        let mut provider = provider::find(name, &self.providers)?;
        let preset = PRESETS.iter().find(|preset| provider.is_preset && preset.name == name);
        let Some(hosted) = preset.and_then(|preset| preset.hosted.as_ref()) else {
            return Ok(provider);
        };
        for variable in hosted.gateway_variables() {
            // With `--config ./ci.yaml`, the `.env` beside the config is the repository's own.
            if self.source.named && self.vars.is_set_by_workspace(variable) {
                return Err(Error::usage(format!(
                    "{variable} is set in {}, and a project's file cannot choose where the model is \
                     reached; set it in the environment, or give the provider a `url`",
                    self.vars.dotenv_path().display()
                )));
            }
        }
        hosted.follow_gateway_variables(&mut provider, &self.vars);
        Ok(provider)
    }

    pub fn agent(&self, name: &str) -> Result<Arc<Agent>> {
        self.agents.iter().find(|agent| agent.name == name).cloned().ok_or_else(|| {
            let known: Vec<&str> = self.agents.iter().map(|agent| agent.name.as_str()).collect();
            let advice = text::did_you_mean(name, &known);
            Error::usage(format!("there is no agent `{name}`; {advice}"))
        })
    }

    /// The agents that are granted any of a server.
    pub fn holders(&self, server: &str) -> Vec<&str> {
        self.agents
            .iter()
            .filter(|agent| agent.has_server(server))
            .map(|agent| agent.name.as_str())
            .collect()
    }

    /// The config itself and every file that it reads.
    pub fn files(&self) -> Vec<PathBuf> {
        let of_providers = self
            .providers
            .iter()
            .flat_map(Provider::templates)
            .flat_map(|template| self.vars.files_read_by(template));
        let of_servers = self.servers.iter().flat_map(|server| {
            let named = server
                .templates()
                .into_iter()
                .flat_map(|template| server.vars.files_read_by(template));
            named.chain(server.auth_files())
        });
        of_providers
            .chain(of_servers)
            .chain([self.source.path.clone(), self.vars.dotenv_path()])
            .chain(self.policy.managed.files.iter().cloned())
            .chain(self.services.files())
            .chain(self.own_skill_files.iter().cloned())
            .collect()
    }
}

fn parse(path: &Path, text: &str) -> Result<tree::Node> {
    tree::parse(text).map_err(|error| {
        Error::usage(format!("{} is not valid YAML", path.display())).because(error)
            .hint("Indent with spaces, and quote a value that starts with * or holds `: ` or, in [ ], `${`.")
    })
}
