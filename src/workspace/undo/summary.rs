//! A record's changes, as a person reads them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use foldhash::{HashMap, HashSet};

use super::{
    Checkpoints,
    effect::Effect,
    git_folder,
    git_news::git_news,
    git_refs,
    kept::Kept,
    state::{Content, Difference, Kind, State, in_order},
};
use crate::{
    policy::Zone,
    sandbox::Sought,
    text,
    types::{Change, ChangeKind, Diff, DiffLine},
    workspace::{
        diff,
        generated::{GeneratedFolders, has_build_folder_name},
        read::open_regular,
        zones::sought_at,
    },
};

const LARGEST_SHOWN: u64 = 1 << 20;
/// Past this many files, a summary names them without counting their lines.
const MOST_COUNTED: usize = 50;
/// An ignored build folder with no tool's marker is summed up once it has more changes than this.
const MOST_NAMED_IN_A_BUILD_FOLDER: usize = 8;
const PRIVATE_FILES: &str = "the sandbox's private home and caches";

#[derive(Debug)]
pub struct FileDiff {
    pub diff: Diff,
    /// What the lines do not say: "deleted", "binary", "mode 644 to 755".
    pub notes: Vec<String>,
}

/// Changed paths, divided by how they are told of.
#[derive(Default)]
struct Groups<'a> {
    /// Each gets a line of its own.
    files: Vec<&'a PathBuf>,
    generated: BTreeMap<PathBuf, Vec<&'a PathBuf>>,
    git_folders: BTreeMap<&'a Path, Vec<&'a PathBuf>>,
    private: Vec<&'a PathBuf>,
}

impl Checkpoints {
    pub(super) fn summarise(&self, effect: &Effect, kept: &Kept) -> Vec<Change> {
        let groups = self.group(in_order(&effect.differences).into_iter(), effect);
        let mut changes = Vec::new();
        for (index, path) in groups.files.iter().enumerate() {
            let difference = &effect.differences[*path];
            let mut change = Change::of_file(self.workspace.show(path));
            if index < MOST_COUNTED {
                let diff = self.file_diff(kept, path, difference).diff;
                (change.added, change.removed) = (diff.added(), diff.removed());
            }
            if is_lost(difference, effect) {
                change.note = Some("its old content was not kept".into());
            }
            changes.push(change);
        }
        changes.extend(self.summarise_groups(&groups, effect, kept));
        changes
    }

    pub(super) fn diffs(&self, effect: &Effect, kept: &Kept) -> Vec<FileDiff> {
        let groups = self.group(in_order(&effect.differences).into_iter(), effect);
        let files =
            groups.files.iter().map(|path| self.file_diff(kept, path, &effect.differences[*path]));
        let others =
            self.summarise_groups(&groups, effect, kept).into_iter().map(|change| FileDiff {
                diff: Diff { path: change.path, created: false, lines: Vec::new() },
                notes: change.note.into_iter().collect(),
            });
        files.chain(others).collect()
    }

    /// Names each file, but a generated folder or a git folder only as a whole. `paths` must be in order.
    pub(super) fn name_conflicts(&self, paths: &[PathBuf], effect: &Effect) -> Vec<String> {
        let groups = self.group(paths.iter(), effect);
        let in_git_folder = HashSet::<_>::from_iter(groups.git_folders.values().flatten().copied());
        let others = Vec::from_iter(paths.iter().filter(|path| !in_git_folder.contains(path)));
        let mut names = self.name_by_outcome(&others, |_| true, effect).0;
        for folder in groups.git_folders.keys() {
            let (shown, stakes) =
                (self.workspace.show(folder), git_refs::describe_conflicts(folder, paths));
            names.push(if stakes.is_empty() {
                shown
            } else {
                format!("{shown} ({})", stakes.join("; "))
            });
        }
        names
    }

    /// Their markers may be gone once the record has been taken back.
    pub(super) fn generated_folders_in(&self, effect: &Effect) -> Vec<PathBuf> {
        let mut generated = GeneratedFolders::new(self.workspace.clone());
        let folders = effect.differences.keys().filter_map(|path| generated.above(path));
        Vec::from_iter(BTreeSet::from_iter(folders).iter().map(|folder| folder.to_path_buf()))
    }

