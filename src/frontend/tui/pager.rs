//! Pages through the whole conversation, with all output and reasoning open.

use std::{collections::VecDeque, rc::Rc};

use crossterm::event::{KeyCode, KeyEvent};

use super::{
    blocks::{self, MARGIN},
    document::{Document, Section},
    keys::is_control,
    markdown::Markdown,
    paragraph::{Paragraph, ScreenRow},
    reasoning,
    screen::{LiveRegion, Size},
    scrollback::KeptCall,
    style,
};
use crate::{
    engine::Conversation,
    error::Result,
    model,
    protocol::CallView,
    render::{Report, turn},
    session::Record,
    types::Origin,
};

/// The open transcript.
pub struct Pager(Document);

impl Pager {
    /// Reads the session's log, and opens it at its end. `edits` have the diffs of the latest calls.
    pub fn open(conversation: &Conversation, edits: &VecDeque<Rc<KeptCall>>) -> Result<Self> {
        let session = conversation.session();
        let (records, damage) = if session.is_on_disk() {
            conversation.project.session_store().find(session.id())?.records()
        } else {
            Default::default()
        };
        let mut unused_edits = Vec::from_iter(edits.iter().cloned());
        let mut sections: Vec<Section> = Vec::new();
        // From the end, since a server may use the same id for the calls of several steps.
        for record in records.into_iter().rev() {
            let is_its_edit = |edit: &Rc<KeptCall>| {
                record.call().is_some_and(|call| {
                    (&call.id, &call.subject) == (&edit.view.id, &edit.view.subject)
                })
            };
            let edit =
                unused_edits.iter().position(is_its_edit).map(|index| unused_edits.remove(index));
            sections.push(Box::new(move |width| {
                let paras =
                    edit.as_ref().map_or_else(|| lay_out(&record, width), |edit| edit.in_full());
                (!paras.is_empty()).then(Paragraph::default).into_iter().chain(paras).collect()
            }));
        }
        sections.reverse();
        if let Some(damage) = damage {
            sections.push(Box::new(move |_| {
                Paragraph::of_report(turn::warning(&damage.to_string())).collect()
            }));
        }
        let mut document = Document::new(sections);
        document.scroll(KeyCode::End);
        Ok(Self(document))
    }

    /// Handles a key, and returns whether the transcript stays open.
    pub fn on_key(&mut self, key: KeyEvent) -> bool {
        self.0.scroll(match key.code {
            KeyCode::Esc | KeyCode::Char('q') => return false,
            _ if is_control(key, 'c') => return false,
            KeyCode::Char(' ' | 'f') => KeyCode::PageDown,
            KeyCode::Char('b') => KeyCode::PageUp,
            KeyCode::Char('j') | KeyCode::Enter => KeyCode::Down,
            KeyCode::Char('k') => KeyCode::Up,
            KeyCode::Char('g') => KeyCode::Home,
            KeyCode::Char('G') => KeyCode::End,
            other => other,
        });
        true
    }

    /// Lays out one page. Its last row says if a question `is_waiting` behind it.
    pub fn view(&mut self, Size { width, height }: Size, is_waiting: bool) -> LiveRegion {
        let page = self.0.view(width, height.saturating_sub(1));
        let mut rows = page.rows;
        rows.resize(height.saturating_sub(1), ScreenRow::default());
        let (notice, style) = if is_waiting {
            ("a question is waiting", style::WARN)
        } else {
            ("transcript", style::ACCENT)
        };
        let footer = format!(
            " {notice} · {}% · ↑↓ PgUp PgDn Home End scroll · q closes ",
            page.percent.unwrap_or(100)
        );
        rows.push(Paragraph::text(footer, style.reversed()).row(width.saturating_sub(1)));
        rows.into()
    }
}

fn lay_out(record: &Record, width: usize) -> Vec<Paragraph> {
    let notice = |text: &str| {
        Paragraph::of_report(Report::faint(text))
            .map(|line| blocks::in_reply(line, false))
            .collect()
    };
    match record {
        Record::User { text, .. } | Record::Steer { text, .. } => blocks::message(text, usize::MAX),
        Record::Assistant(reply) => {
            let mut paras = reasoning::paragraphs(&model::reasoning_in(&reply.opaque));
            let (mut markdown, width) = (Markdown::default(), width.saturating_sub(MARGIN));
            let lines = [markdown.push(reply.text.trim(), width), markdown.finish(width)].concat();
            paras.extend((!paras.is_empty() && !lines.is_empty()).then(Paragraph::default));
            paras.extend(
                lines
                    .into_iter()
                    .enumerate()
                    .map(|(index, line)| blocks::in_reply(line, index == 0)),
            );
            paras
        }
        _ if let Some(call) = record.call() => {
            let subagent = if let Record::Delegated { agent, .. } = record {
                Some(agent.clone())
            } else {
                None
            };
            // A file's text would bury the rest, and is in the file.
            let output = if matches!(call.result.origin(), Origin::File(_)) {
                ""
            } else {
                call.result.content()
            };
            blocks::call(&CallView { subagent, ..call.view() }, output.lines().map(String::from), 0)
        }
        Record::Compact(_) => notice("The conversation was compacted here."),
        Record::Rewind { .. } => notice("The conversation was rewound here."),
        Record::End { ending, .. } => {
            turn::ending_message(ending).map(|text| notice(&text)).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}
