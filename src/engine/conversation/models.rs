//! Chooses, lists and sets up the model that a conversation uses.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;

use super::Conversation;
use crate::{
    config::{self, Effort, ModelName, PRESETS, Provider, ProviderPreset},
    engine::EngineOptions,
    error::{Error, ErrorKind, Result},
    model::{self, ListedModel, LocalOllama, Model},
    protocol::{Choice, Chosen, Event, TypingMode},
    session::Record,
    sync::Locked,
    text,
};

const LISTING_TIMEOUT: Duration = Duration::from_secs(5);
/// The Ollama models that weir offers to download. Each can call tools.
const SUGGESTED_MODELS: [(&str, &str); 3] = [
    ("qwen3:4b", "for 8 GB of memory"),
    ("qwen3:8b", "for 16 GB"),
    ("gpt-oss:20b", "for 24 GB or more"),
];

impl Conversation {
    /// Returns the model in use, if there is one yet.
    pub fn model(&self) -> Option<Arc<Model>> {
        self.model.locked().clone()
    }

    /// Chooses the first model: the command line's, else the session's, else the config's, else one
    /// that weir detects. `--local` is handled by [`Self::use_local_model`].
    pub(in crate::engine) async fn set_initial_model(&self, options: &EngineOptions) -> Result<()> {
        let config = self.engine.config();
        let effort = options.effort.or(config.effort);
        let of_agent = self.role()?.agent.model.clone();
        let of_flag =
            options.model.as_ref().map(|name| config.model_aliases.resolve(name)).transpose()?;
        let named = of_flag.as_ref().or(of_agent.as_ref().filter(|_| options.agent.is_some()));
        match (named, self.model_saved_in_session()?, of_agent.as_ref().or(config.model.as_ref())) {
            (Some(name), ..) => self.choose_model(name, effort)?,
            (None, Some((name, saved)), _) => self.use_model(&name, options.effort.or(saved))?,
            (None, None, Some(name)) => self.use_model(name, effort)?,
            (None, None, None) => {
                let airgap = self.engine.policy().airgap;
                if let Some(found) = model::find(&config, airgap, &self.tool_context.egress).await?
                {
                    self.use_model(&self.detected_model.get_or_init(|| found).name, effort)?;
                }
            }
        }
        Ok(())
    }

    /// Returns the model and the effort that were last chosen in this session, if any.
    pub(super) fn model_saved_in_session(&self) -> Result<Option<(ModelName, Option<Effort>)>> {
        let last = self.session().model().map(|(name, effort)| Ok((name.parse()?, effort)));
        last.transpose().map_err(|error: Error| error.with_kind(ErrorKind::Failed))
    }

    /// Uses the model with this name, without saving the choice in the session.
    pub(super) fn use_model(&self, name: &ModelName, effort: Option<Effort>) -> Result<()> {
        let config = self.engine.config();
        self.set_model(Model::new(name, effort, &config, &self.tool_context.egress)?);
        Ok(())
    }

    /// Makes `model` the one in use, and withholds its API key from commands.
    pub(super) fn set_model(&self, model: Arc<Model>) {
        self.tool_context.shell.withhold(model.key_variables());
        self.tools.set_window(model.context_window());
        if let Some(day) = model.retired_on() {
            self.warn(format!("{} was retired on {day}; choose another model", model.name()));
        }
        *self.model.locked() = Some(model);
    }

    /// Uses this model from the next turn on, and whenever this session is resumed.
    pub fn choose_model(&self, name: &ModelName, effort: Option<Effort>) -> Result<()> {
        self.use_model(name, effort)?;
        self.session().append_later(Record::Model { name: name.to_string(), effort });
        Ok(())
    }

