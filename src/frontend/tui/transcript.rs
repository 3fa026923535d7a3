//! What is on its way to the scrollback, with one blank line between things that do not belong together.

use super::{
    markdown::Markdown,
    para::{Para, Row},
    style,
};
use crate::{
    protocol::CallView,
    render::{Report, diff_lines, turn},
    text,
};

const SHOWN_DIFF_LINES: usize = 24;
const MOST_FOLDED: usize = 20;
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
    /// The latest calls of which only a part was shown.
    folded: Vec<CallView>,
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

    pub fn call(&mut self, call: CallView) {
        let is_folded = call.whole.is_some()
            || call.diff.as_ref().is_some_and(|diff| diff.lines.len() > SHOWN_DIFF_LINES);
        let hinted = |line: &String| {
            if is_folded && line.starts_with("… ") {
                format!("{line} · Ctrl+O")
            } else {
                line.clone()
            }
        };
        self.show_call(&call, call.excerpt.iter().map(hinted), SHOWN_DIFF_LINES);
        if is_folded {
            self.folded.drain(..(self.folded.len() + 1).saturating_sub(MOST_FOLDED));
            self.folded.push(call);
        }
    }

    /// Shows all of the latest call that is still folded.
    pub fn unfold(&mut self) {
        if let Some(call) = self.folded.pop() {
            self.last = Block::Apart;
            let lines = call
                .whole
                .iter()
                .flat_map(|whole| whole.lines())
                .map(|line| line.rsplit('\r').next().unwrap_or_default().into());
            self.show_call(&call, lines, usize::MAX);
        }
    }

    fn show_call(
        &mut self,
        call: &CallView,
        output: impl Iterator<Item = String>,
        diff_lines_shown: usize,
    ) {
        let output = output.map(|line| Para::text(line, style::FAINT).led_by("  │ ", style::FAINT));
        let lines = call.diff.as_ref().map_or(&[][..], |diff| &diff.lines);
        let (shown, rest) = lines.split_at(lines.len().min(diff_lines_shown));
        let more = (!rest.is_empty()).then(|| {
            Para::text(
                format!("  … {} · Ctrl+O", text::count(rest.len(), "more line")),
                style::FAINT,
            )
        });
        self.add(
            Block::Step,
            Para::of_report(turn::call(call))
                .chain(output)
                .chain(Para::of_report(diff_lines(shown)))
                .chain(more),
        );
    }

    /// A line among the calls, such as a warning.
    pub fn step(&mut self, report: Report) {
        self.add(Block::Step, Para::of_report(report));
    }

    pub fn report(&mut self, report: Report) {
        self.add(Block::Apart, Para::of_report(report));
    }

    pub fn link(&mut self, text: String, url: String) {
        self.report(Report::of(crate::render::Tone::Plain, text));
        self.finished.push(Para::text(url, style::ACCENT).unbroken());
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