    /// Names `paths` in brief, in two lists: those that are there now, and those that are not.
    pub(super) fn name_by_outcome(
        &self,
        paths: &[&PathBuf],
        is_there: impl Fn(&&PathBuf) -> bool,
        effect: &Effect,
    ) -> (Vec<String>, Vec<String>) {
        let groups = self.group(paths.iter().copied(), effect);
        let (mut there, mut gone) = (Vec::new(), Vec::new());
        let mut name = |text: String, is_there: bool| {
            if is_there { there.push(text) } else { gone.push(text) }
        };
        for path in &groups.files {
            name(self.workspace.show(path), is_there(path));
        }
        for (folder, inside) in &groups.generated {
            let count = text::count(self.count_files(inside, effect), "file");
            name(
                format!("{}/ ({count})", self.workspace.show(folder)),
                inside.iter().any(&is_there),
            );
        }
        for folder in groups.git_folders.keys() {
            name(self.workspace.show(folder), folder.exists());
        }
        if !groups.private.is_empty() {
            name(PRIVATE_FILES.into(), true);
        }
        (there, gone)
    }

    /// Leaves out git's own files, and folders that only came or went with what they hold. `paths` must be in order.
    pub(super) fn count_files(&self, paths: &[&PathBuf], effect: &Effect) -> usize {
        let named = without_implied_folders(paths, effect);
        named.filter(|path| git_folder::split(&self.workspace, path).is_none()).count()
    }

    fn summarise_groups(&self, groups: &Groups<'_>, effect: &Effect, kept: &Kept) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut add = |path: String, kind: ChangeKind, note: String| {
            changes.push(Change { kind: Some(kind), note: Some(note), ..Change::of_file(path) });
        };
        for (folder, inside) in &groups.git_folders {
            for news in git_news(folder, inside, &effect.differences, kept) {
                add(self.workspace.show(folder), ChangeKind::Git, news);
            }
        }
        for (folder, inside) in &groups.generated {
            let lost =
                inside.iter().filter(|path| is_lost(&effect.differences[**path], effect)).count();
            let mut note = text::count(self.count_files(inside, effect), "generated file");
            if lost > 0 {
                note +=
                    &format!("; the old content of {} was not kept", text::thousands(lost as u64));
            }
            add(format!("{}/", self.workspace.show(folder)), ChangeKind::Generated, note);
        }
        if !groups.private.is_empty() {
            let count = text::count(self.count_files(&groups.private, effect), "file");
            add("~/".into(), ChangeKind::Private, format!("{count} in {PRIVATE_FILES}"));
        }
        changes
    }

    fn group<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>, effect: &Effect) -> Groups<'a> {
        let mut generated =
            GeneratedFolders::including(self.workspace.clone(), &effect.generated_folders);
        let mut groups = Groups::default();
        let mut others = Vec::new();
        for path in paths {
            let difference = effect.differences.get(path);
            if self.workspace.is_private(path) {
                groups.private.push(path);
                continue;
            }
            let folder = if difference.is_some_and(Difference::is_of_a_folder) {
                generated.at_or_above(path)
            } else {
                generated.above(path)
            };
            match (folder, git_folder::split(&self.workspace, path)) {
                (Some(folder), _)
                    if !difference.is_some_and(|difference| is_run_later(path, difference)) =>
                {
                    match groups.generated.get_mut(&*folder) {
                        Some(inside) => inside.push(path),
                        None => _ = groups.generated.insert(folder.to_path_buf(), vec![path]),
                    }
                }
                (None, Some((folder, _))) => {
                    groups.git_folders.entry(folder).or_default().push(path)
                }
                _ => others.push(path),
            }
        }
        let crowded = self.crowded_build_folders(&others);
        for path in without_implied_folders(&others, effect) {
            let is_named = effect
                .differences
                .get(path)
                .is_some_and(|difference| is_run_later(path, difference));
            match crowded.iter().find(|folder| path.starts_with(folder)).filter(|_| !is_named) {
                Some(folder) => {
                    groups.generated.entry(folder.to_path_buf()).or_default().push(path)
                }
                None => groups.files.push(path),
            }
        }
        // The user's own files come first, since a long list is cut short.
        groups.files.sort_by_cached_key(|path| generated.above(path).is_some());
        groups
    }

    fn crowded_build_folders<'a>(&self, paths: &[&'a PathBuf]) -> BTreeSet<&'a Path> {
        let mut counts: HashMap<&Path, usize> = HashMap::default();
        for siblings in paths.chunk_by(|one, other| {
            one.parent().map(Path::as_os_str) == other.parent().map(Path::as_os_str)
        }) {
            let inside = siblings[0]
                .ancestors()
                .skip(1)
                .take_while(|folder| *folder != self.workspace.root());
            if let Some(folder) =
                inside.filter(|folder| folder.file_name().is_some_and(has_build_folder_name)).last()
            {
                *counts.entry(folder).or_default() += siblings.len();
            }
        }
        counts.retain(|folder, count| {
            *count > MOST_NAMED_IN_A_BUILD_FOLDER
                && self.workspace.repositories.leaves_out(folder, true)
        });
        counts.into_keys().collect()
    }

    /// The file may be gone by now, so the copy of it is looked at too.
    fn holds_secrets(&self, path: &Path, state: &State, kept: &Kept) -> bool {
        let copy = kept.source_of(path, state).and_then(|copy| open_regular(&copy).ok());
        let was_secret = copy.as_ref().is_some_and(|copy| {
            copy.metadata().is_ok_and(|found| {
                let mode = state.mode;
                let file = Sought { mode, opened: Some(copy), ..sought_at(path, &found) };
                self.workspace.is_secret(self.workspace.region(path), &file)
            })
        });
        was_secret || matches!(self.workspace.zone(path), Zone::SecretFile | Zone::Protected(_))
    }

    fn file_diff(
        &self,
        kept: &Kept,
        path: &Path,
        Difference { before, after }: &Difference,
    ) -> FileDiff {
        let is_swap =
            matches!((before, after), (Some(old), Some(new)) if old.is_folder() != new.is_folder());
        let text = |state: &Option<State>| {
            let Some(state) = state else { return Ok(String::new()) };
            match &state.kind {
                Kind::Folder { .. } if is_swap => Ok(String::new()),
                Kind::File { .. } if self.holds_secrets(path, state, kept) => {
                    Err("not shown: it holds secrets")
                }
                Kind::File { .. } => {
                    let source =
                        kept.source_of(path, state).ok_or("not shown: there is no copy")?;
                    if source.metadata().is_ok_and(|found| found.len() > LARGEST_SHOWN) {
                        return Err("too large to show");
                    }
                    let bytes = fs::read(source).map_err(|_| "not a readable file")?;
                    if bytes.contains(&0) {
                        Err("binary")
                    } else {
                        Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
                    }
                }
                Kind::Link(target) => Ok(format!("a link to {}\n", target.0.display())),
                Kind::Folder { .. } | Kind::Unseen => Err("a folder"),
                Kind::Special(_) => Err("a pipe or a socket"),
            }
        };
        let (lines, unshown): (Vec<DiffLine>, _) = match (text(before), text(after)) {
            (Ok(old), Ok(new)) => (diff::lines(&old, &new), None),
            (Err(why), _) | (_, Err(why)) => (Vec::new(), Some(why.to_owned())),
        };
        let what = match (before, after) {
            (None, _) => Some("new".into()),
            (_, None) => Some("deleted".into()),
            (_, Some(new)) if is_swap => {
                Some(if new.is_folder() { "now a folder" } else { "was a folder" }.into())
            }
            (Some(old), Some(new)) => {
                (old.mode != new.mode).then(|| format!("mode {:o} to {:o}", old.mode, new.mode))
            }
        };
        FileDiff {
            diff: Diff { path: self.workspace.show(path), created: before.is_none(), lines },
            notes: what.into_iter().chain(unshown).collect(),
        }
    }
}

