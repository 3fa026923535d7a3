//! Compaction. What must not be lost is taken from the record; the model only adds its notes.

use std::{fmt::Write, sync::Arc};

use super::{Agent, window::BYTES_PER_TOKEN};
use crate::{
    error::Result,
    model::{Draft, Request},
    protocol::Event,
    session::{CallSummary, Compaction, Position, Record, Session, Transcript},
    text,
    types::{Message, Origin, Usage},
};

const PROMPT: &str = include_str!("../../assets/compaction-prompt.md");
/// For a server that does not say.
const ASSUMED_WINDOW: u64 = 32_768;
const MOST_KEPT_BYTES: usize = 60_000;
const MOST_NOTES_BYTES: usize = 16_000;
const MOST_ASKED_BYTES: usize = 40_000;
const RESULT_BYTES: usize = 1500;

#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// The latest steps stay as they are.
    Filling,
    /// The provider has turned the request down, so only a message that is yet to be answered stays.
    Overflow,
    /// With what the user wants kept.
    Asked(&'a str),
}

impl Agent<'_> {
    /// Returns false if there was too little to gain.
    pub async fn compact(&self, session: &Session, occasion: Occasion<'_>) -> Result<bool> {
        self.model.learn_window().await;
        let room = self.model.context_window().unwrap_or(ASSUMED_WINDOW).min(1 << 24) as usize
            * BYTES_PER_TOKEN;
        let transcript = session.transcript();
        let (kept_bytes, least_gain, focus) = match occasion {
            Occasion::Filling => (MOST_KEPT_BYTES.min(room / 5), room / 8, ""),
            Occasion::Overflow => (0, 1, ""),
            Occasion::Asked(focus) => (0, 1, focus),
        };
        let kept_from = cut(&transcript, kept_bytes);
        let old =
            || transcript.placed().take_while(|(at, _)| *at < kept_from).map(|(_, record)| record);
        if old().map(Record::bytes).sum::<usize>() < least_gain {
            return Ok(false);
        }

        self.ask.emit(Event::Working("compacting the conversation".into()));
        let mut notes =
            transcript.compaction().map(|earlier| earlier.plain_notes.clone()).unwrap_or_default();
        let mut usage = Usage::default();
        for part in parts(old(), room / 3) {
            let focus = if focus.is_empty() {
                String::new()
            } else {
                format!("\n\nThe user wants this kept above all: {focus}")
            };
            let text = format!(
                "The notes so far:\n{notes}\n\nThe next part of the conversation:\n{part}{focus}\n\nWrite the new notes."
            );
            let messages = &[Message::User { text: &text, attachment: None, images: &[] }];
            let request = Request {
                system: PROMPT,
                messages,
                tools: &[],
                may_call: false,
                session: session.id(),
            };
            let reply = self.model.reply(&request, &mut Draft::new(self.ask, None)).await?;
            usage += reply.usage;
            if !reply.text.trim().is_empty() {
                notes = text::clip(reply.text.trim(), MOST_NOTES_BYTES.min(room / 8)).into();
            }
        }
        let origin = if session.intake().is_tainted() { Origin::Notes } else { Origin::Weir };
        session.append(Record::Compact(Arc::new(Compaction {
            facts: facts(&transcript, kept_from, MOST_ASKED_BYTES.min(room / 8)),
            notes: self.gate.admit(&notes, origin),
            plain_notes: notes,
            kept_from,
            usage,
        })))?;
        self.ask.emit(Event::Compacted);
        Ok(true)
    }
}

/// From where about `bytes` are kept. It never parts a call from its result.
fn cut(transcript: &Transcript, bytes: usize) -> Position {
    let (mut cut, mut total, mut is_answered) = (transcript.end, 0, false);
    for (position, record) in transcript.placed().rev() {
        total += record.bytes();
        is_answered |= matches!(record, Record::Assistant(_));
        match record {
            Record::User { .. } | Record::Steer { .. } if !is_answered => cut = position,
            _ if total > bytes && is_answered => break,
            Record::User { .. } | Record::Assistant(_) => cut = position,
            _ => {}
        }
    }
    cut
}

/// The records as text, in pieces that each fit a request.
fn parts<'a>(records: impl Iterator<Item = &'a Record>, limit: usize) -> Vec<String> {
    let mut parts = vec![String::new()];
    for record in records {
        let line = match record {
            Record::User { text, attachment, .. } => {
                let piped =
                    attachment.as_ref().map(|piped| text::clip(piped.content(), RESULT_BYTES));
                format!("user: {text} {}", piped.unwrap_or_default())
            }
            Record::Steer { text, .. } | Record::Note { text } => format!("user: {text}"),
            Record::Assistant(reply) if !reply.text.trim().is_empty() => {
                format!("agent: {}", reply.text)
            }
            Record::Result(call) | Record::Fetched(call) => {
                let (arguments, result) = (call.arguments.to_string(), call.result.content());
                format!(
                    "call: {} {}\nresult: {}",
                    call.tool,
                    text::clip(&arguments, 400),
                    ends(result, RESULT_BYTES)
                )
            }
            _ => continue,
        };
        let line = ends(&line, limit);
        if parts.last().is_some_and(|part| !part.is_empty() && part.len() + line.len() > limit) {
            parts.push(String::new());
        }
        if let Some(part) = parts.last_mut() {
            part.extend([&line, "\n"]);
        }
    }
    parts
}

/// An error is at the end as often as not, and so is the fence's closing tag.
fn ends(text: &str, limit: usize) -> String {
    let mut ends = text::HeadAndTail::new(limit);
    ends.push(text.as_bytes());
    ends.text()
}

/// `room` is for the user's messages: the first, and as many of the latest as fit.
fn facts(transcript: &Transcript, kept_from: Position, room: usize) -> String {
    let said = transcript.said.iter().take_while(|said| said.position < kept_from);
    let asked = Vec::from_iter(said.map(|said| &*said.text).filter(|text| !text.is_empty()));
    let mut room_left = room / 2;
    let fits = |text: &String| {
        room_left.checked_sub(text.len()).inspect(|&left| room_left = left).is_some()
    };
    let latest: Vec<String> =
        asked.iter().skip(1).rev().map(|text| ends(text, room / 3)).take_while(fits).collect();
    let mut facts = String::from(
        "[The conversation was compacted. This is from weir's record of it.]\nThe user asked:\n",
    );
    for text in asked.first().map(|first| ends(first, room / 2)).iter().chain(latest.iter().rev()) {
        let _ = writeln!(facts, "- {text}");
    }

    let CallSummary { changed, read, sources, denied, checklist } = &transcript.call_summary;
    for (what, items) in [
        ("Files changed", changed),
        ("Files read", read),
        ("Outside content came from", sources),
        ("Denied, and not to be tried again", denied),
    ] {
        let list = Vec::from_iter(items.newest_first()).join(", ");
        if !list.is_empty() {
            let _ =
                writeln!(facts, "{what}: {}", text::printable_line(&text::clip(&list, room / 4)));
        }
    }
    if let Some(checklist) = checklist {
        let _ = writeln!(facts, "Your checklist:\n{}", text::clip(checklist, room / 2));
    }
    facts + "Your own notes follow. Go on from them."
}
