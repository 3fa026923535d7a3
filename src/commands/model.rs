//! `/model`, `--local`, and a first run with no model.

use super::{help::usage, policy::how_long};
use crate::{
    config::{self, Effort, ModelName, PRESETS, Preset},
    engine::Conversation,
    error::{Error, Result},
    protocol::{Choice, Chosen, Event, Typing},
    render::{Report, Tone},
};

const WAYS: [(&str, &str); 2] = [
    ("Paste an API key", "Anthropic, OpenAI, Gemini, OpenRouter and others"),
    ("Go local", "with Ollama; nothing leaves this machine"),
];

pub async fn run(conversation: &Conversation, words: Vec<String>, save: bool) -> Result<Report> {
    let words: Vec<&str> =
        words.iter().map(String::as_str).filter(|word| *word != "effort").collect();
    let read = |word: &str| (word != "default").then(|| word.parse::<Effort>()).transpose();
    let current = conversation.model();
    match (&words[..], &current) {
        ([], None) => return first_run(conversation).await,
        ([], Some(_)) if save => {}
        ([], Some(_)) => return pick(conversation).await,
        ([name], _) if name.contains('/') => {
            switch(conversation, name, conversation.engine.config().effort).await?
        }
        ([name, effort], _) => switch(conversation, name, read(effort)?).await?,
        ([word], Some(model)) if let Ok(effort) = read(word) => {
            conversation.choose_model(model.name(), effort)?
        }
        ([word], Some(_)) => {
            let listed: Vec<String> = conversation
                .list_models()
                .await
                .into_iter()
                .flatten()
                .flatten()
                .map(|one| one.name.to_string())
                .collect();
            let found = listed
                .iter()
                .find(|name| name.split_once('/').is_some_and(|(_, own)| own == *word));
            let neither = || {
                Error::usage(format!("`{word}` is no listed model, and no effort"))
                    .hint("/model lists them. Another is named as provider/model.")
            };
            switch(conversation, found.ok_or_else(neither)?, conversation.engine.config().effort)
                .await?
        }
        _ => return Err(usage("/model")),
    }
    let model = conversation.usable_model()?;
    if save {
        config::save_model(
            &conversation.engine.config().source.path,
            model.name(),
            model.effort(),
        )?;
    }
    Ok(in_use(conversation)?.then(how_long(conversation, save)))
}

async fn switch(conversation: &Conversation, name: &str, effort: Option<Effort>) -> Result<()> {
    conversation.choose_model(&name.parse()?, effort)?;
    // Only to say rightly where it is. If Ollama does not answer, the first request reports that.
    drop(conversation.usable_model()?.ask_server().await);
    Ok(())
}

fn in_use(conversation: &Conversation) -> Result<Report> {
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
    let (mut listed, mut message) =
        (Vec::new(), format!("In use: {}. Any provider/model can be typed.", current.name()));
    for answer in conversation.list_models().await {
        match answer {
            Ok(own) => listed.extend(own),
            Err(error) => message += &format!("\n{error}"),
        }
    }
    // First, so that Enter changes nothing.
    listed.sort_by_key(|one| one.name != *current.name());
    let mut options: Vec<_> = listed
        .iter()
        .map(|one| (one.name.to_string(), if one.is_local { "local" } else { "" }.into()))
        .collect();
    options.extend(WAYS.map(|(way, about)| (way.into(), about.into())));
    let name = match conversation
        .tool_context
        .ask
        .choose(Choice { title: "model", message, options, typing: Typing::Search })
        .await
    {
        None => return in_use(conversation),
        Some(Chosen::Text(name)) => name,
        Some(Chosen::Option(index)) if let Some(way) = index.checked_sub(listed.len()) => {
            return go(conversation, way).await;
        }
        Some(Chosen::Option(index)) => listed[index].name.to_string(),
    };
    switch(conversation, name.trim(), conversation.engine.config().effort).await?;
    Ok(in_use(conversation)?.text(
        Tone::Faint,
        "For this session; /model --save keeps it, and /model high sets the effort.",
    ))
}

pub async fn first_run(conversation: &Conversation) -> Result<Report> {
    let found = if conversation.engine.policy().airgap {
        "Airgap is on, and no local model is running."
    } else {
        "No API key is set, and no local model is running."
    };
    let options = WAYS.map(|(way, about)| (way.into(), about.into())).into();
    match conversation
        .tool_context
        .ask
        .choose(Choice {
            title: "weir needs a model",
            message: found.into(),
            options,
            typing: Typing::Search,
        })
        .await
    {
        Some(Chosen::Option(way)) => go(conversation, way).await,
        Some(Chosen::Text(key)) if Preset::of_key(key.trim()).is_some() => {
            use_key(conversation, key.trim()).await
        }
        _ => Err(no_model()),
    }
}

fn no_model() -> Error {
    Error::usage("No model was chosen. /model asks again.")
}

async fn go(conversation: &Conversation, way: usize) -> Result<Report> {
    if way == 1 {
        return go_local(conversation, None, None).await;
    }
    let message = format!(
        "It is kept in {}, which only you can read.",
        conversation.engine.config().vars.dotenv_path().display()
    );
    match conversation
        .tool_context
        .ask
        .choose(Choice {
            title: "paste the key",
            message,
            options: Vec::new(),
            typing: Typing::Secret,
        })
        .await
    {
        Some(Chosen::Text(key)) => use_key(conversation, key.trim()).await,
        _ => Err(no_model()),
    }
}

async fn use_key(conversation: &Conversation, key: &str) -> Result<Report> {
    let hosted: Vec<&Preset> = PRESETS.iter().filter(|preset| preset.hosted.is_some()).collect();
    let options = hosted.iter().map(|preset| (preset.name.into(), String::new())).collect();
    let whose = Choice {
        title: "whose key is it?",
        message: "It is sent only there.".into(),
        options,
        typing: Typing::Search,
    };
    let preset = match Preset::of_key(key) {
        Some(preset) => preset,
        None if let Some(Chosen::Option(index)) =
            conversation.tool_context.ask.choose(whose).await =>
        {
            hosted[index]
        }
        None => return Err(no_model()),
    };
    conversation.use_key(preset, key)?;
    in_use(conversation)
}

pub async fn go_local(
    conversation: &Conversation,
    wanted: Option<&ModelName>,
    effort: Option<Effort>,
) -> Result<Report> {
    conversation.go_local(wanted, effort).await?;
    in_use(conversation)
}
