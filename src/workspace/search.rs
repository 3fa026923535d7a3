//! Listing and searching the files that git does not ignore. Links are not followed, and secret
//! files are not searched.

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
    policy::{ClassifiedPath, PathRules, PathZone},
    sandbox::PathCategory,
    sync::Locked,
    text::{self, mask},
};

const MAX_LISTED: usize = 500;
const MAX_WALKED: usize = 200_000;
const MAX_MATCHES: usize = 200;
const LONGEST_MATCH: usize = 300;
/// The searcher needs a whole line in memory, so it skips a file with a longer one.
const LONGEST_SEARCHED_LINE: usize = 32 << 20;

/// The result of listing or searching files.
#[derive(Debug)]
pub struct FileListing {
    /// One line for each file or match, sorted.
    pub lines: Vec<String>,
    /// False if there were more results than the limit.
    pub is_complete: bool,
    /// How many files could not be searched.
    pub unreadable: usize,
}

impl Workspace {
    /// Lists the files under `top` that match `glob`, up to the limit of the `list_files` tool.
    pub fn list(
        &self,
        top: &Path,
        glob: Option<&str>,
        rules: &PathRules,
        cancel: &CancellationToken,
    ) -> io::Result<FileListing> {
        self.list_up_to(MAX_LISTED, top, glob, rules, cancel)
    }

    /// Lists up to `limit` files under `top` that match `glob`. If there are more, it returns those
    /// nearest to `top`.
    pub fn list_up_to(
        &self,
        limit: usize,
        top: &Path,
        glob: Option<&str>,
        rules: &PathRules,
        cancel: &CancellationToken,
    ) -> io::Result<FileListing> {
        let found = Mutex::new(Vec::new());
        self.walk(top, glob, rules, || {
            |entry: DirEntry| {
                let mut found = found.locked();
                found.push((entry.depth(), entry.into_path()));
                found.len() < MAX_WALKED && !cancel.is_cancelled()
            }
        })?;
        let mut found: Vec<(usize, PathBuf)> = std::mem::take(&mut found.locked());
        let is_complete = found.len() <= limit;
        found.sort();
        let mut lines: Vec<String> =
            found.iter().take(limit).map(|(_, path)| self.show(path)).collect();
        lines.sort();
        Ok(FileListing { lines, is_complete, unreadable: 0 })
    }
}

impl Checkpoints {
    /// Searches the files under `top` for a regular expression. Each result has the form
    /// `path:number:text`.
    pub fn search(
        &self,
        top: &Path,
        pattern: &str,
        glob: Option<&str>,
        rules: &PathRules,
        cancel: &CancellationToken,
    ) -> io::Result<FileListing> {
        let workspace = self.workspace();
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(pattern)
            .map_err(|error| {
                let message = error.to_string();
                let cause =
                    message.lines().last().unwrap_or_default().trim_start_matches("error: ");
                let invalid = Error::failed(format!("the pattern is not valid: {cause}"));
                io::Error::other(invalid.restating(error))
            })?;
        let found = Mutex::new(Vec::new());
        let (count, unreadable) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
        let should_continue =
            || count.load(Ordering::Relaxed) <= MAX_MATCHES && !cancel.is_cancelled();
        workspace.walk(top, glob, rules, || {
            let matcher = matcher.clone();
            let found = &found;
            let mut searcher = SearcherBuilder::new()
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(LONGEST_SEARCHED_LINE))
                .build();
            move |entry: DirEntry| {
                // If `top` itself is a secret file, the gate has already approved reading it.
                let is_readable = LazyCell::new(|| {
                    let place = ClassifiedPath {
                        path: entry.path().into(),
                        zone: workspace.zone(entry.path()),
                    };
                    entry.depth() == 0
                        || rules.readable.contains(&place.path)
                        || self.exempt_agent_files(place, None).zone != PathZone::SecretFile
                });
                if entry.file_type().is_some_and(|kind| kind.is_file()) {
                    let sink = Lossy(|number, line: &str| {
                        // Few files have a match, so only those are checked for being secret.
                        if !*is_readable {
                            return Ok(false);
                        }
                        let line =
                            text::clip(mask::apply(line).trim_end(), LONGEST_MATCH).into_owned();
                        found.locked().push((workspace.show(entry.path()), number, line));
                        count.fetch_add(1, Ordering::Relaxed);
                        Ok(should_continue())
                    });
                    if searcher.search_path(&matcher, entry.path(), sink).is_err() {
                        unreadable.fetch_add(1, Ordering::Relaxed);
                    }
                }
                should_continue()
            }
        })?;
        let mut found = std::mem::take(&mut *found.locked());
        found.sort();
        let is_complete = found.len() <= MAX_MATCHES;
        let shown = found.iter().take(MAX_MATCHES);
        let lines = shown.map(|(path, number, line)| format!("{path}:{number}:{line}")).collect();
        Ok(FileListing { lines, is_complete, unreadable: unreadable.load(Ordering::Relaxed) })
    }
}

impl Workspace {
    /// Walks `top` in parallel, and passes everything but folders to a visitor until one returns
    /// false. `visitor` creates one for each thread.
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
        // The glob is matched separately, because as part of the walk it would include ignored
        // files.
        let mut globs = OverrideBuilder::new(top);
        if let Some(glob) = glob.filter(|glob| !glob.is_empty()) {
            globs.add(glob.trim_start_matches("./")).map_err(io::Error::other)?;
        }
        let globs = &globs.build().map_err(io::Error::other)?;
        // A walk that starts in a system folder must not enter one that needs approval.
        let is_from_readable = self.zone(top) == PathZone::Readable;
        let is_blocked = &|path: &Path| match self.region(path) {
            Region::Weir => true,
            Region::Machine(PathCategory::Unknown) if is_from_readable => true,
            _ => rules.unreadable.iter().any(|denied| path.starts_with(denied)),
        };
        WalkBuilder::new(top).hidden(false).require_git(false).build_parallel().run(|| {
            let mut visit = visitor();
            Box::new(move |entry| {
                let Ok(entry) = entry else { return WalkState::Continue };
                if entry.depth() > 0 && (entry.file_name() == ".git" || is_blocked(entry.path())) {
                    return WalkState::Skip;
                }
                let is_skipped = entry.file_type().is_some_and(|kind| kind.is_dir())
                    || globs.matched(entry.path(), false).is_ignore();
                if is_skipped || visit(entry) { WalkState::Continue } else { WalkState::Quit }
            })
        });
        Ok(())
    }
}
