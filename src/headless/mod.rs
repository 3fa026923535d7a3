//! `weir -p`: one turn with nobody to ask. stdout carries only the answer or the JSON.

mod json;
mod stdin;

use std::io::{self, IsTerminal, Write};

use tokio_util::sync::CancellationToken;

pub use json::failure as json_failure;

use crate::{
    commands::{Report, Tone, turn},
    error::{Error, Kind, Result},
    event::Event,
    runtime::{Events, Options, Presence, Prompt, Runtime, Setup},
    session::{Ending, Receipt},
    text::{self, mask},
};

pub struct Job {
    pub prompt: Option<String>,
    pub json: bool,
    pub reads_stdin: bool,
}

/// An error means that the turn never started, and nothing has been written to stdout.
pub async fn run(
    setup: Setup,
    options: &Options,
    job: Job,
    cancel: &CancellationToken,
) -> Result<Receipt> {
    let interrupted = || Error::new(Kind::Interrupted, "interrupted");
    let piped = match job.reads_stdin && !io::stdin().is_terminal() {
        true => cancel.run_until_cancelled(stdin::read()).await.ok_or_else(interrupted)??,
        false => None,
    };
    let prompt = Prompt { typed: job.prompt.unwrap_or_default(), piped };
    if prompt.typed.trim().is_empty() && prompt.piped.is_none() {
        return Err(Error::usage("there is no prompt").hint("Give one after -p, or pipe it in."));
    }

    let (runtime, mut events) = Runtime::start(setup, options, Presence::Unattended).await?;
    let work = async {
        cancel
            .run_until_cancelled(runtime.wait_for_servers(|_| true))
            .await
            .ok_or_else(interrupted)??;
        Ok(runtime.turn(prompt, cancel).await)
    };
    let receipt = with_progress(work, &mut events)
        .await
        .and_then(|receipt| deliver(&receipt, job.json).map(|()| receipt));
    runtime.shut_down().await;
    receipt
}

async fn with_progress<T>(work: impl Future<Output = T>, events: &mut Events) -> T {
    tokio::pin!(work);
    let done = loop {
        tokio::select! {
            biased;
            done = &mut work => break done,
            Some(event) = events.recv() => show(&event),
        }
    };
    while let Ok(event) = events.try_recv() {
        show(&event);
    }
    done
}

fn show(event: &Event) {
    match event {
        Event::CallEnded(call) => progress(&turn::call(call)),
        Event::Flagged(flag) => progress(&turn::flagged(flag)),
        Event::Warning(text) => progress(&turn::warning(text)),
        Event::Retrying { cause, wait } => progress(&turn::retrying(cause, *wait)),
        _ => {}
    }
}

fn progress(report: &Report) {
    // Nobody reading stderr is no reason to stop.
    let _ = io::stderr().write_all(report.to_string().as_bytes());
}

fn deliver(receipt: &Receipt, as_json: bool) -> Result<()> {
    let ending = turn::ending(&receipt.ending);
    let answer = match (&receipt.ending, &ending) {
        (Ending::Stopped(_), Some(stopped)) => {
            format!("{}\n\n{stopped}", receipt.answer.trim_end()).trim_start().to_owned()
        }
        (Ending::Answered, _) => receipt.answer.clone(),
        _ => String::new(),
    };
    let output = match answer.trim_end_matches('\n') {
        _ if as_json => json::result(receipt, &answer),
        "" => String::new(),
        answer if io::stdout().is_terminal() => text::printable(answer) + "\n",
        answer => mask::apply(answer).into_owned() + "\n",
    };
    let written = io::stdout().write_all(output.as_bytes()).and_then(|()| io::stdout().flush());
    match ending {
        Some(ending) if !matches!(receipt.ending, Ending::Stopped(_)) => {
            progress(&Report::of(Tone::Bad, ending))
        }
        None if answer.trim().is_empty() => progress(&turn::warning("the model's answer is empty")),
        _ => {}
    }
    progress(&turn::receipt(receipt));
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("cannot write the answer: {error}")))
        }
        _ => Ok(()),
    }
}
