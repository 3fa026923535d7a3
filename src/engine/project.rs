//! One workspace, with everything that its conversations share.

use std::sync::{Arc, Mutex};

use super::{Engine, setup::read_config};
use crate::{
    auth::LoginStore,
    config,
    error::{Error, ErrorKind, Result},
    gate::Rulebook,
    mcp::{McpContext, McpHub, Server, ServerChanges},
    policy::Policy,
    quarantine::ApprovedFlags,
    session::SessionStore,
    tools::{Shell, ToolSettings},
    types::{NamePattern, Tier},
    workspace::Workspace,
};

/// A workspace with its sandbox and jobs, its MCP servers, and the rules and approvals that apply
/// in it.
///
/// All conversations in the workspace share one project.
pub struct Project {
    pub workspace: Arc<Workspace>,
    pub rulebook: Arc<Rulebook>,
    pub hub: Arc<McpHub>,
    pub shell: Arc<Shell>,
    pub tool_settings: Arc<ToolSettings>,
    pub tasks: super::tasks::BackgroundTasks,
    /// Whether commands are meant to run in a sandbox.
    pub(super) has_sandbox: bool,
    /// The flagged texts after which the user has approved a call, and that no longer ask.
    pub(super) approved_flags: Arc<Mutex<ApprovedFlags>>,
    pub(super) engine: Arc<Engine>,
}

impl Project {
    /// Opens the project, without connecting to any server or starting the sandbox yet.
    pub(super) fn open(
        engine: Arc<Engine>,
        workspace: Arc<Workspace>,
        no_sandbox: bool,
        has_repl: bool,
    ) -> Result<Arc<Self>> {
        let config = engine.config();
        let folder = engine.dirs.project(workspace.original_root());
        let rulebook =
            Rulebook::open(engine.policy.clone(), &engine.dirs, workspace.clone(), &config)?;
        let hub = McpHub::new(McpContext {
            automation_queue: engine.automation_queue.clone(),
            egress: engine.egress.clone(),
            ask: engine.ask.clone(),
            policy: engine.policy.subscribe(),
            workspace: workspace.clone(),
            state_folder: engine.dirs.state.clone(),
            project_folder: folder.clone(),
            logins: LoginStore::new(&engine.dirs.state),
            has_repl,
            call_histories: Default::default(),
        });
        let approved_flags = ApprovedFlags::new(&folder, &engine.ask);
        let layers = if no_sandbox || !config.sandbox.enabled {
            Err("it is turned off")
        } else if workspace.is_task() {
            // Tasks share their downloads, but leave nothing for the user's own commands to run.
            Ok(engine.dirs.project(&folder))
        } else if workspace.has_usable_root() {
            Ok(folder)
        } else {
            Err("it needs a workspace")
        };
        let shell = Shell::new(layers.clone());
        shell.set_project_variables(&config.project_variables);
        Ok(Arc::new(Self {
            rulebook: rulebook.into(),
            hub: hub.into(),
            tasks: Default::default(),
            has_sandbox: layers.is_ok(),
            shell: shell.into(),
            tool_settings: ToolSettings::new(&config).into(),
            approved_flags: Arc::new(approved_flags.into()),
            workspace,
            engine,
        }))
    }

    /// Returns the folder of saved sessions.
    pub fn session_store(&self) -> SessionStore {
        SessionStore(self.engine.dirs.sessions())
    }

    /// Stops the project's servers, jobs and sandboxes.
    pub(super) async fn shut_down(&self) {
        tokio::join!(self.hub.shut_down(), self.shell.shut_down());
    }

    /// Waits until each wanted server has connected or failed. Fails if one that failed is
    /// `required`.
    pub async fn wait_for_servers(
        &self,
        is_wanted: fn(&config::ServerConfig) -> bool,
    ) -> Result<()> {
        for server in self.hub.servers() {
            let config = server.config();
            if is_wanted(&config)
                && let Some(why) = server.wait_until_settled().await.into_error()
                && config.required
            {
                let problem = format!("the required MCP server {} is missing", server.name);
                return Err(Error::new(ErrorKind::MissingServer, problem).because(why.first_line()));
            }
        }
        Ok(())
    }

