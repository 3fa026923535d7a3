//! Asking the user whether to trust a repository's own configs.

use super::{Project, project_configs, setup::read_config};
use crate::{config::ProjectConfig, error::Result, protocol::Answer, sync::blocking, trust};

impl Project {
    /// Asks whether to trust each config on the way to the starting folder whose current content is
    /// not trusted. Returns whether the user has just trusted any.
    pub async fn ask_to_trust(&self) -> Result<bool> {
        if !self.workspace.folders_on_the_way().any(ProjectConfig::exists) {
            return Ok(false);
        }
        let (source, dirs) = (self.engine.config().source.clone(), &self.engine.dirs);
        let (_, untrusted) = read_config(source.clone(), &self.workspace, dirs)?;
        if untrusted.is_empty() {
            return Ok(false);
        }
        let is_first_time = trust::load(&self.workspace, dirs)?.subfolders().next().is_none();
        let mut has_trusted_any = false;
        for project in untrusted.into_iter().flatten() {
            has_trusted_any |= self.ask_about(&project).await?;
        }
        // Searching the whole workspace takes too long to do at each start.
        if is_first_time && has_trusted_any {
            let workspace = self.workspace.clone();
            let read = move || Ok(project_configs::read_off_the_way(&workspace, source));
            for project in blocking(read).await.unwrap_or_default() {
                self.ask_about(&project).await?;
            }
        }
        Ok(has_trusted_any)
    }

    async fn ask_about(&self, project: &ProjectConfig) -> Result<bool> {
        let (root, is_root) = (self.workspace.root(), project.is_of_root());
        let owner = if is_root { "repository" } else { "subfolder" };
        let because = format!("this {owner} has a config of its own, which is new or has changed");
        let question = trust::question(project, Some(root.display().to_string()), &because);
        let is_trusted = self.engine.ask.ask(question).await == Answer::Once;
        if is_trusted {
            trust::save(&self.workspace, &self.engine.dirs, project)?;
        } else if is_root {
            self.engine.ask.warn("the repository's config is not used; `weir trust` asks again");
        } else {
            let advice = trust::advice_for(&self.workspace.show(&root.join(&project.subfolder)));
            self.engine.ask.warn(format!("that config is not used; to be asked again, {advice}"));
        }
        Ok(is_trusted)
    }
}
