//! Changing the config under a running session.

use super::{Runtime, setup::read_config};
use crate::{
    config::{self, Project},
    error::{Error, Result},
    event::{Answer, Tier},
    mcp::{Changes, Server},
};

impl Runtime {
    /// Saves a tier to the config under `tool`, which is the server's own name for it.
    pub fn save_tier(&self, server: &Server, tool: &str, tier: Option<Tier>) -> Result<()> {
        let hint = "Save a rule instead, or set the tier for one session with /policy risk.";
        server.config().check_editable().map_err(|error| error.hint(hint))?;
        if tool.contains('*') {
            let problem = "the tool's name holds a `*`, which the config would read as a pattern";
            return Err(Error::usage(problem).hint(hint));
        }
        let source = self.config().source.clone();
        config::save_risk(&source.path, &server.name, tool, tier)?;
        let saved = config::Config::load(source, self.workspace.root())?;
        if let Some(entry) = saved.servers.iter().find(|entry| entry.name == server.name) {
            server.adopt(|own| own.tools.risk.clone_from(&entry.tools.risk));
        }
        Ok(())
    }

    /// Asks about a project config that is not trusted as it stands. Returns whether it now is.
    pub async fn offer_trust(&self) -> Result<bool> {
        let (root, folder) = (self.workspace.root(), self.dirs.project(self.workspace.root()));
        if !Project::exists(root) {
            return Ok(false);
        }
        let (_, Ok(Some(project))) =
            read_config(self.config().source.clone(), &self.workspace, &self.dirs)?
        else {
            return Ok(false);
        };
        let because = "this repository has a config of its own, which is new or has changed";
        let question = project.question(Some(root.display().to_string()), because);
        let is_trusted = self.kit.ask.ask(question).await == Answer::Once;
        if !is_trusted {
            self.kit.ask.warn("the repository's config is not used; `weir trust` asks again");
        }
        is_trusted
            .then(|| Project::set_trust(Some(&project), &folder))
            .transpose()
            .map(|_| is_trusted)
    }

    /// Applies an edit of the config. A policy value that the edit left alone stays as the session has it.
    pub fn reload(&self) -> Result<Changes> {
        let old = self.config();
        let (new, untrusted) = read_config(old.source.clone(), &self.workspace, &self.dirs)?;
        let ask = &self.kit.ask;
        new.warnings.iter().for_each(|warning| ask.warn(warning));
        untrusted
            .err()
            .into_iter()
            .for_each(|error| ask.warn(format!("the project's config is ignored: {error}")));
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
        self.tools.follow(&new);
        self.agenda.follow(&new);
        self.policy.send_modify(|policy| {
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
        self.config.send_replace(new.into());
        Ok(changes)
    }
}
