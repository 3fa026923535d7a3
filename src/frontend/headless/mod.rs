//! `weir -p`: one turn with nobody to ask. stdout carries only the answer or the JSON.

mod driver;
mod events;
mod json;
mod stdin;

use std::io::{self, IsTerminal, Write};

pub use driver::Driver;
pub use json::{CallJson, result};

use crate::{
    commands,
    engine::{self, Options, Presence, Prompt, Purpose, Resume, Setup, Signals},
    error::{Error, Result},
    protocol::Event,
    render::{Report, Tone, turn},
    session::{Receipt, TurnEnding},
    text::{self, mask},
    types::Origin,
};

pub struct HeadlessRun {
    pub prompt: Option<String>,
    pub format: Format,
    pub reads_stdin: bool,
}

/// What stdout carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Answer,
    Json,
    Events,
}

impl Format {
    /// For a run that ended before its turn began.
    pub fn failure(self, error: &Error) -> String {
        self.line(&json::failure(error))
    }

    fn line(self, result: &json::Object<'_>) -> String {
        match self {
            Self::Answer => String::new(),
            Self::Json => text::json_line(result),
            Self::Events => events::result(result),
        }
    }
}

/// An error means that the turn never started, and that stdout has no result.
pub async fn run(
    setup: Setup,
    options: &Options,
    job: HeadlessRun,
    signals: &Signals,
) -> Result<Receipt> {
    let cancel = &signals.stop;
    if options.resume == Resume::Picked {
        return Err(Error::usage("with -p, --resume needs an id")
            .hint("`weir sessions` lists them, and -c takes the latest."));
    }
    let is_piped = job.reads_stdin && !io::stdin().is_terminal();
    let piped = if is_piped { read_stdin(signals).await? } else { None };
    let prompt = Prompt {
        attached: piped.map(|text| (text, Origin::Stdin)),
        ..Prompt::typed(job.prompt.unwrap_or_default())
    };
    if prompt.text.trim().is_empty() && prompt.attached.is_none() {
        return Err(Error::usage("there is no prompt").hint("Give one after -p, or pipe it in."));
    }

    let (conversation, events) =
        engine::start(setup, options, Presence::Unattended, Purpose::Conversation).await?;
    let mut driver = Driver::new(&conversation, events, job.format, signals);
    let work = async {
        cancel
            .run_until_cancelled(conversation.project.wait_for_servers(|_| true))
            .await
            .ok_or_else(Error::interrupted)??;
        if commands::is_command(&prompt.text) {
            let name = prompt.text[1..].split_whitespace().next().unwrap_or_default();
            conversation
                .tools
                .skills()
                .named(name)
                .map_err(|error| error.hint("The REPL's commands do not work with -p."))?;
        }
        Ok(conversation.turn(prompt, cancel).await)
    };
    let receipt = driver.drive(work).await;
    driver.wind_up().await;
    let receipt =
        receipt.and_then(|mut receipt| deliver(&mut receipt, job.format).map(|()| receipt));
    driver.close().await;
    receipt
}

pub async fn read_stdin(signals: &Signals) -> Result<Option<String>> {
    signals.stop.run_until_cancelled(stdin::read()).await.ok_or_else(Error::interrupted)?
}

/// On stderr.
pub fn show(event: &Event) {
    match event {
        Event::CallEnded(call) => progress(&turn::call(call)),
        other => turn::news(other).iter().for_each(progress),
    }
}

pub fn progress(report: &Report) {
    // Nobody reading stderr is no reason to stop.
    let _ = io::stderr().write_all(report.to_string().as_bytes());
}

/// Escaped for a terminal, and otherwise only masked.
pub fn for_stdout(text: &str) -> String {
    match text.trim_end_matches('\n') {
        "" => String::new(),
        text if io::stdout().is_terminal() => text::printable(text) + "\n",
        text => mask::apply(text).into_owned() + "\n",
    }
}

/// A report that cannot be made whole becomes the receipt's ending.
fn deliver(receipt: &mut Receipt, format: Format) -> Result<()> {
    let answer = match (&receipt.ending, turn::ending(&receipt.ending)) {
        (TurnEnding::Stopped(_), Some(stopped)) => {
            format!("{}\n\n{stopped}", receipt.answer.trim_end()).trim_start().to_owned()
        }
        (TurnEnding::Answered, _) => receipt.answer.clone(),
        _ => String::new(),
    };
    let object = (format != Format::Answer).then(|| json::result(receipt, &answer));
    let written =
        output(object.as_ref().map_or_else(|| for_stdout(&answer), |object| format.line(object)));
    if let Some(failure) = object.and_then(|object| object.failure()) {
        receipt.ending = failure;
    }
    let ending = turn::ending(&receipt.ending);
    match ending {
        Some(ending) if !matches!(receipt.ending, TurnEnding::Stopped(_)) => {
            progress(&Report::of(Tone::Bad, ending))
        }
        _ => {
            if let Some(silence) = &turn::silence(receipt) {
                progress(&turn::warning(silence));
            }
        }
    }
    progress(&turn::receipt(receipt));
    written
}

/// A reader that has gone, such as `head`, is no error.
pub fn output(text: impl ToString) -> Result<()> {
    match io::stdout().write_all(text.to_string().as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failed("cannot write the output").because(error))
        }
        _ => Ok(()),
    }
}
