//! What is known before anything runs: the folders, the config and the command-line options.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    ResumeChoice, UserPresence,
    project_configs::{self, UntrustedConfigs},
};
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

/// The folders, the workspace and the config from which an engine starts.
///
/// Commands that only inspect things use it without starting an engine.
pub struct Setup {
    pub dirs: Dirs,
    pub workspace: Arc<Workspace>,
    pub config: Config,
    pub untrusted: UntrustedConfigs,
}

/// Reads the user's config, and merges into it the project's configs that are trusted.
pub(super) fn read_config(
    source: config::ConfigSource,
    workspace: &Workspace,
    dirs: &Dirs,
) -> Result<(Config, UntrustedConfigs)> {
    let root = workspace.root();
    let mut config = Config::load(source, root)?;
    let mut untrusted = Vec::new();
    if workspace.has_usable_root() {
        // An unreadable trust file is an error, because the trusted config may have set limits.
        let trusted = trust::load(workspace, dirs)?;
        untrusted = project_configs::apply_trusted(&mut config, workspace, &trusted);
    }
    Plugins::read(&enabled_plugins(&config.plugins), root, &config).apply(&mut config);
    tools::check_step_arguments(&config)?;
    config.apply_flags()?;
    config.resolve_server_references();
    let (start, repository) = (workspace.start(), workspace.repository_root());
    config.add_restrictions_of_other_agents(ProjectFolders { root, start, repository })?;
    managed_rules(&config, workspace)?;
    Ok((config, untrusted))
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

    /// Reads the configs on the way to the starting folder afresh, whether or not they are trusted.
    pub fn read_project_configs(&self) -> Result<Vec<Result<ProjectConfig>>> {
        if !self.workspace.has_usable_root() {
            return Ok(Vec::new());
        }
        // `self.config` already contains the trusted parts, which would clash with themselves.
        let users_config = Config::load(self.config.source.clone(), self.workspace.root())?;
        let mut all = project_configs::read_on_the_way(&self.workspace, &users_config);
        all.retain(|read| !read.as_ref().is_ok_and(|project| project.files.is_empty()));
        Ok(all)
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
        for untrusted in &self.untrusted {
            match untrusted {
                // With a person present, weir asks about it instead.
                Ok(project) if presence == UserPresence::Unattended => warnings.push(format!(
                    "{} is ignored until you have trusted its current content; see `weir trust`",
                    project.shown_files().join(" and ")
                )),
                Ok(_) => {}
                Err(error) => warnings.push(format!("the project's config is ignored: {error}")),
            }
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
    /// `init` or `maintenance`, if the `Setup` hooks are to run.
    pub setup_trigger: Option<&'static str>,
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
