//! What is on its way to the scrollback, with one blank line between things that do not belong together.

use super::{
    markdown::Markdown,
    para::{Para, Row},
    preview, style,
};
use crate::{
    commands::{Report, turn},
    event::CallView,
    text,
};

const SHOWN_DIFF_LINES: usize = 24;
const SHOWN_MESSAGE_LINES: usize = 20;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Block {
    #[default]
    Apart,
    Reply,
    Step,
}

#[derive(Default)]
pub struct Transcript {
    finished: Vec<Para>,
    markdown: Markdown,
    last: Block,
    /// A reply's blank lines wait for the text after them, so that it never ends in any.
    blank_lines: usize,
    width: usize,
}

impl Transcript {
    pub fn take_rows(&mut self, width: usize) -> Vec<Row> {
        self.width = width;
        self.finished.drain(..).flat_map(|para| para.rows(width)).collect()
    }

    /// The end of the reply that is still streaming.
    pub fn live_rows(&self) -> Vec<Row> {
        let paras = self.markdown.live(self.width);
        let gap = (!paras.is_empty() && (self.last != Block::Reply || self.blank_lines > 0))
            .then(Row::default);
        gap.into_iter().chain(paras.iter().flat_map(|para| para.rows(self.width))).collect()
    }

    pub fn message(&mut self, message: &str) {
        let line = |(index, line): (usize, &str)| {
            Para::text(text::clip(line, 2000), style::STRONG)
                .led_by(if index == 0 { "› " } else { "  " }, style::ACCENT.bold())
        };
        let shown = message.lines().take(SHOWN_MESSAGE_LINES).enumerate().map(line);
        self.add(Block::Apart, shown.chain(more(message.lines().count(), SHOWN_MESSAGE_LINES)));
    }

    pub fn stream(&mut self, text: &str) {
        let paras = self.markdown.push(text, self.width);
        self.reply(paras);
    }

    pub fn end_reply(&mut self) {
        let paras = self.markdown.finish(self.width);
        self.reply(paras);
        self.blank_lines = 0;
    }

    pub fn call(&mut self, call: &CallView) {
        let excerpt = call
            .excerpt
            .iter()
            .map(|line| Para::text(line, style::FAINT).led_by("  │ ", style::FAINT));
        let diff = call.diff.iter().flat_map(|diff| {
            preview::diff(diff)
                .take(SHOWN_DIFF_LINES)
                .chain(more(diff.lines.len(), SHOWN_DIFF_LINES))
        });
        self.add(Block::Step, Para::of_report(turn::call(call)).chain(excerpt).chain(diff));
    }

    /// A line among the calls, such as a warning.
    pub fn step(&mut self, report: Report) {
        self.add(Block::Step, Para::of_report(report));
    }

    pub fn report(&mut self, report: Report) {
        self.add(Block::Apart, Para::of_report(report));
    }

    pub fn banner(&mut self, para: Para) {
        self.finished.push(para);
    }

    fn reply(&mut self, paras: Vec<Para>) {
        for para in paras {
            if para.is_blank() {
                self.blank_lines += 1;
                continue;
            }
            let blank_lines =
                std::mem::take(&mut self.blank_lines) * usize::from(self.last == Block::Reply);
            self.add(Block::Reply, std::iter::repeat_n(Para::default(), blank_lines).chain([para]));
        }
    }

    fn add(&mut self, block: Block, paras: impl IntoIterator<Item = Para>) {
        if std::mem::replace(&mut self.last, block) != block || block == Block::Apart {
            self.finished.push(Para::default());
        }
        self.finished.extend(paras);
    }
}

fn more(total: usize, shown: usize) -> Option<Para> {
    (total > shown).then(|| {
        Para::text(format!("  … {}", text::count(total - shown, "more line")), style::FAINT)
    })
}
