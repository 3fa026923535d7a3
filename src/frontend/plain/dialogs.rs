//! Questions, lists, forms and reviews, each as some lines and an answer.

use std::{io::Write, time::Instant};

use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    input::{Input, Unseen},
    say,
};
use crate::{
    commands::{self, mcp::page_text},
    config::Notify,
    protocol::{
        Answer, Choice, Chosen, Event, Filled, Form, FormField, Input as Kind, Lifetime, Question,
        Review, Typing,
    },
    render,
    text::is_yes,
};

const MOST_OPTIONS: usize = 20;

/// Does nothing with an event that asks nothing.
pub async fn answer(event: Event, input: &mut Input, notify: Notify) {
    if matches!(event, Event::Question(_) | Event::Form(..)) && notify != Notify::Off {
        drop(std::io::stdout().write_all(b"\x07"));
    }
    match event {
        Event::Question(pending) => reply(pending.reply, approve(&pending.question, input)).await,
        Event::Choice(choice, to) => reply(to, choose(&choice, input)).await,
        Event::Form(form, to) => reply(to, fill_in(&form, input)).await,
        Event::Review(review, to) => reply(to, read(&review, input)).await,
        Event::Paused { about, resume, .. } => {
            let prompt = format!(
                "Nobody answered, so {about} did not run. Type again to be asked once more, or no: "
            );
            reply(resume, async { (line(&prompt, input).await? == "again").then_some(()) }).await
        }
        _ => {}
    }
}

/// With no answer the sender is dropped, which is a no.
async fn reply<T>(mut to: oneshot::Sender<T>, answer: impl Future<Output = Option<T>>) {
    let answer = tokio::select! {
        () = to.closed() => return say("\n"),
        answer = answer => answer,
    };
    if let Some(answer) = answer {
        drop(to.send(answer));
    }
}

async fn line(prompt: &str, input: &mut Input) -> Option<String> {
    say(prompt);
    input.answer(Instant::now()).await
}

async fn approve(question: &Question, input: &mut Input) -> Option<Answer> {
    say(render::described(question));
    let always = if question.always.is_empty() { "" } else { ", a always" };
    let reason = if question.takes_reason { ", t and your reason" } else { "" };
    let typed = line(&format!("{} y yes{always}, n no{reason}: ", question.title), input).await?;
    Some(match (&*typed.to_lowercase(), typed.strip_prefix("t ")) {
        ("y" | "yes", _) => Answer::Once,
        ("a" | "always", _) if !always.is_empty() => {
            let rules = numbered(
                "Which rule?",
                question.always.iter().map(|rules| {
                    format!("{}: {}", rules.replace('\n', " and "), commands::meaning(rules))
                }),
                input,
            )
            .await?;
            let rules = question.always[rules].clone();
            let lifetime = match Lifetime::offered_for(&rules) {
                [only] => *only,
                all => {
                    all[numbered("For how long?", all.iter().map(Lifetime::to_string), input)
                        .await?]
                }
            };
            Answer::Always { rules, lifetime }
        }
        (_, reason) => Answer::No { reason: reason.map(String::from) },
    })
}

fn list(options: impl Iterator<Item = String>) -> usize {
    options
        .enumerate()
        .map(|(index, option)| say(format!("{}. {}\n", index + 1, option.replace('\n', " "))))
        .count()
}

fn index(typed: &str, count: usize) -> Option<usize> {
    typed.trim().parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < count)
}

async fn numbered(
    prompt: &str,
    options: impl Iterator<Item = String>,
    input: &mut Input,
) -> Option<usize> {
    let count = list(options);
    index(&line(&format!("{prompt} A number, or nothing for no: "), input).await?, count)
}

async fn choose(choice: &Choice, input: &mut Input) -> Option<Chosen> {
    say(format!("{}\n{}\n", choice.title, choice.message).trim_end().to_owned() + "\n");
    let mut shown: Vec<usize> = (0..choice.options.len()).collect();
    let _unseen = (choice.typing == Typing::Secret).then(Unseen::start);
    loop {
        let count = list(
            shown
                .iter()
                .take(MOST_OPTIONS)
                .map(|&at| format!("{}  {}", choice.options[at].0, choice.options[at].1)),
        );
        let prompt = match choice.typing {
            Typing::Search => "A number, words to search for, or nothing to cancel: ",
            Typing::Answer => "A number, or your own answer: ",
            Typing::Secret => "Paste it, or nothing to cancel. It is not shown:\n",
        };
        say(prompt);
        let typed = if choice.typing == Typing::Secret {
            input.secret().await
        } else {
            input.answer(Instant::now()).await
        };
        let typed = typed.filter(|typed| !typed.is_empty())?;
        if let Some(at) = index(&typed, count) {
            return Some(Chosen::Option(shown[at]));
        }
        shown = crate::text::fuzzy(&typed, choice.options.iter().map(|(label, _)| label.as_str()));
        if shown.is_empty() || choice.typing != Typing::Search {
            return Some(Chosen::Text(typed));
        }
    }
}

async fn fill_in(form: &Form, input: &mut Input) -> Option<Filled> {
    say(format!(
        "MCP server {} asks, and your answer goes to it:\n  {}\n",
        form.server,
        form.message.replace('\n', "\n  ")
    ));
    if !is_yes(&line("Answer it? y or n: ", input).await?) {
        return Some(Filled::Declined);
    }
    let mut given = serde_json::Map::new();
    for field in &form.fields {
        let value = loop {
            let value = value_of(field, input).await?.or_else(|| field.default.clone());
            match field.check(value.as_ref()) {
                Ok(()) => break value,
                Err(problem) => say(format!("{problem}\n")),
            }
        };
        given.extend(value.map(|value| (field.name.clone(), value)));
    }
    let sends =
        is_yes(&line(&format!("Send {}? y or n: ", Value::from(given.clone())), input).await?);
    Some(if sends { Filled::Sent(given) } else { Filled::Declined })
}

async fn value_of(field: &FormField, input: &mut Input) -> Option<Option<Value>> {
    say(format!(
        "{}, {}. {}\n",
        field.title,
        if field.is_required { "required" } else { "optional" },
        field.description
    ));
    let (Kind::OneOf(all) | Kind::SomeOf(all)) = &field.input else {
        return Some(field.read(&line("Value: ", input).await?));
    };
    list(all.iter().map(|(label, _)| label.clone()));
    let typed = line("Number: ", input).await?;
    let mut chosen =
        typed.split([' ', ',']).filter_map(|number| Some(all[index(number, all.len())?].1.clone()));
    Some(if matches!(field.input, Kind::OneOf(_)) {
        chosen.next()
    } else {
        (!typed.is_empty()).then(|| chosen.collect())
    })
}

async fn read(review: &Review, input: &mut Input) -> Option<Vec<usize>> {
    let mut accepted = Vec::new();
    for (at, page) in review.pages.iter().enumerate() {
        say(format!(
            "{}, {} of {}: {}, {}\n",
            review.server,
            at + 1,
            review.pages.len(),
            page.title.replace('\n', " "),
            page.status
        ));
        for flag in &page.flagged {
            say(format!("Text aimed at the agent: {flag}\n"));
        }
        say(page_text(page));
        match line("Accept it? y, n, or q to stop: ", input).await? {
            typed if typed == "q" => break,
            typed => accepted.extend(is_yes(&typed).then_some(at)),
        }
    }
    Some(accepted)
}
