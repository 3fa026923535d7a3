//! Chooses the model: `/model`, `--local`, and the first run, when weir has no model yet.

use super::{help::usage, login, pick_from_list, policy::saved_or_not, table::LoginArgs};
use crate::{
    config::{self, CHATGPT, Effort, PRESETS, ProviderPreset},
    engine::Conversation,
    error::{Error, Result},
    protocol::{Choice, Chosen, Event, TypingMode},
    render::{Report, Tone},
};

/// A way to get a model that weir cannot use yet.
#[derive(Clone, Copy)]
enum SetupWay {
    PasteKey,
    Local,
    ChatGpt,
}

/// The ways to set up a model, each with its label and a remark.
const SETUP_OPTIONS: [(SetupWay, &str, &str); 3] = [
    (SetupWay::PasteKey, "Paste an API key", "Anthropic, OpenAI, Gemini, OpenRouter and others"),
    (SetupWay::Local, "Go local", "with Ollama; the conversation stays on this machine"),
    (SetupWay::ChatGpt, "Continue with ChatGPT", "use your Plus or Pro plan"),
];

fn setup_options() -> Vec<(String, String)> {
    SETUP_OPTIONS.map(|(_, label, remark)| (label.into(), remark.into())).into()
}

/// Runs `/model`. `words` may name a model, a reasoning effort, or both. With none, the user picks
/// from a list.
pub async fn run(conversation: &Conversation, words: Vec<String>, save: bool) -> Result<Report> {
    let words: Vec<&str> =
        words.iter().map(String::as_str).filter(|word| *word != "effort").collect();
    let parse_effort = |word: &str| (word != "default").then(|| word.parse::<Effort>()).transpose();
    let config = conversation.engine.config();
    let current = conversation.model();
    match (&words[..], &current) {
        ([], None) => return first_run(conversation).await,
        ([], Some(_)) if save => {}
        ([], Some(_)) => return pick(conversation).await,
        ([name], _) if name.contains('/') || config.model_aliases.get(name).is_some() => {
            switch(conversation, name, config.effort).await?
        }
        ([name, effort], _) => switch(conversation, name, parse_effort(effort)?).await?,
        ([word], Some(model)) if let Ok(effort) = parse_effort(word) => {
            conversation.choose_model(model.name(), effort)?
        }
        ([word], Some(_)) => {
            let listed = conversation.list_models().await.into_iter().flatten().flatten();
            let mut names = listed.map(|model| model.name.to_string());
            let has_name = |name: &String| name.split_once('/').is_some_and(|(_, id)| id == *word);
            let Some(name) = names.find(has_name) else {
                return Err(Error::usage(format!("`{word}` is not a listed model or an effort"))
                    .hint("/model lists the models. Write any other as provider/model."));
            };
            switch(conversation, &name, config.effort).await?
        }
        _ => return Err(usage("/model")),
    }
    let model = conversation.usable_model()?;
    if save {
        config::save_model(&config.source.path, model.name(), model.effort())?;
    }
    Ok(describe_model(conversation)?.then(saved_or_not(conversation, save)))
}

async fn switch(conversation: &Conversation, name: &str, effort: Option<Effort>) -> Result<()> {
    conversation
        .choose_model(&conversation.engine.config().model_aliases.resolve(name)?, effort)?;
    // This only finds out where the model runs, for the report. If Ollama does not answer, the
    // first request reports that.
    drop(conversation.usable_model()?.fetch_details().await);
    Ok(())
}

/// Reports which model is in use, and where the conversation is sent.
fn describe_model(conversation: &Conversation) -> Result<Report> {
    let model = conversation.usable_model()?;
    let effort = model.effort().map(|effort| format!(", with effort {effort}")).unwrap_or_default();
    let place = match model.host() {
        host if host.is_loopback() => "It runs on this machine.".into(),
        host => format!("The conversation goes to {host}."),
    };
    Ok(Report::default()
        .line([(Tone::Good, format!("Using {}{effort}. ", model.name())), (Tone::Plain, place)]))
}

