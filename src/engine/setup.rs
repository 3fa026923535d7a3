//! What is known before anything runs: the folders, the config and the command-line options.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{ResumeChoice, UserPresence};
use crate::{
    config::{
        self, AutoApprove, Config, Effort, McpFlags, ProjectConfig,
        other_agents::{ProjectFolders, installed_plugins::enabled_plugins, plugins::Plugins},
    },
    error::Result,
    gate::{Rulebook, managed_rules},
    policy::{Policy, Rule, RuleEffect, RuleSource, RuleTarget},
    store::Dirs,
    tools, trust,
    types::{HostPattern, NamePattern},
    workspace::{Task, Workspace},
};

/// The repository's own config if it is not trusted, or the error from reading it.
pub type UntrustedConfig = Result<Option<ProjectConfig>>;

/// The folders, the workspace and the config from which an engine starts.
///
/// Commands that only inspect things use it without starting an engine.
pub struct Setup {
    pub dirs: Dirs,
    pub workspace: Arc<Workspace>,
    pub config: Config,
    pub untrusted: UntrustedConfig,
}

/// Reads the user's config, and merges the project's config into it if that is trusted.
pub(super) fn read_config(
    source: config::ConfigSource,
    workspace: &Workspace,
    dirs: &Dirs,
) -> Result<(Config, UntrustedConfig)> {
    let root = workspace.root();
    let mut config = Config::load(source, root)?;
    let project = match workspace.has_usable_root().then(|| ProjectConfig::read(root, &config)) {
        Some(Ok(project)) if project.files.is_empty() => {
            Ok(project.apply_if_trusted(&mut config, &[]))
        }
        // An unreadable trust file is an error, because the trusted config may have set limits.
        Some(Ok(project)) => {
            Ok(project.apply_if_trusted(&mut config, &trust::load(workspace, dirs)?))
        }
        Some(Err(error)) => {
            // A slip in `.mcp.json` must not switch off the guards that other files have.
            if let Ok(rest) = ProjectConfig::read_files_of_other_agents(root, &config) {
                rest.apply_if_trusted(&mut config, &trust::load(workspace, dirs)?);
            }
            Err(error)
        }
        None => Ok(None),
    };
    Plugins::read(&enabled_plugins(&config.plugins), root, &config).apply(&mut config);
    tools::check_step_arguments(&config)?;
    config.apply_flags()?;
    config.resolve_server_references();
    let (start, repository) = (workspace.start(), workspace.repository_root());
    config.add_restrictions_of_other_agents(ProjectFolders { root, start, repository })?;
    managed_rules(&config, workspace)?;
    Ok((config, project))
}

impl Setup {
    /// Finds the workspace that contains `start`, and reads the config. It starts and writes
    /// nothing.
    pub fn load(start: &Path, config: Option<PathBuf>, flags: McpFlags) -> Result<Self> {
        let dirs = Dirs::locate()?;
        let workspace = Workspace::open(start, &dirs)?;
        let (config, untrusted) =
            read_config(config::ConfigSource::locate(config, flags, &dirs)?, &workspace, &dirs)?;
        workspace.apply_config(&config);
        Ok(Self { dirs, workspace: workspace.into(), config, untrusted })
    }

    /// Opens a task's copy as the workspace, and reads the config for it.
    pub fn for_task(task: &Task, source: config::ConfigSource, dirs: &Dirs) -> Result<Self> {
        let workspace = task.open_copy()?;
        let (config, untrusted) = read_config(source, &workspace, dirs)?;
        workspace.apply_config(&config);
        Ok(Self { dirs: dirs.clone(), workspace: workspace.into(), config, untrusted })
    }

    /// Reads the project's config and skills afresh, whether or not they are trusted.
    pub fn read_whole_project(&self) -> Result<Option<ProjectConfig>> {
        if !self.workspace.has_usable_root() {
            return Ok(None);
        }
        // `self.config` already contains the trusted parts, which would clash with themselves.
        let root = self.workspace.root();
        let users_config = Config::load(self.config.source.clone(), root)?;
        Ok(Some(ProjectConfig::read(root, &users_config)?)
            .filter(|project| !project.files.is_empty()))
    }

