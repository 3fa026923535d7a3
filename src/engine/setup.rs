//! What is known before anything runs: the folders, the config and the command line.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Presence, Resume};
use crate::{
    config::{self, Config, Effort, McpFlags, ModelName, ProjectConfig, Threshold},
    error::Result,
    gate::{Rulebook, managed_rules},
    policy::{Policy, Rule, Source, Target},
    store::Dirs,
    trust,
    types::{HostPattern, NamePattern},
    workspace::Workspace,
};

/// The repository's own config if it is not in effect, or why it cannot even be read.
pub type Untrusted = Result<Option<ProjectConfig>>;

pub struct Setup {
    pub dirs: Dirs,
    pub workspace: Arc<Workspace>,
    pub config: Config,
    pub untrusted: Untrusted,
}

/// The user's config, with the project's if that is trusted.
pub(super) fn read_config(
    source: config::Source,
    workspace: &Workspace,
    dirs: &Dirs,
) -> Result<(Config, Untrusted)> {
    let root = workspace.root();
    let mut config = Config::load(source, root)?;
    let project = match workspace.is_real().then(|| ProjectConfig::read(root, &config)) {
        // If what was trusted cannot be read, neither can the limits that came with it.
        Some(Ok(Some(project))) => {
            Ok(project.apply_if_trusted(&mut config, &trust::load(workspace, dirs)?))
        }
        other => other.unwrap_or(Ok(None)),
    };
    config.take_flags()?;
    config.brief_servers();
    managed_rules(&config, workspace)?;
    Ok((config, project))
}

impl Setup {
    /// Starts and writes nothing.
    pub fn load(start: &Path, config: Option<PathBuf>, flags: McpFlags) -> Result<Self> {
        let dirs = Dirs::locate()?;
        let workspace = Workspace::open(start, &dirs)?;
        let (config, untrusted) =
            read_config(config::Source::locate(config, flags, &dirs)?, &workspace, &dirs)?;
        workspace.follow(&config);
        Ok(Self { dirs, workspace: workspace.into(), config, untrusted })
    }

    /// Reads the project's config and skills afresh, whether or not they are trusted.
    pub fn read_whole_project(&self) -> Result<Option<ProjectConfig>> {
        if !self.workspace.is_real() {
            return Ok(None);
        }
        // `self.config` already holds the trusted parts, which would clash with themselves.
        let root = self.workspace.root();
        let users_config = Config::load(self.config.source.clone(), root)?;
        ProjectConfig::read(root, &users_config)
    }

    /// The policy that a run with no flags would start with.
    pub fn saved_policy(&self) -> Result<(Rulebook, Policy)> {
        let policy = tokio::sync::watch::Sender::new(Policy::new(&self.config.policy));
        let rulebook =
            Rulebook::open(policy.clone(), &self.dirs, self.workspace.clone(), &self.config)?;
        Ok((rulebook, policy.borrow().clone()))
    }

    pub fn warnings(&self, presence: Presence) -> Vec<String> {
        let ignored = match &self.untrusted {
            // A person is asked instead.
            Ok(Some(project)) if presence == Presence::Unattended => Some(format!(
                "{} is ignored until you have trusted it as it stands; see `weir trust`",
                project.files.join(" and ")
            )),
            Ok(_) => None,
            Err(error) => Some(format!("the project's config is ignored: {error}")),
        };
        let root = self.workspace.root().display();
        let no_workspace = (!self.workspace.is_real()).then(|| format!("{root} is or holds your home folder, so it is no workspace: every read, write and command asks"));
        self.config.warnings.iter().cloned().chain(no_workspace).chain(ignored).collect()
    }
}

/// What the command line adds to the config.
#[derive(Debug, Default)]
pub struct Options {
    pub model: Option<ModelName>,
    pub agent: Option<String>,
    pub effort: Option<Effort>,
    pub local: bool,
    pub resume: Resume,
    pub plans: bool,
    pub auto_approve: Option<Threshold>,
    pub airgap: bool,
    pub allow_trifecta: bool,
    pub allow_tools: Vec<NamePattern>,
    pub allow_hosts: Vec<HostPattern>,
    pub add_folders: Vec<PathBuf>,
    pub no_sandbox: bool,
    pub max_steps: Option<NonZeroUsize>,
}

impl Options {
    pub(super) fn policy(&self, config: &Config, workspace: &Workspace) -> Result<Policy> {
        self.allow_tools.iter().try_for_each(config::check_tool)?;
        let mut policy = Policy::new(&config.policy);
        policy.threshold = self.auto_approve.unwrap_or(policy.threshold);
        policy.airgap |= self.airgap;
        policy.allow_trifecta |= self.allow_trifecta;
        policy.has_workspace = workspace.is_real();
        let (tools, hosts) = (self.allow_tools.iter().cloned(), self.allow_hosts.iter().cloned());
        policy.rules.extend(
            tools
                .map(Target::Tool)
                .chain(hosts.map(Target::Host))
                .map(|target| Rule::allow(target, Source::Flag)),
        );
        Ok(policy)
    }
}
