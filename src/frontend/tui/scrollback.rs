//! Collects the finished output that is on its way to the terminal's scrollback.

use std::{collections::VecDeque, rc::Rc};

use super::{
    blocks::{self, MARGIN},
    markdown::Markdown,
    paragraph::{Paragraph, ScreenRow, wrap_all},
    reasoning::{self, Reasoning},
    style,
};
use crate::{
    protocol::CallView,
    render::{Report, calls},
    text::{self, mask},
    types::{DiffLine, Outcome},
};

const SHOWN_DIFF_LINES: usize = 24;
/// How much of a diff is kept for later. `/diff` shows the rest.
const KEPT_DIFF_LINES: usize = 1000;
const KEPT_DIFF_LINE_BYTES: usize = 2000;
const KEPT_DIFFS: usize = 100;
const MAX_COLLAPSED: usize = 20;
const MAX_GROUPED_READS: usize = 12;
const SHOWN_MESSAGE_LINES: usize = 20;

/// A kind of output. Only consecutive lines of a reply, and consecutive single lines among the calls,
/// have no blank line between them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum OutputKind {
    /// Output that stands apart, such as a message, a report or a call with its output.
    #[default]
    Standalone,
    Reply,
    Line,
}

/// Something of which only a part was shown.
enum Collapsed {
    Call(Rc<KeptCall>),
    Reasoning(String),
}

/// A finished call, and how many lines at the end of its diff were not kept.
pub struct KeptCall {
    pub view: CallView,
    lines_not_kept: usize,
}

impl KeptCall {
    /// Lays out all that was kept of it.
    pub fn in_full(&self) -> Vec<Paragraph> {
        let lines = self.view.whole.iter().flat_map(|whole| whole.lines());
        let lines = lines.map(|line| line.rsplit('\r').next().unwrap_or_default().into());
        let mut paras = blocks::call(&self.view, lines, usize::MAX);
        paras.extend(blocks::more(self.lines_not_kept, " · /diff"));
        paras
    }
}

/// The output that has not been printed yet, with one blank line between things that do not belong
/// together.
#[derive(Default)]
pub struct Scrollback {
    finished: Vec<Paragraph>,
    markdown: Markdown,
    reasoning: Option<Reasoning>,
    /// The reads since anything else was shown, which more may join.
    reads: Vec<CallView>,
    last: OutputKind,
    /// Blank lines of the reply that are printed only if more text follows, so that a reply never
    /// ends with any.
    blank_lines: usize,
    width: usize,
    collapsed: Vec<Collapsed>,
    /// The latest calls that have a diff, which the session does not store.
    pub edits: VecDeque<Rc<KeptCall>>,
    /// The words that say how to open what is collapsed.
    pub expand_hint: String,
}

impl Scrollback {
    /// Takes the finished output, wrapped to `width`.
    pub fn take_rows(&mut self, width: usize) -> Vec<ScreenRow> {
        self.width = width;
        wrap_all(self.finished.drain(..), width)
    }

    /// Lays out what is not final yet: a run of reads, the reasoning, and the end of the reply.
    pub fn live_rows(&mut self) -> Vec<ScreenRow> {
        let is_first = self.last != OutputKind::Reply || !self.reads.is_empty();
        let reply = self.markdown.live(self.width.saturating_sub(MARGIN)).into_iter().enumerate();
        let reply = reply.map(|(index, line)| blocks::in_reply(line, is_first && index == 0));
        let parts = [
            (
                self.last != OutputKind::Line,
                wrap_all(Paragraph::of_report(calls::reads(&self.reads)), self.width),
            ),
            (
                true,
                self.reasoning
                    .iter()
                    .flat_map(|reasoning| reasoning.live_rows(self.width))
                    .collect(),
            ),
            (is_first || self.blank_lines > 0, wrap_all(reply, self.width)),
        ];
        let mut rows = Vec::new();
        for (stands_apart, part) in parts.into_iter().filter(|(_, part)| !part.is_empty()) {
            rows.extend(stands_apart.then(ScreenRow::default).into_iter().chain(part));
        }
        rows
    }

    /// Adds a message from the user, shortened if it is long.
    pub fn message(&mut self, message: &str) {
        self.add(OutputKind::Standalone, blocks::message(message, SHOWN_MESSAGE_LINES));
    }

    /// Adds the next piece of the model's reasoning.
    pub fn stream_reasoning(&mut self, text: &str) {
        self.reasoning.get_or_insert_default().text += text;
    }

    /// Adds a note on the model's progress, which has streamed as the end of its reasoning.
    pub fn progress_note(&mut self, note: &str) {
        if let Some(Reasoning { text, .. }) = &mut self.reasoning {
            text.truncate(text.strip_suffix(note).map_or(text.len(), str::len));
        }
        self.end_reply();
        self.stream(note.trim());
        self.end_reply();
    }

    /// Adds the next piece of the model's reply.
    pub fn stream(&mut self, text: &str) {
        self.end_reasoning();
        let paras = self.markdown.push(text, self.width.saturating_sub(MARGIN));
        self.reply(paras);
    }

    /// Adds whatever is left of the model's reply.
    pub fn end_reply(&mut self) {
        self.end_reasoning();
        let paras = self.markdown.finish(self.width.saturating_sub(MARGIN));
        self.reply(paras);
        self.blank_lines = 0;
        if self.last == OutputKind::Reply {
            self.last = OutputKind::Standalone;
        }
    }