    /// Turns airgap on or off. Fails if the managed policy does not allow that.
    pub fn set_airgap(&self, on: bool) -> Result<()> {
        self.engine.config().policy.managed.check_airgap(on)?;
        self.switch_airgap(on);
        Ok(())
    }

    fn switch_airgap(&self, on: bool) {
        let switch = |policy: &mut Policy| std::mem::replace(&mut policy.airgap, on) != on;
        if !self.engine.policy.send_if_modified(switch) {
            return;
        }
        tracing::info!(on, "airgap");
        self.hub.restart_for_airgap();
        for job in self.shell.jobs.running() {
            if on && !job.command.is_tracked() {
                job.request_stop();
                let why = "weir cannot cut it off from the network";
                self.engine.ask.warn(format!("job {} is stopped, since {why}", job.id));
            }
        }
    }

    /// Saves the tier of MCP tools in the config. Each pattern is for its server's own names.
    pub fn save_tiers(
        &self,
        entries: &[(Arc<Server>, NamePattern)],
        tier: Option<Tier>,
    ) -> Result<()> {
        let hint = "Save a rule instead, or set the tier for one session with /policy risk.";
        for (server, pattern) in entries {
            server.config().check_editable().map_err(|error| error.hint(hint))?;
            if pattern.stem().contains('*') {
                let problem =
                    "the tool's name contains a `*`, which the config would read as a pattern";
                return Err(Error::usage(problem).hint(hint));
            }
        }
        let source = self.engine.config().source.clone();
        for (server, pattern) in entries {
            config::save_risk(&source.path, &server.name, &pattern.to_string(), tier)?;
        }
        let saved = config::Config::load(source, self.workspace.root())?;
        for (server, _) in entries {
            if let Ok(entry) = saved.server(&server.name) {
                server.update_config(|own| own.tools.risk.clone_from(&entry.tools.risk));
            }
        }
        Ok(())
    }

    /// Reads the config again and applies it. A policy setting that was not edited keeps the value
    /// that it has in this session.
    pub fn reload(&self) -> Result<ServerChanges> {
        let old = self.engine.config();
        let (new, untrusted) = read_config(old.source.clone(), &self.workspace, &self.engine.dirs)?;
        let ask = &self.engine.ask;
        for warning in &new.warnings {
            ask.warn(warning);
        }
        for error in untrusted.into_iter().filter_map(Result::err) {
            ask.warn(format!("the project's config is ignored: {error}"));
        }
        if new.policy.approval_timeout != old.policy.approval_timeout
            || new.sandbox.enabled != old.sandbox.enabled
        {
            ask.warn("restart weir to apply a change of `approval_timeout` or `sandbox.enabled`");
        }
        if (&new.model, &new.providers) != (&old.model, &old.providers) {
            ask.warn("the model in use stays as it is until /model chooses again");
        }
        self.rulebook.apply_config(&new)?;
        self.workspace.apply_config(&new);
        self.tool_settings.apply_config(&new);
        self.shell.set_project_variables(&new.project_variables);
        self.engine.automation_queue.apply_config(&new.hooks, &new.automations);
        self.engine.policy.send_modify(|policy| {
            policy.managed_maximum =
                new.policy.managed.max_auto_approve.unwrap_or(config::AutoApprove::OPEN);
            policy.is_throwaway &= new.policy.managed.check_throwaway().is_ok();
            policy.quarantine = new.policy.quarantine;
            if new.policy.allow_trifecta != old.policy.allow_trifecta {
                policy.allow_trifecta = new.policy.allow_trifecta;
            }
            if new.policy.auto_approve != old.policy.auto_approve {
                policy.auto_approve = new.policy.auto_approve;
            }
        });
        if new.policy.airgap != old.policy.airgap || new.policy.managed.airgap {
            self.switch_airgap(new.policy.airgap);
        }
        let changes = self.hub.apply_config(&new);
        self.engine.config.send_replace(new.into());
        Ok(changes)
    }
}
