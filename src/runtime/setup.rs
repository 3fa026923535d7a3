//! What is known before anything runs: the folders, the config and the command line.

use std::{
    env,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use crate::{
    config::{Config, HostPattern, ModelName, NamePattern, Source, Threshold},
    error::{Error, Result},
    policy::{Policy, Rule, Target},
    store::Dirs,
    text,
    workspace::Workspace,
};

const MANAGED_POLICY: &str = "/etc/weir/policy.yaml";

pub struct Setup {
    pub dirs: Dirs,
    pub workspace: Workspace,
    pub config: Config,
}

impl Setup {
    /// Reads and checks, with no side effect.
    pub fn load(start: &Path, config: Option<PathBuf>) -> Result<Self> {
        // Running without limits that an administrator has set would be failing open.
        if Path::new(MANAGED_POLICY).exists()
            || env::var_os("WEIR_MANAGED_POLICY").is_some_and(|path| !path.is_empty())
        {
            return Err(Error::usage(format!(
                "this version of weir cannot enforce a managed policy ({MANAGED_POLICY} or WEIR_MANAGED_POLICY)"
            )));
        }
        let dirs = Dirs::locate()?;
        let workspace = Workspace::open(start, &dirs)?;
        let config = Config::load(Source::locate(config, &dirs)?, workspace.root())?;
        workspace.protect(config.files());
        Ok(Self { dirs, workspace, config })
    }

    pub fn warnings(&self) -> Vec<String> {
        let root = self.workspace.root();
        let is_ignored = |file: &&str| {
            root.join(file).exists()
                && root.join(file).canonicalize().ok()
                    != self.config.source.path.canonicalize().ok()
        };
        let ignored = [".weir/config.yaml", ".mcp.json"].into_iter().filter(is_ignored);
        let ignored = ignored.map(|file| {
            format!("{file} is ignored: weir runs nothing that a repository configures")
        });
        let no_workspace = (!self.workspace.is_real())
            .then(|| format!("{} is or holds your home folder, so it is no workspace: every read, write and command asks", root.display()));
        self.config.warnings.iter().cloned().chain(no_workspace).chain(ignored).collect()
    }
}

/// What the command line adds to the config.
#[derive(Debug)]
pub struct Options {
    pub model: Option<ModelName>,
    pub auto_approve: Option<Threshold>,
    pub airgap: bool,
    pub allow_tools: Vec<NamePattern>,
    pub allow_hosts: Vec<HostPattern>,
    pub max_steps: NonZeroUsize,
}

impl Options {
    pub(super) fn policy(&self, config: &Config, workspace: &Workspace) -> Policy {
        let mut policy = Policy::new(&config.policy);
        policy.threshold = self.auto_approve.unwrap_or(policy.threshold);
        policy.airgap |= self.airgap;
        policy.has_workspace = workspace.is_real();
        let (tools, hosts) = (self.allow_tools.iter().cloned(), self.allow_hosts.iter().cloned());
        policy
            .rules
            .extend(tools.map(Target::Tool).chain(hosts.map(Target::Host)).map(Rule::from_flag));
        policy
    }

    /// A misspelt `--allow-tool` would otherwise show only as a denial, after the model has been paid.
    pub(super) fn check_tools(&self, builtins: &[&str]) -> Result<()> {
        let could_match = |pattern: &&NamePattern| {
            pattern.to_string().starts_with("mcp_")
                || builtins.iter().chain(&["mcp_"]).any(|name| pattern.matches(name))
        };
        match self.allow_tools.iter().find(|pattern| !could_match(pattern)) {
            Some(pattern) => Err(Error::usage(format!(
                "--allow-tool {pattern} names no tool; {}",
                text::did_you_mean(&pattern.to_string(), builtins)
            ))
            .hint("An MCP tool is named mcp_<server>_<tool>.")),
            None => Ok(()),
        }
    }
}
