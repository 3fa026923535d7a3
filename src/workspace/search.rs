//! Searching the files that git does not ignore, apart from secret ones.
//!
//! The matches in all files are counted first, in parallel. Only the files on the requested page
//! are then searched again for their lines, so the order and the totals never depend on timing.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkMatch};
use ignore::DirEntry;
use tokio_util::sync::CancellationToken;

use super::{
    Checkpoints, FileListing, PageLimits,
    list::lines_within,
    read::{open_checked, plain_text},
    search_page::SearchPage,
};
use crate::{
    error::Error,
    policy::{ClassifiedPath, PathRules, PathZone},
    sync::Locked,
};

const MAX_COUNTED: usize = 1_000_000;
/// More lines of context than any result has room for.
const MAX_CONTEXT: usize = 100_000;
/// The searcher needs a whole line in memory, so it skips a file with a longer one.
const LONGEST_SEARCHED_LINE: usize = 32 << 20;

/// What to search for, and what to show of each match.
pub struct SearchQuery<'a> {
    pub pattern: &'a str,
    pub glob: Option<&'a str>,
    /// How many lines to show before and after each match.
    pub context: usize,
    /// Whether to list the files that match instead of their lines.
    pub is_files_only: bool,
}

/// One page of a search, with its totals.
#[derive(Debug, Default)]
pub struct SearchResult {
    pub listing: FileListing,
    pub matching_lines: usize,
    pub matching_files: usize,
    /// How many files were named or had a match, but were not searched beyond their binary data.
    pub binary_files: usize,
    /// Whether some context of the matches on this page did not fit.
    pub is_context_cut: bool,
}

/// A file with matches: its path as it is shown, its resolved path, and how many lines match.
type MatchingFile = (String, PathBuf, usize);

impl Checkpoints {
    /// Searches the files under `top` for a regular expression.
    pub fn search(
        &self,
        top: &Path,
        query: &SearchQuery<'_>,
        limits: PageLimits,
        rules: &PathRules,
        cancel: &CancellationToken,
    ) -> io::Result<SearchResult> {
        let matcher = compile(query.pattern)?;
        let (files, mut result) = self.count_matches(top, query.glob, &matcher, rules, cancel)?;
        if query.is_files_only {
            let lines = files.iter().map(|(shown, _, count)| format!("{shown} ({count})"));
            result.listing.lines = lines_within(limits, lines.skip(limits.skip));
            result.listing.shown = result.listing.lines.len();
            result.listing.total = files.len();
            return Ok(result);
        }
        let context = query.context.min(MAX_CONTEXT);
        let mut searcher = searcher().before_context(context).after_context(context).build();
        let mut page = SearchPage::new(&matcher, limits, context > 0);
        for (shown, path, count) in files {
            if page.is_full() || cancel.is_cancelled() {
                break;
            }
            if page.begin_file(shown, count)
                && search_file(&mut searcher, &matcher, &path, &mut page).is_err()
            {
                result.listing.unreadable += 1;
            }
        }
        result.is_context_cut = page.is_context_cut;
        result.listing.shown = page.matches;
        result.listing.lines = page.lines;
        result.listing.total = result.matching_lines;
        Ok(result)
    }

    /// Returns the files that have a match, in order, and a result with only its totals.
    fn count_matches(
        &self,
        top: &Path,
        glob: Option<&str>,
        matcher: &RegexMatcher,
        rules: &PathRules,
        cancel: &CancellationToken,
    ) -> io::Result<(Vec<MatchingFile>, SearchResult)> {
        let workspace = self.workspace();
        let files = &Mutex::new(Vec::new());
        let [counted, unreadable, binary] = &[0, 0, 0].map(AtomicUsize::new);
        let unreadable_folders = workspace.walk(top, glob, rules, || {
            let matcher = matcher.clone();
            let mut searcher = searcher().line_number(false).build();
            move |entry: DirEntry| {
                let path = entry.path();
                let mut count = MatchCount { lines: 0, is_binary: false, cancel };
                if entry.file_type().is_some_and(|kind| kind.is_file())
                    && search_file(&mut searcher, &matcher, path, &mut count).is_err()
                {
                    unreadable.fetch_add(1, Relaxed);
                }
                // If `top` itself is a secret file, the gate has already approved reading it. Few
                // files have a match, so only those are checked for being secret.
                if entry.depth() == 0 || count.lines > 0 && self.may_search(path, rules) {
                    binary.fetch_add(count.is_binary.into(), Relaxed);
                    counted.fetch_add(count.lines, Relaxed);
                    if count.lines > 0 {
                        files.locked().push((workspace.show(path), path.to_owned(), count.lines));
                    }
                }
                counted.load(Relaxed) < MAX_COUNTED && !cancel.is_cancelled()
            }
        })?;
        let mut files = std::mem::take(&mut *files.locked());
        files.sort();
        let listing = FileListing {
            is_count_incomplete: counted.load(Relaxed) >= MAX_COUNTED,
            unreadable: unreadable_folders + unreadable.load(Relaxed),
            ..FileListing::default()
        };
        let result = SearchResult {
            listing,
            matching_lines: counted.load(Relaxed),
            matching_files: files.len(),
            binary_files: binary.load(Relaxed),
            is_context_cut: false,
        };
        Ok((files, result))
    }

    fn may_search(&self, path: &Path, rules: &PathRules) -> bool {
        let place = ClassifiedPath { path: path.into(), zone: self.workspace().zone(path) };
        rules.readable.contains(&place.path)
            || self.exempt_agent_files(place, None).zone != PathZone::SecretFile
    }
}

fn compile(pattern: &str) -> io::Result<RegexMatcher> {
    let mut builder = RegexMatcherBuilder::new();
    builder.multi_line(true).crlf(true).line_terminator(Some(b'\n'));
    builder.build(pattern).map_err(|error| {
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        let invalid = Error::failed(format!("the pattern is not valid: {cause}"));
        io::Error::other(invalid.restating(error))
    })
}

fn searcher() -> SearcherBuilder {
    let mut builder = SearcherBuilder::new();
    builder.binary_detection(BinaryDetection::quit(0)).bom_sniffing(false);
    builder.heap_limit(Some(LONGEST_SEARCHED_LINE));
    builder
}

/// Searches the same text that `read_file` shows of a text file, so that the line numbers agree.
fn search_file(
    searcher: &mut Searcher,
    matcher: &RegexMatcher,
    path: &Path,
    sink: impl Sink<Error = io::Error>,
) -> io::Result<()> {
    searcher.search_reader(matcher, plain_text(open_checked(path)?)?.0, sink)
}

/// Counts the matching lines of one file.
struct MatchCount<'a> {
    lines: usize,
    is_binary: bool,
    cancel: &'a CancellationToken,
}

impl Sink for MatchCount<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, _: &SinkMatch<'_>) -> io::Result<bool> {
        self.lines += 1;
        Ok(self.lines < MAX_COUNTED && !self.cancel.is_cancelled())
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.is_binary = true;
        Ok(false)
    }
}