/// A folder that came or went is named only where nothing in it is.
fn without_implied_folders<'a>(
    paths: &[&'a PathBuf],
    effect: &Effect,
) -> impl Iterator<Item = &'a PathBuf> {
    let next_paths = paths.iter().skip(1).map(Some).chain([None]);
    paths.iter().zip(next_paths).filter_map(|(&path, next)| {
        let is_implied = next.is_some_and(|next| next.starts_with(path))
            && effect.differences.get(path).is_some_and(|difference| {
                difference.is_of_a_folder()
                    && (difference.before.is_none() || difference.after.is_none())
            });
        (!is_implied).then_some(path)
    })
}

fn is_lost(difference: &Difference, effect: &Effect) -> bool {
    let was_not_copied = difference.before.as_ref().is_some_and(|before| {
        matches!(before.kind, Kind::Unseen | Kind::File { content: Content::Unknown, .. })
    });
    was_not_copied
        || difference
            .before
            .as_ref()
            .and_then(State::number)
            .is_some_and(|number| effect.lost_contents.contains(&number))
}

/// Whether the user's shell or interpreter will run what is now in this generated file, outside the sandbox.
fn is_run_later(path: &Path, difference: &Difference) -> bool {
    let Some(after) = difference.after.as_ref().filter(|after| !after.is_folder()) else {
        return false;
    };
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_in_bin =
        path.parent().is_some_and(|folder| folder.ends_with("bin") || folder.ends_with(".bin"));
    let is_loaded_by_python = name.ends_with(b".pth") || name.ends_with(b"customize.py");
    // The links in `node_modules/.bin` lead to such files.
    let is_changed_program = difference.before.is_some()
        && after.content().is_some()
        && after.mode & 0o111 != 0
        && path.iter().any(|folder| folder == "node_modules");
    is_in_bin || is_loaded_by_python || is_changed_program
}
