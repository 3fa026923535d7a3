//! One workspace, with all that its conversations share.

use std::sync::{Arc, Mutex};

use super::{Engine, setup::read_config};
use crate::{
    auth::Logins,
    config::{self, ProjectConfig},
    error::{Error, Kind, Result},
    gate::Rulebook,
    mcp::{Changes, Hub, Server, Surroundings},
    protocol::Answer,
    quarantine::Cleared,
    session::SessionStore,
    tools::{Shell, ToolSettings},
    trust,
    types::Tier,
    workspace::Workspace,
};

/// A workspace with its sandbox and jobs, its MCP servers, and the rules and approvals that hold in it.
pub struct Project {
    pub workspace: Arc<Workspace>,
    pub rulebook: Arc<Rulebook>,
    pub hub: Arc<Hub>,
    pub shell: Arc<Shell>,
    pub tool_settings: Arc<ToolSettings>,
    pub(super) cleared: Arc<Mutex<Cleared>>,
    pub(super) engine: Arc<Engine>,
}

impl Project {
    /// It dials no server and starts no sandbox yet.
    pub(super) fn open(
        engine: Arc<Engine>,
        workspace: Arc<Workspace>,
        no_sandbox: bool,
        has_repl: bool,
    ) -> Result<Arc<Self>> {
        let config = engine.config();
        let folder = engine.dirs.project(workspace.root());
        let rulebook =
            Rulebook::open(engine.policy.clone(), &engine.dirs, workspace.clone(), &config)?;
        let hub = Hub::new(Surroundings {
            agenda: engine.agenda.clone(),
            egress: engine.egress.clone(),
            ask: engine.ask.clone(),
            policy: engine.policy.subscribe(),
            workspace: workspace.clone(),
            state: engine.dirs.state.clone(),
            project: folder.clone(),
            logins: Logins::new(&engine.dirs.state),
            has_repl,
        });
        let cleared = Cleared::new(&folder, &engine.ask);
        let layers = if no_sandbox || !config.sandbox.enabled {
            Err("it is turned off")
        } else if workspace.is_real() {
            Ok(folder)
        } else {
            Err("there is no workspace to confine them to")
        };
        Ok(Arc::new(Self {
            rulebook: rulebook.into(),
            hub: hub.into(),
            shell: Shell::new(layers).into(),
            tool_settings: ToolSettings::new(&config).into(),
            cleared: Arc::new(cleared.into()),
            workspace,
            engine,
        }))
    }

    /// Where sessions are stored.
    pub fn session_store(&self) -> SessionStore {
        SessionStore(self.engine.dirs.sessions())
    }

    /// Ends its servers, jobs and sandboxes.
    pub(super) async fn shut_down(&self) {
        tokio::join!(self.hub.shut_down(), self.shell.shut_down());
    }

    /// Waits until the servers that `matter` are connected or given up on.
    pub async fn wait_for_servers(&self, matter: fn(&config::Server) -> bool) -> Result<()> {
        for server in self.hub.servers() {
            let config = server.config();
            if matter(&config)
                && let Some(why) = server.settled().await.why_not()
                && config.required
            {
                let problem = format!("the required MCP server {} is missing", server.name);
                return Err(Error::new(Kind::MissingServer, problem).because(why.first_line()));
            }
        }
        Ok(())
    }

    /// Fails where the managed policy does not allow that.
    pub fn set_airgap(&self, on: bool) -> Result<()> {
        self.engine.config().policy.managed.check_airgap(on)?;
        self.switch_airgap(on);
        Ok(())
    }

    fn switch_airgap(&self, on: bool) {
        if self
            .engine
            .policy
            .send_if_modified(|policy| std::mem::replace(&mut policy.airgap, on) != on)
        {
            tracing::info!(on, "airgap");
            self.hub.follow_airgap();
            let unseen =
                self.shell.jobs.running().into_iter().filter(|job| on && !job.command.is_tracked());
            for job in unseen {
                job.ask_to_stop();
                self.engine.ask.warn(format!(
                    "job {} is stopped, since weir cannot cut it off from the network",
                    job.id
                ));
            }
        }
    }

    /// Saves a tier to the config under `tool`, which is the server's own name for it.
    pub fn save_tier(&self, server: &Server, tool: &str, tier: Option<Tier>) -> Result<()> {
        let hint = "Save a rule instead, or set the tier for one session with /policy risk.";
        server.config().check_editable().map_err(|error| error.hint(hint))?;
        if tool.contains('*') {
            let problem = "the tool's name holds a `*`, which the config would read as a pattern";
            return Err(Error::usage(problem).hint(hint));
        }
        let source = self.engine.config().source.clone();
        config::save_risk(&source.path, &server.name, tool, tier)?;
        let saved = config::Config::load(source, self.workspace.root())?;
        if let Some(entry) = saved.servers.iter().find(|entry| entry.name == server.name) {
            server.adopt(|own| own.tools.risk.clone_from(&entry.tools.risk));
        }
        Ok(())
    }

    /// Asks about a project config that is not trusted as it stands. Returns whether it now is.
    pub async fn offer_trust(&self) -> Result<bool> {
        let root = self.workspace.root();
        if !ProjectConfig::exists(root) {
            return Ok(false);
        }
        let (_, Ok(Some(project))) =
            read_config(self.engine.config().source.clone(), &self.workspace, &self.engine.dirs)?
        else {
            return Ok(false);
        };
        let because = "this repository has a config of its own, which is new or has changed";
        let question = trust::question(&project, Some(root.display().to_string()), because);
        let is_trusted = self.engine.ask.ask(question).await == Answer::Once;
        if is_trusted {
            trust::save(&self.workspace, &self.engine.dirs, &project.digests)?;
        } else {
            self.engine.ask.warn("the repository's config is not used; `weir trust` asks again");
        }
        Ok(is_trusted)
    }

    /// Applies an edit of the config. A policy value that the edit left alone stays as the session has it.
    pub fn reload(&self) -> Result<Changes> {
        let old = self.engine.config();
        let (new, untrusted) = read_config(old.source.clone(), &self.workspace, &self.engine.dirs)?;
        let ask = &self.engine.ask;
        for warning in &new.warnings {
            ask.warn(warning);
        }
        if let Err(error) = untrusted {
            ask.warn(format!("the project's config is ignored: {error}"));
        }
        if (new.policy.approval_timeout, new.sandbox.enabled)
            != (old.policy.approval_timeout, old.sandbox.enabled)
        {
            ask.warn("a change of `approval_timeout` or `sandbox.enabled` takes effect when weir next starts");
        }
        if (&new.model, &new.providers) != (&old.model, &old.providers) {
            ask.warn("the model in use stays as it is until /model chooses again");
        }
        self.rulebook.follow(&new)?;
        self.workspace.follow(&new);
        self.tool_settings.follow(&new);
        self.engine.agenda.follow(&new.hooks, &new.automations);
        self.engine.policy.send_modify(|policy| {
            policy.ceiling = new.policy.managed.ceiling.unwrap_or(config::Threshold::OPEN);
            policy.quarantine = new.policy.quarantine;
            if new.policy.allow_trifecta != old.policy.allow_trifecta {
                policy.allow_trifecta = new.policy.allow_trifecta;
            }
            if new.policy.auto_approve != old.policy.auto_approve {
                policy.threshold = new.policy.auto_approve;
            }
        });
        if new.policy.airgap != old.policy.airgap || new.policy.managed.airgap {
            self.switch_airgap(new.policy.airgap);
        }
        let changes = self.hub.apply(&new);
        self.engine.config.send_replace(new.into());
        Ok(changes)
    }
}
