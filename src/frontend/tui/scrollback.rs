//! Collects the finished output that is on its way to the terminal's scrollback.

use super::{
    markdown::Markdown,
    paragraph::{Paragraph, ScreenRow, wrap_all},
    style,
};
use crate::{
    protocol::CallView,
    render::{Report, diff_lines, turn},
    text,
};

const SHOWN_DIFF_LINES: usize = 24;
const MAX_COLLAPSED: usize = 20;
const SHOWN_MESSAGE_LINES: usize = 20;

/// A kind of output. Consecutive pieces of a reply, and consecutive calls, have no blank line
/// between them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum OutputKind {
    /// Output that always gets a blank line before it, such as a message or a report.
    #[default]
    Standalone,
    /// A line of the model's reply.
    Reply,
    /// A call, or a notice among the calls.
    Call,
}

/// The output that has not been printed yet, with one blank line between things that do not belong
/// together.
#[derive(Default)]
pub struct Scrollback {
    finished: Vec<Paragraph>,
    markdown: Markdown,
    last: OutputKind,
    /// Blank lines of the reply that are printed only if more text follows, so that a reply never
    /// ends with any.
    blank_lines: usize,
    width: usize,
    /// The latest calls whose output was collapsed, for Ctrl+O.
    collapsed: Vec<CallView>,
}

impl Scrollback {
    /// Takes the finished output, wrapped to `width`.
    pub fn take_rows(&mut self, width: usize) -> Vec<ScreenRow> {
        self.width = width;
        wrap_all(self.finished.drain(..), width)
    }

    /// Lays out the part of the reply that is still streaming.
    pub fn live_rows(&self) -> Vec<ScreenRow> {
        let paras = self.markdown.live(self.width);
        let gap = (!paras.is_empty() && (self.last != OutputKind::Reply || self.blank_lines > 0))
            .then(ScreenRow::default);
        gap.into_iter().chain(wrap_all(paras, self.width)).collect()
    }

    /// Adds a message from the user, shortened if it is long.
    pub fn message(&mut self, message: &str) {
        let line = |(index, line): (usize, &str)| {
            Paragraph::text(text::clip(line, 2000), style::STRONG)
                .prefixed(if index == 0 { "› " } else { "  " }, style::ACCENT.bold())
        };
        let shown = message.lines().take(SHOWN_MESSAGE_LINES).enumerate().map(line);
        let hidden = message.lines().count().saturating_sub(SHOWN_MESSAGE_LINES);
        self.add(OutputKind::Standalone, shown.chain(more(hidden, "")));
    }

    /// Adds the next piece of the model's reply.
    pub fn stream(&mut self, text: &str) {
        let paras = self.markdown.push(text, self.width);
        self.reply(paras);
    }

    /// Adds whatever is left of the model's reply.
    pub fn end_reply(&mut self) {
        let paras = self.markdown.finish(self.width);
        self.reply(paras);
        self.blank_lines = 0;
    }

    /// Adds a finished call, with long output collapsed.
    pub fn call(&mut self, call: CallView) {
        let is_collapsed = call.whole.is_some() || call.diff.len() > SHOWN_DIFF_LINES;
        let hinted = |line: &String| {
            let has_hint = is_collapsed && line.starts_with("… ");
            if has_hint { format!("{line} · Ctrl+O") } else { line.clone() }
        };
        self.show_call(&call, call.excerpt.iter().map(hinted), SHOWN_DIFF_LINES);
        if is_collapsed {
            self.collapsed.drain(..(self.collapsed.len() + 1).saturating_sub(MAX_COLLAPSED));
            self.collapsed.push(call);
        }
    }

    /// Adds the full output of the latest call that is still collapsed.
    pub fn expand_last(&mut self) {
        if let Some(call) = self.collapsed.pop() {
            self.last = OutputKind::Standalone;
            let lines = call.whole.iter().flat_map(|whole| whole.lines());
            let lines = lines.map(|line| line.rsplit('\r').next().unwrap_or_default().into());
            self.show_call(&call, lines, usize::MAX);
        }
    }

    fn show_call(
        &mut self,
        call: &CallView,
        output: impl Iterator<Item = String>,
        diff_lines_shown: usize,
    ) {
        let (shown, rest) = call.diff.split_at(call.diff.len().min(diff_lines_shown));
        let heading = Paragraph::of_report(turn::call_line(call));
        let diff = Paragraph::of_report(diff_lines(shown)).chain(more(rest.len(), " · Ctrl+O"));
        self.add(OutputKind::Call, heading.chain(output.map(Paragraph::output_line)).chain(diff));
    }

    /// Adds a notice among the calls, such as a warning.
    pub fn notice(&mut self, report: Report) {
        self.add(OutputKind::Call, Paragraph::of_report(report));
    }

    /// Adds a report, after a blank line.
    pub fn report(&mut self, report: Report) {
        self.add(OutputKind::Standalone, Paragraph::of_report(report));
    }

    /// Adds `text`, and under it a URL that can be copied as one line.
    pub fn link(&mut self, text: String, url: String) {
        self.report(Report::plain(text));
        self.finished.push(Paragraph::text(url, style::ACCENT).unwrapped());
    }

    /// Adds a line of the opening banner.
    pub fn banner(&mut self, para: Paragraph) {
        self.finished.push(para);
    }

    fn reply(&mut self, paras: Vec<Paragraph>) {
        for para in paras {
            if para.is_blank() {
                self.blank_lines += 1;
                continue;
            }
            let blank_lines =
                std::mem::take(&mut self.blank_lines) * usize::from(self.last == OutputKind::Reply);
            self.add(
                OutputKind::Reply,
                std::iter::repeat_n(Paragraph::default(), blank_lines).chain([para]),
            );
        }
    }

    fn add(&mut self, block: OutputKind, paras: impl IntoIterator<Item = Paragraph>) {
        if std::mem::replace(&mut self.last, block) != block || block == OutputKind::Standalone {
            self.finished.push(Paragraph::default());
        }
        self.finished.extend(paras);
    }
}

/// Returns the line that says how many lines are `hidden`, if any are.
fn more(hidden: usize, hint: &str) -> Option<Paragraph> {
    let text = format!("  … {}{hint}", text::count(hidden, "more line"));
    (hidden > 0).then(|| Paragraph::text(text, style::FAINT))
}