    /// Returns the models of each provider that weir can use, or why the provider did not answer.
    pub async fn list_models(&self) -> Vec<Result<Vec<ListedModel>>> {
        let config = self.engine.config();
        let current = self.model().map(|model| model.name().provider.clone());
        let with_keys =
            PRESETS.iter().filter(|preset| model::found_credential(preset, &config).is_some());
        let presets = with_keys.chain(ProviderPreset::local()).map(|preset| preset.name.to_owned());
        let mut names: Vec<String> = current.iter().cloned().collect();
        for name in config.providers.iter().map(|provider| provider.name.clone()).chain(presets) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let list = async |provider: Provider| {
            // A local server that simply is not running is not worth reporting.
            let is_a_guess = provider.is_preset
                && !provider.has_credential()
                && Some(&provider.name) != current.as_ref();
            let name = provider.name.clone();
            let listing = model::list(provider, &config, &self.tool_context.egress);
            let listed = tokio::time::timeout(LISTING_TIMEOUT, listing).await;
            match listed.unwrap_or_else(|_| Err(Error::failed("it did not answer"))) {
                Err(_) if is_a_guess => Ok(Vec::new()),
                listed => listed.map_err(|error| Error::failed(name).because(error.first_line())),
            }
        };
        join_all(names.iter().filter_map(|name| config.provider(name).ok()).map(list)).await
    }

    /// Saves an API key in the `.env` next to the config, and uses that provider's default model.
    pub fn save_api_key(&self, preset: &ProviderPreset, key: &str) -> Result<()> {
        let takes_no_key = || Error::usage(format!("{} takes no key", preset.name));
        let variable = preset.key_variable().ok_or_else(takes_no_key)?;
        config::save_variable(&self.engine.config().vars.dotenv_path(), variable, key)?;
        self.project.reload()?;
        self.choose_default_model(preset)
    }

    /// Uses the default model of a hosted preset.
    pub fn choose_default_model(&self, preset: &ProviderPreset) -> Result<()> {
        let has_none = || Error::usage(format!("{} has no default model", preset.name));
        self.choose_model(
            &preset.default_model().ok_or_else(has_none)?,
            self.engine.config().effort,
        )
    }

    /// Uses a model from Ollama, which is started if necessary. It offers to pull a model if Ollama
    /// does not have `wanted`, or has no usable model.
    pub async fn use_local_model(
        &self,
        wanted: Option<&str>,
        effort: Option<Effort>,
    ) -> Result<()> {
        let config = self.engine.config();
        let wanted = wanted.map(|name| config.model_aliases.resolve(name)).transpose()?;
        let wanted = wanted.as_ref();
        if let Some(other) = wanted.filter(|name| name.provider != "ollama") {
            let problem = format!("--local is for Ollama's models, and {other} is not one");
            return Err(Error::usage(problem));
        }
        self.emit(Event::Working("looking for Ollama".into()));
        let ollama =
            Arc::new(LocalOllama::find_or_start(&config, &self.tool_context.egress).await?);
        if ollama.was_started() {
            *self.engine.ollama.locked() = Some(ollama.clone());
        }
        let wanted = wanted.or(config.model.as_ref().filter(|name| name.provider == "ollama"));
        let present = match wanted {
            Some(name) => ollama.has_model(&name.model).await?.then(|| name.clone()),
            None => ollama.first_usable().await?,
        };
        let name = match present {
            Some(name) => name,
            None => self.pull(&ollama, wanted).await?,
        };
        self.choose_model(&name, effort.or(config.effort))
    }

    async fn pull(&self, ollama: &LocalOllama, wanted: Option<&ModelName>) -> Result<ModelName> {
        let (problem, options) = match wanted {
            Some(name) => (
                format!("Ollama does not have {}", name.model),
                vec![(name.model.clone(), String::new())],
            ),
            None => (
                "Ollama has no local model that can call tools".into(),
                SUGGESTED_MODELS.map(|(name, fit)| (name.into(), fit.into())).into(),
            ),
        };
        let message = format!("{problem}. A model is a download of several gigabytes.");
        let title = "pull a model?";
        let choice = Choice {
            title,
            message,
            options: options.clone(),
            typing: TypingMode::Search,
            search_words: None,
        };
        let Some(Chosen::Option(index)) = self.tool_context.ask.choose(choice).await else {
            let hint = format!("`ollama pull {}` gets one.", options[0].0);
            return Err(Error::usage(problem).hint(hint));
        };
        let model = &options[index].0;
        let progress = |done: u64, total: u64| {
            let tenths = (done.min(total) * 10).checked_div(total).unwrap_or(0) as usize;
            let bar = "█".repeat(tenths * 2) + &"░".repeat(20 - tenths * 2);
            let size = text::size(total);
            self.emit(Event::Working(format!("pulling {model}: {}% of {size} {bar}", tenths * 10)));
        };
        ollama.pull(model, progress).await?;
        Ok(ModelName { provider: "ollama".into(), model: model.clone() })
    }
}