    /// Replaces the reasoning that was streaming with one line.
    fn end_reasoning(&mut self) {
        if let Some(reasoning) =
            self.reasoning.take().filter(|reasoning| !reasoning.text.trim().is_empty())
        {
            self.add(OutputKind::Line, [reasoning.summary(&self.expand_hint)]);
            self.keep_collapsed(Collapsed::Reasoning(reasoning.text));
        }
    }

    /// Adds a finished call, with long output collapsed.
    pub fn call(&mut self, mut view: CallView) {
        if calls::is_plain_read(&view) {
            if self.reads.len() == MAX_GROUPED_READS {
                self.end_reads();
            }
            return self.reads.push(view);
        }
        let line_count = view.diff.len();
        if view.tool.is_mcp() {
            self.shorten_mcp_call(&mut view);
        }
        view.diff = view.diff.iter().take(KEPT_DIFF_LINES).map(shortened).collect();
        let hinted = |line: &String| {
            let has_hint = view.whole.is_some() && line.starts_with("… ");
            if has_hint { format!("{line}{}", self.expand_hint) } else { line.clone() }
        };
        let excerpt = view.excerpt.iter().filter(|line| !line.trim().is_empty()).map(hinted);
        let mut paras = blocks::call(&view, excerpt, SHOWN_DIFF_LINES);
        paras.extend(blocks::more(line_count.saturating_sub(SHOWN_DIFF_LINES), &self.expand_hint));
        self.add(if paras.len() == 1 { OutputKind::Line } else { OutputKind::Standalone }, paras);

        let call = Rc::new(KeptCall { lines_not_kept: line_count - view.diff.len(), view });
        if line_count > 0 {
            self.edits.truncate(KEPT_DIFFS - 1);
            self.edits.push_front(call.clone());
        }
        if call.view.whole.is_some() || line_count > SHOWN_DIFF_LINES {
            self.keep_collapsed(Collapsed::Call(call));
        }
    }

    /// Leaves one row each for the arguments and the result, which is mostly JSON that few would read.
    fn shorten_mcp_call(&self, view: &mut CallView) {
        let room = self.width.saturating_sub(view.tool.len() + "✓ Called  …".len());
        view.subject = text::clip(&mask::apply(&view.subject), room.max(20)).into();
        if view.outcome == Outcome::Ok && view.excerpt.len() > 2 {
            let whole = view.whole.get_or_insert_with(|| view.excerpt.join("\n"));
            let words = Vec::from_iter(whole.split_whitespace().take(self.width)).join(" ");
            let start = text::clip(&words, self.width.saturating_sub(self.expand_hint.len() + 8));
            view.excerpt = vec![format!("{start}{}", self.expand_hint)];
        }
    }

    fn keep_collapsed(&mut self, collapsed: Collapsed) {
        self.collapsed.drain(..(self.collapsed.len() + 1).saturating_sub(MAX_COLLAPSED));
        self.collapsed.push(collapsed);
    }

    /// Adds all of the latest output or reasoning that is still collapsed.
    pub fn expand_last(&mut self) {
        match self.collapsed.pop() {
            Some(Collapsed::Call(call)) => self.add(OutputKind::Standalone, call.in_full()),
            Some(Collapsed::Reasoning(text)) => {
                self.add(OutputKind::Standalone, reasoning::paragraphs(&text))
            }
            None => {}
        }
    }

    /// Adds a notice among the calls, such as a warning.
    pub fn notice(&mut self, report: Report) {
        self.add(OutputKind::Line, Paragraph::of_report(report));
    }

    /// Adds a report, after a blank line.
    pub fn report(&mut self, report: Report) {
        self.add(OutputKind::Standalone, Paragraph::of_report(report));
    }

    /// Adds the report with which a turn ends, in line with the text of its reply.
    pub fn receipt(&mut self, report: Report) {
        self.add(
            OutputKind::Standalone,
            Paragraph::of_report(report).map(|line| blocks::in_reply(line, false)),
        );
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

    /// Ends the present run of reads.
    pub fn end_reads(&mut self) {
        let reads = std::mem::take(&mut self.reads);
        if !reads.is_empty() {
            self.add(OutputKind::Line, Paragraph::of_report(calls::reads(&reads)));
        }
    }

    fn reply(&mut self, paras: Vec<Paragraph>) {
        for para in paras {
            if para.is_blank() {
                self.blank_lines += 1;
                continue;
            }
            self.end_reads();
            let is_first = self.last != OutputKind::Reply;
            let blank_lines = std::mem::take(&mut self.blank_lines) * usize::from(!is_first);
            let gap = std::iter::repeat_n(Paragraph::default(), blank_lines);
            self.add(OutputKind::Reply, gap.chain([blocks::in_reply(para, is_first)]));
        }
    }

    fn add(&mut self, block: OutputKind, paras: impl IntoIterator<Item = Paragraph>) {
        self.end_reads();
        if std::mem::replace(&mut self.last, block) != block || block == OutputKind::Standalone {
            self.finished.push(Paragraph::default());
        }
        self.finished.extend(paras);
    }
}

fn shortened(line: &DiffLine) -> DiffLine {
    line.with_text(text::clip(line.text(), KEPT_DIFF_LINE_BYTES).into())
}
