//! Collects the matches that fit on one page of a search, with the lines around them.

use std::{collections::VecDeque, io};

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;
use grep_searcher::{Searcher, Sink, SinkContext, SinkContextKind, SinkMatch};

use super::{PageLimits, long_lines::LineWindow};

/// How many bytes of a line are shown, and how many of those come before the match.
const LONGEST_LINE: usize = 300;
const BYTES_BEFORE_MATCH: usize = 100;
const SEPARATOR: &str = "--";

/// A page that is being filled. A match reads `path:number:text`, and context `number-text`.
pub struct SearchPage<'a> {
    pub lines: Vec<String>,
    pub matches: usize,
    pub is_context_cut: bool,
    matcher: &'a RegexMatcher,
    /// What is left of the page's limits.
    left: PageLimits,
    has_context: bool,
    /// The path of the file that is being searched, as it is shown.
    path: String,
    /// The context that is shown only if the next match is, and its size in bytes.
    waiting: VecDeque<String>,
    waiting_bytes: usize,
    /// Whether the last line on the page is next to the lines that are now arriving.
    is_in_group: bool,
}

impl<'a> SearchPage<'a> {
    /// Returns an empty page.
    pub fn new(matcher: &'a RegexMatcher, limits: PageLimits, has_context: bool) -> Self {
        Self {
            lines: Vec::new(),
            matches: 0,
            is_context_cut: false,
            matcher,
            left: limits,
            has_context,
            path: String::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            is_in_group: false,
        }
    }

    /// Whether the page takes no more matches.
    pub fn is_full(&self) -> bool {
        self.left.max_items == 0
    }

    /// Moves on to a file with this many matches. Returns false if they all come before the page.
    pub fn begin_file(&mut self, path: String, matches: usize) -> bool {
        if matches <= self.left.skip {
            self.left.skip -= matches;
            return false;
        }
        self.path = path;
        self.end_group();
        true
    }

    fn end_group(&mut self) {
        self.is_in_group = false;
        self.waiting.clear();
        self.waiting_bytes = 0;
    }

    fn push(&mut self, line: String) {
        self.left.max_bytes = self.left.max_bytes.saturating_sub(line.len() + 1);
        self.lines.push(line);
    }

    /// Ends the page. Returns what tells the searcher to stop.
    fn close(&mut self) -> io::Result<bool> {
        self.left.max_items = 0;
        Ok(false)
    }
}

impl Sink for SearchPage<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        if self.left.skip > 0 {
            self.left.skip -= 1;
            self.end_group();
            return Ok(true);
        }
        let at = self.matcher.find(found.bytes()).ok().flatten().map_or(0, |at| at.start());
        let number = found.line_number().unwrap_or_default();
        let line = format!("{}:{number}:{}", self.path, part_around(found.bytes(), at));
        let size = SEPARATOR.len() + self.waiting_bytes + line.len() + 2;
        if self.is_full() || size > self.left.max_bytes && self.matches > 0 {
            return self.close();
        }
        if self.has_context && !self.is_in_group && self.matches > 0 {
            self.push(SEPARATOR.into());
        }
        for context in std::mem::take(&mut self.waiting) {
            self.push(context);
        }
        self.push(line);
        self.waiting_bytes = 0;
        self.is_in_group = true;
        self.matches += 1;
        self.left.max_items -= 1;
        Ok(true)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        if self.left.skip > 0 {
            return Ok(true);
        }
        let number = context.line_number().unwrap_or_default();
        let line = format!("{number}-{}", part_around(context.bytes(), 0));
        if self.is_in_group && *context.kind() == SinkContextKind::After {
            if line.len() >= self.left.max_bytes {
                self.is_context_cut = true;
                return self.close();
            }
            self.push(line);
            return Ok(true);
        }
        self.waiting_bytes += line.len() + 1;
        self.waiting.push_back(line);
        if self.matches > 0 && self.waiting_bytes > self.left.max_bytes {
            return self.close();
        }
        // The first match is shown whatever its context, so that paging always advances.
        while self.matches == 0 && self.waiting_bytes > self.left.max_bytes / 2 {
            self.waiting_bytes -= self.waiting.pop_front().map_or(0, |line| line.len() + 1);
            self.is_context_cut = true;
        }
        Ok(true)
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.end_group();
        Ok(true)
    }
}

/// Returns a line, or the part of a long one that is around the offset `at`.
fn part_around(line: &[u8], at: usize) -> String {
    let line = line.trim_ascii_end();
    let start = at.saturating_sub(BYTES_BEFORE_MATCH).min(line.len().saturating_sub(LONGEST_LINE));
    LineWindow::of(line).show(start..start + LONGEST_LINE)
}
