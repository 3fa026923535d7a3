//! Which model is in use, and getting hold of one.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;

use super::Conversation;
use crate::{
    config::{self, Effort, ModelName, PRESETS, Preset, Provider},
    engine::Options,
    error::{Error, Kind, Result},
    model::{self, Listed, Model, Ollama},
    protocol::{Choice, Chosen, Event, Typing},
    session::Record,
    sync::Locked,
    text,
};

const LISTING_TIMEOUT: Duration = Duration::from_secs(5);
/// Each can call tools.
const TO_PULL: [(&str, &str); 3] = [
    ("qwen3:4b", "for 8 GB of memory"),
    ("qwen3:8b", "for 16 GB"),
    ("gpt-oss:20b", "for 24 GB or more"),
];

impl Conversation {
    pub fn model(&self) -> Option<Arc<Model>> {
        self.model.locked().clone()
    }

    /// The command line's, else the one chosen in the session, else the config's. `--local` is done apart.
    pub(in crate::engine) async fn start_model(&self, options: &Options) -> Result<()> {
        let config = self.engine.config();
        let effort = options.effort.or(config.effort);
        let own = self.role()?.own.model.clone();
        let named = options.model.as_ref().or(own.as_ref().filter(|_| options.agent.is_some()));
        match (named, self.chosen_in_session()?, own.as_ref().or(config.model.as_ref())) {
            (Some(name), ..) => self.choose_model(name, effort)?,
            (None, Some((name, own)), _) => self.use_model(&name, options.effort.or(own))?,
            (None, None, Some(name)) => self.use_model(name, effort)?,
            (None, None, None) => {
                let airgap = self.engine.policy().airgap;
                if let Some(found) = model::find(&config, airgap, &self.tool_context.egress).await?
                {
                    self.use_model(&self.found.get_or_init(|| found).name, effort)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn chosen_in_session(&self) -> Result<Option<(ModelName, Option<Effort>)>> {
        let last = self.session().model().map(|(name, effort)| Ok((name.parse()?, effort)));
        last.transpose().map_err(|error: Error| error.with_kind(Kind::Failed))
    }

    pub(super) fn use_model(&self, name: &ModelName, effort: Option<Effort>) -> Result<()> {
        self.take_up_model(Model::new(
            name,
            effort,
            &self.engine.config(),
            &self.tool_context.egress,
        )?);
        Ok(())
    }

    pub(super) fn take_up_model(&self, model: Arc<Model>) {
        self.tool_context.shell.withhold(model.key_variables());
        self.tools.set_window(model.context_window());
        *self.model.locked() = Some(model);
    }

    /// From the next turn on, and when this session is resumed.
    pub fn choose_model(&self, name: &ModelName, effort: Option<Effort>) -> Result<()> {
        self.use_model(name, effort)?;
        self.session().append_later(Record::Model { name: name.to_string(), effort });
        Ok(())
    }

    /// What each provider that weir has a way to says it has, or why it did not say.
    pub async fn list_models(&self) -> Vec<Result<Vec<Listed>>> {
        let (config, current) =
            (self.engine.config(), self.model().map(|model| model.name().provider.clone()));
        let with_keys = PRESETS.iter().filter(|preset| model::has_key(preset, &config));
        let presets = with_keys.chain(Preset::local()).map(|preset| preset.name.to_owned());
        let mut names: Vec<String> = current.iter().cloned().collect();
        for name in config.providers.iter().map(|provider| provider.name.clone()).chain(presets) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let list = async |provider: Provider| {
            // A local server that is merely not running is no news.
            let is_a_guess = provider.is_preset
                && provider.credentials().next().is_none()
                && Some(&provider.name) != current.as_ref();
            let name = provider.name.clone();
            let listed = tokio::time::timeout(
                LISTING_TIMEOUT,
                model::list(provider, &config, &self.tool_context.egress),
            )
            .await;
            match listed.unwrap_or_else(|_| Err(Error::failed("it did not answer"))) {
                Err(_) if is_a_guess => Ok(Vec::new()),
                listed => listed.map_err(|error| Error::failed(name).because(error.first_line())),
            }
        };
        join_all(names.iter().filter_map(|name| config.provider(name).ok()).map(list)).await
    }

    /// Keeps it in the `.env` beside the config, and takes up that provider's usual model.
    pub fn use_key(&self, preset: &Preset, key: &str) -> Result<()> {
        let hosted = preset
            .hosted
            .as_ref()
            .ok_or_else(|| Error::usage(format!("{} needs no key", preset.name)))?;
        config::save_variable(&self.engine.config().vars.dotenv_path(), hosted.key_variable, key)?;
        self.project.reload()?;
        let name = ModelName { provider: preset.name.into(), model: hosted.default_model.into() };
        self.choose_model(&name, self.engine.config().effort)
    }

    /// Uses or starts Ollama, and offers to pull a model if it lacks `wanted`, or any.
    pub async fn go_local(&self, wanted: Option<&ModelName>, effort: Option<Effort>) -> Result<()> {
        let (config, ask) = (self.engine.config(), &self.tool_context.ask);
        if let Some(other) = wanted.filter(|name| name.provider != "ollama") {
            let problem = format!("--local is for Ollama's models, and {other} is not one");
            return Err(Error::usage(problem));
        }
        ask.emit(Event::Working("looking for Ollama".into()));
        let ollama = Arc::new(Ollama::reach(&config, &self.tool_context.egress).await?);
        if ollama.was_started() {
            *self.engine.ollama.locked() = Some(ollama.clone());
        }
        let wanted = wanted.or(config.model.as_ref().filter(|name| name.provider == "ollama"));
        let present = match wanted {
            Some(name) => ollama.has(&name.model).await?.then(|| name.clone()),
            None => ollama.first_usable().await?,
        };
        let name = match present {
            Some(name) => name,
            None => self.pull(&ollama, wanted).await?,
        };
        self.choose_model(&name, effort.or(config.effort))
    }

    async fn pull(&self, ollama: &Ollama, wanted: Option<&ModelName>) -> Result<ModelName> {
        let (lack, options) = match wanted {
            Some(name) => (
                format!("Ollama does not have {}", name.model),
                vec![(name.model.clone(), String::new())],
            ),
            None => (
                "Ollama has no local model that can call tools".into(),
                TO_PULL.map(|(name, fit)| (name.into(), fit.into())).into(),
            ),
        };
        let message = format!("{lack}. A download takes some gigabytes.");
        let choice = Choice {
            title: "pull a model?",
            message,
            options: options.clone(),
            typing: Typing::Search,
        };
        let Some(Chosen::Option(index)) = self.tool_context.ask.choose(choice).await else {
            return Err(
                Error::usage(lack).hint(format!("`ollama pull {}` gets one.", options[0].0))
            );
        };
        let model = &options[index].0;
        let progress = |done: u64, total: u64| {
            let tenths = (done.min(total) * 10).checked_div(total).unwrap_or(0) as usize;
            let bar = "█".repeat(tenths * 2) + &"░".repeat(20 - tenths * 2);
            self.tool_context.ask.emit(Event::Working(format!(
                "pulling {model}: {}% of {} {bar}",
                tenths * 10,
                text::size(total)
            )));
        };
        ollama.pull(model, progress).await?;
        Ok(ModelName { provider: "ollama".into(), model: model.clone() })
    }
}