async fn pick(conversation: &Conversation) -> Result<Report> {
    let current = conversation.usable_model()?;
    conversation.tool_context.ask.emit(Event::Working("listing models".into()));
    let mut listed = Vec::new();
    let mut message = format!("In use: {}. You can also type any provider/model.", current.name());
    for answer in conversation.list_models().await {
        match answer {
            Ok(models) => {
                listed.extend(models.into_iter().map(|model| (model.name, model.is_local)))
            }
            Err(error) => message += &format!("\n{error}"),
        }
    }
    // The current model comes first, so that Enter changes nothing.
    listed.retain(|(name, _)| name != current.name());
    listed.insert(0, (current.name().clone(), current.host().is_loopback()));
    let config = conversation.engine.config();
    let mut options: Vec<_> = listed
        .iter()
        .map(|(name, is_local)| (name.to_string(), if *is_local { "local" } else { "" }.into()))
        .collect();
    let aliases = config.model_aliases.0.iter();
    options.splice(1..1, aliases.map(|(alias, name)| (alias.clone(), name.to_string())));
    let names = Vec::from_iter(options.iter().map(|(name, _)| name.clone()));
    options.extend(setup_options());
    let name = match pick_from_list(conversation, "model", &message, options).await {
        None => return describe_model(conversation),
        Some(Chosen::Text(name)) => name,
        Some(Chosen::Option(index)) if let Some(way) = index.checked_sub(names.len()) => {
            return set_up_model(conversation, way).await;
        }
        Some(Chosen::Option(index)) => names[index].clone(),
    };
    switch(conversation, name.trim(), config.effort).await?;
    let hint = "For this session; /model --save keeps it, and /model high sets the effort.";
    Ok(describe_model(conversation)?.text(Tone::Faint, hint))
}

/// Asks a user who has no model to paste an API key, to use a local model, or to log in.
pub async fn first_run(conversation: &Conversation) -> Result<Report> {
    let found = if conversation.engine.policy().airgap {
        "Airgap is on, and no local model is running."
    } else {
        "No API key is set, and no local model is running."
    };
    match pick_from_list(conversation, "weir needs a model", found, setup_options()).await {
        Some(Chosen::Option(way)) => set_up_model(conversation, way).await,
        Some(Chosen::Text(key)) if ProviderPreset::of_key(key.trim()).is_some() => {
            use_key(conversation, key.trim()).await
        }
        _ => Err(no_model()),
    }
}

fn no_model() -> Error {
    Error::usage("No model was chosen. /model asks again.")
}

/// Sets up a model in the way that has this index in [`SETUP_OPTIONS`].
async fn set_up_model(conversation: &Conversation, index: usize) -> Result<Report> {
    match SETUP_OPTIONS[index].0 {
        SetupWay::PasteKey => ask_for_key(conversation).await,
        SetupWay::Local => go_local(conversation, None, None).await,
        SetupWay::ChatGpt => {
            let args =
                LoginArgs { provider: CHATGPT.name.into(), no_browser: false, new_account: false };
            let (logged_in, _) = login::log_in_to_provider(conversation, &args).await?;
            conversation.choose_default_model(&CHATGPT)?;
            Ok(logged_in.then(describe_model(conversation)?))
        }
    }
}

async fn ask_for_key(conversation: &Conversation) -> Result<Report> {
    let dotenv = conversation.engine.config().vars.dotenv_path();
    let message = format!("It is saved in {}, which only you can read.", dotenv.display());
    let choice = Choice {
        title: "paste the key",
        message,
        options: Vec::new(),
        typing: TypingMode::Secret,
        search_words: None,
    };
    match conversation.tool_context.ask.choose(choice).await {
        Some(Chosen::Text(key)) => use_key(conversation, key.trim()).await,
        _ => Err(no_model()),
    }
}

async fn use_key(conversation: &Conversation, key: &str) -> Result<Report> {
    let hosted: Vec<&ProviderPreset> =
        PRESETS.iter().filter(|preset| preset.key_variable().is_some()).collect();
    let options = hosted.iter().map(|preset| (preset.name.into(), String::new())).collect();
    let message = "The key is sent only to that provider.";
    let ask_provider = pick_from_list(conversation, "whose key is it?", message, options);
    let preset = match ProviderPreset::of_key(key) {
        Some(preset) => preset,
        None if let Some(Chosen::Option(index)) = ask_provider.await => hosted[index],
        None => return Err(no_model()),
    };
    conversation.save_api_key(preset, key)?;
    describe_model(conversation)
}

/// Switches to a model on this machine's Ollama, which is started if necessary.
pub async fn go_local(
    conversation: &Conversation,
    wanted: Option<&str>,
    effort: Option<Effort>,
) -> Result<Report> {
    conversation.use_local_model(wanted, effort).await?;
    describe_model(conversation)
}
