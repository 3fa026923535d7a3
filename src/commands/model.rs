//! Chooses the model: `/model`, `--local`, and the first run, when weir has no model yet.

use super::{help::usage, pick_from_list, policy::saved_or_not};
use crate::{
    config::{self, Effort, ModelName, PRESETS, ProviderPreset},
    engine::Conversation,
    error::{Error, Result},
    protocol::{Choice, Chosen, Event, TypingMode},
    render::{Report, Tone},
};

/// The ways to set up a model, each with a remark. [`set_up_model`] takes an index into this.
const SETUP_OPTIONS: [(&str, &str); 2] = [
    ("Paste an API key", "Anthropic, OpenAI, Gemini, OpenRouter and others"),
    ("Go local", "with Ollama; the conversation stays on this machine"),
];

/// Runs `/model`. `words` may name a model, a reasoning effort, or both. With none, the user picks
/// from a list.
pub async fn run(conversation: &Conversation, words: Vec<String>, save: bool) -> Result<Report> {
    let words: Vec<&str> =
        words.iter().map(String::as_str).filter(|word| *word != "effort").collect();
    let parse_effort = |word: &str| (word != "default").then(|| word.parse::<Effort>()).transpose();
    let configured_effort = conversation.engine.config().effort;
    let current = conversation.model();
    match (&words[..], &current) {
        ([], None) => return first_run(conversation).await,
        ([], Some(_)) if save => {}
        ([], Some(_)) => return pick(conversation).await,
        ([name], _) if name.contains('/') => switch(conversation, name, configured_effort).await?,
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
            switch(conversation, &name, conversation.engine.config().effort).await?
        }
        _ => return Err(usage("/model")),
    }
    let model = conversation.usable_model()?;
    if save {
        let path = &conversation.engine.config().source.path;
        config::save_model(path, model.name(), model.effort())?;
    }
    Ok(describe_model(conversation)?.then(saved_or_not(conversation, save)))
}

async fn switch(conversation: &Conversation, name: &str, effort: Option<Effort>) -> Result<()> {
    conversation.choose_model(&name.parse()?, effort)?;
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
            Ok(models) => listed.extend(models),
            Err(error) => message += &format!("\n{error}"),
        }
    }
    // The current model comes first, so that Enter changes nothing.
    listed.sort_by_key(|model| model.name != *current.name());
    let mut options: Vec<_> = listed
        .iter()
        .map(|model| (model.name.to_string(), if model.is_local { "local" } else { "" }.into()))
        .collect();
    options.extend(SETUP_OPTIONS.map(|(way, about)| (way.into(), about.into())));
    let name = match pick_from_list(conversation, "model", &message, options).await {
        None => return describe_model(conversation),
        Some(Chosen::Text(name)) => name,
        Some(Chosen::Option(index)) if let Some(way) = index.checked_sub(listed.len()) => {
            return set_up_model(conversation, way).await;
        }
        Some(Chosen::Option(index)) => listed[index].name.to_string(),
    };
    switch(conversation, name.trim(), conversation.engine.config().effort).await?;
    let hint = "For this session; /model --save keeps it, and /model high sets the effort.";
    Ok(describe_model(conversation)?.text(Tone::Faint, hint))
}

/// Asks a user who has no model to paste an API key or to use a local model.
pub async fn first_run(conversation: &Conversation) -> Result<Report> {
    let found = if conversation.engine.policy().airgap {
        "Airgap is on, and no local model is running."
    } else {
        "No API key is set, and no local model is running."
    };
    let options = SETUP_OPTIONS.map(|(way, about)| (way.into(), about.into())).into();
    match pick_from_list(conversation, "weir needs a model", found, options).await {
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

async fn set_up_model(conversation: &Conversation, way: usize) -> Result<Report> {
    if way == 1 {
        return go_local(conversation, None, None).await;
    }
    let dotenv = conversation.engine.config().vars.dotenv_path();
    let message = format!("It is saved in {}, which only you can read.", dotenv.display());
    let choice =
        Choice { title: "paste the key", message, options: Vec::new(), typing: TypingMode::Secret };
    match conversation.tool_context.ask.choose(choice).await {
        Some(Chosen::Text(key)) => use_key(conversation, key.trim()).await,
        _ => Err(no_model()),
    }
}

async fn use_key(conversation: &Conversation, key: &str) -> Result<Report> {
    let hosted: Vec<&ProviderPreset> =
        PRESETS.iter().filter(|preset| preset.hosted.is_some()).collect();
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
    wanted: Option<&ModelName>,
    effort: Option<Effort>,
) -> Result<Report> {
    conversation.use_local_model(wanted, effort).await?;
    describe_model(conversation)
}
