//! Listing and searching a tree as git sees it. Links are not followed, and secret files not searched.

use std::{
    cell::LazyCell,
    io,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks::Lossy};
use ignore::{DirEntry, WalkBuilder, WalkState, overrides::OverrideBuilder};
use tokio_util::sync::CancellationToken;

use super::{Checkpoints, Workspace, zones::Region};
use crate::{
    error::Error,
    policy::{PathRules, Place, Zone},
    sandbox::Sort,
    sync::Locked,
    text::{self, mask},
};

const MOST_LISTED: usize = 500;
const MOST_WALKED: usize = 200_000;
const MOST_MATCHES: usize = 200;
const LONGEST_MATCH: usize = 300;
/// The searcher holds a line in memory, so a file with a longer one is passed over.
const LONGEST_SEARCHED_LINE: usize = 32 << 20;

#[derive(Debug)]
pub struct Listing {
    pub lines: Vec<String>,
    pub is_complete: bool,
    pub unreadable: usize,
}

impl Workspace {
    /// When there are too many files, those nearest the top are kept.
    pub fn list(
        &self,
        top: &Path,
        glob: Option<&str>,
        rules: &PathRules,
        cancel: &CancellationToken,
    ) -> io::Result<Listing> {
        self.list_up_to(MOST_LISTED, top, glob, rules, cancel)
    }

    pub fn list_up_to(
        &self,
        most: usize,
        top: &Path,
        glob: Option<&str>,
        rules: &PathRules,
        cancel: &CancellationToken,
    ) -> io::Result<Listing> {
        let found = Mutex::new(Vec::new());
        self.walk(top, glob, rules, || {
            |entry: DirEntry| {
                let mut found = found.locked();
                found.push((entry.depth(), entry.into_path()));
                found.len() < MOST_WALKED && !cancel.is_cancelled()
            }
        })?;
        let mut found: Vec<(usize, PathBuf)> = std::mem::take(&mut found.locked());
        let is_complete = found.len() <= most;
        found.sort();
        let mut lines: Vec<String> =
            found.iter().take(most).map(|(_, path)| self.show(path)).collect();
        lines.sort();
        Ok(Listing { lines, is_complete, unreadable: 0 })
    }
}

impl Checkpoints {
    /// Lines of the form `path:number:text`.
    pub fn search(
        &self,
        top: &Path,
        pattern: &str,
        glob: Option<&str>,
        rules: &PathRules,
        cancel: &CancellationToken,
    ) -> io::Result<Listing> {
        let workspace = self.workspace();
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(pattern)
            .map_err(|error| {
                let said = error.to_string();
                let cause = said.lines().last().unwrap_or_default().trim_start_matches("error: ");
                let invalid = Error::failed(format!("the pattern is not valid: {cause}"));
                io::Error::other(invalid.restating(error))
            })?;
        let (found, count, unreadable) =
            (Mutex::new(Vec::new()), AtomicUsize::new(0), AtomicUsize::new(0));
        let goes_on = || count.load(Ordering::Relaxed) <= MOST_MATCHES && !cancel.is_cancelled();
        workspace.walk(top, glob, rules, || {
            let (matcher, found, count, unreadable) =
                (matcher.clone(), &found, &count, &unreadable);
            let mut searcher = SearcherBuilder::new()
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(LONGEST_SEARCHED_LINE))
                .build();
            move |entry: DirEntry| {
                // A secret file that is itself the target has passed the gate.
                let is_open = LazyCell::new(|| {
                    let place =
                        Place { path: entry.path().into(), zone: workspace.zone(entry.path()) };
                    entry.depth() == 0
                        || rules.named.contains(&place.path)
                        || self.knowing_own_files(place, None).zone != Zone::SecretFile
                });
                if entry.file_type().is_some_and(|kind| kind.is_file()) {
                    let sink = Lossy(|number, line: &str| {
                        // Few files have a match, so only those are looked at.
                        if !*is_open {
                            return Ok(false);
                        }
                        let line =
                            text::clip(mask::apply(line).trim_end(), LONGEST_MATCH).into_owned();
                        found.locked().push((workspace.show(entry.path()), number, line));
                        count.fetch_add(1, Ordering::Relaxed);
                        Ok(goes_on())
                    });
                    if searcher.search_path(&matcher, entry.path(), sink).is_err() {
                        unreadable.fetch_add(1, Ordering::Relaxed);
                    }
                }
                goes_on()
            }
        })?;
        let mut found = std::mem::take(&mut *found.locked());
        found.sort();
        let lines = found
            .iter()
            .take(MOST_MATCHES)
            .map(|(path, number, line)| format!("{path}:{number}:{line}"))
            .collect();
        Ok(Listing {
            lines,
            is_complete: found.len() <= MOST_MATCHES,
            unreadable: unreadable.into_inner(),
        })
    }
}

impl Workspace {
    /// Calls a visitor, one for each thread, with everything but folders until one returns false.
    fn walk<V>(
        &self,
        top: &Path,
        glob: Option<&str>,
        rules: &PathRules,
        visitor: impl Fn() -> V,
    ) -> io::Result<()>
    where
        V: FnMut(DirEntry) -> bool + Send,
    {
        top.metadata()?;
        // Matched apart from the walk, where a glob would bring back ignored files.
        let mut globs = OverrideBuilder::new(top);
        if let Some(glob) = glob.filter(|glob| !glob.is_empty()) {
            globs.add(glob.trim_start_matches("./")).map_err(io::Error::other)?;
        }
        let globs = &globs.build().map_err(io::Error::other)?;
        // From a system folder, the walk must not stray into what would have asked.
        let is_from_readable = self.zone(top) == Zone::Readable;
        let is_closed = &|path: &Path| match self.region(path) {
            Region::Own => true,
            Region::Machine(Sort::Unknown) if is_from_readable => true,
            _ => rules.unreadable.iter().any(|denied| path.starts_with(denied)),
        };
        WalkBuilder::new(top).hidden(false).require_git(false).build_parallel().run(|| {
            let mut visit = visitor();
            Box::new(move |entry| {
                let Ok(entry) = entry else { return WalkState::Continue };
                if entry.depth() > 0 && (entry.file_name() == ".git" || is_closed(entry.path())) {
                    return WalkState::Skip;
                }
                let is_passed_over = entry.file_type().is_some_and(|kind| kind.is_dir())
                    || globs.matched(entry.path(), false).is_ignore();
                if is_passed_over || visit(entry) { WalkState::Continue } else { WalkState::Quit }
            })
        });
        Ok(())
    }
}