    /// Returns the rulebook and the policy that a run with no flags would start with.
    pub fn saved_policy(&self) -> Result<(Rulebook, Policy)> {
        let policy = tokio::sync::watch::Sender::new(Policy::new(&self.config.policy));
        let rulebook =
            Rulebook::open(policy.clone(), &self.dirs, self.workspace.clone(), &self.config)?;
        Ok((rulebook, policy.borrow().clone()))
    }

    /// Returns the warnings to show at startup.
    pub fn warnings(&self, presence: UserPresence, options: &EngineOptions) -> Vec<String> {
        let mut warnings = self.config.warnings.clone();
        if !self.workspace.has_usable_root() && !options.is_throwaway {
            let root = self.workspace.root().display();
            warnings.push(format!(
          "{root} is or contains your home folder, so there is no workspace: weir asks before every read, write and command"
      ));
        }
        match &self.untrusted {
            // With a person present, weir asks about it instead.
            Ok(Some(project)) if presence == UserPresence::Unattended => warnings.push(format!(
                "{} is ignored until you have trusted its current content; see `weir trust`",
                project.files.join(" and ")
            )),
            Ok(_) => {}
            Err(error) => warnings.push(format!("the project's config is ignored: {error}")),
        }
        warnings
    }
}

/// The command-line options that override or add to the config.
#[derive(Debug, Default)]
pub struct EngineOptions {
    /// An alias, or `provider/model`.
    pub model: Option<String>,
    pub agent: Option<String>,
    pub effort: Option<Effort>,
    pub local: bool,
    /// Whether to choose a model only once an automation needs one.
    pub defers_model: bool,
    pub resume: ResumeChoice,
    pub plan_mode: bool,
    pub auto_approve: Option<AutoApprove>,
    pub airgap: bool,
    pub allow_trifecta: bool,
    pub allow_tools: Vec<NamePattern>,
    pub deny_tools: Vec<NamePattern>,
    pub allow_hosts: Vec<HostPattern>,
    pub add_folders: Vec<PathBuf>,
    pub no_sandbox: bool,
    /// Whether `--throwaway` was given.
    pub is_throwaway: bool,
    pub max_steps: Option<NonZeroUsize>,
    /// In US dollars.
    pub budget: Option<f64>,
    pub check: Option<String>,
    pub appended_prompt: Option<String>,
    /// How many tasks are to work on the first prompt.
    pub attempts: Option<usize>,
    /// Present for a task that another engine starts.
    pub inheritance: Option<super::tasks::Inheritance>,
}

impl EngineOptions {
    /// Returns the config's policy with these options applied.
    pub(super) fn policy(&self, config: &Config, workspace: &Workspace) -> Result<Policy> {
        let mut policy = Policy::new(&config.policy);
        policy.auto_approve = self.auto_approve.unwrap_or(policy.auto_approve);
        policy.airgap |= self.airgap;
        policy.allow_trifecta |= self.allow_trifecta;
        policy.has_workspace = workspace.has_usable_root();
        if self.is_throwaway {
            config.policy.managed.check_throwaway()?;
            policy.is_throwaway = true;
        }
        policy.rules.extend(self.inheritance.iter().flat_map(|given| given.rules.clone()));
        for tool in &self.allow_tools {
            config::check_tool(tool)?;
            policy.rules.push(Rule::allow(RuleTarget::Tool(tool.clone()), RuleSource::Flag));
        }
        for tool in &self.deny_tools {
            config::check_tool(tool)?;
            let allowing = Rule::allow(RuleTarget::Tool(tool.clone()), RuleSource::Flag);
            policy.rules.push(Rule { effect: RuleEffect::Deny, ..allowing });
        }
        for host in &self.allow_hosts {
            policy.rules.push(Rule::allow(RuleTarget::Host(host.clone()), RuleSource::Flag));
        }
        Ok(policy)
    }
}
