//! Writes the Seatbelt profile with which `/usr/bin/sandbox-exec` sandboxes a command on macOS.
//!
//! A profile is `base.sb`, then what this command may do, then what it may not, then `denials.sb`.
//! Paths are passed as parameters and never appear in the text, so no file name can change what the
//! text means.
//!
//! Three facts about Seatbelt shape the rules:
//! - Among the rules for one operation, the last that matches decides.
//! - A rule that names an operation, such as `file-write-data`, beats one with a wildcard, such as
//!   `file-write*`, in whatever order they come. So a denial must be at least as specific as the
//!   grant that it overrides.
//! - A rule with no filter applies to everything.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::sandbox::paths::CACHES_AMONG_PACKAGES;

const BASE: &str = include_str!("base.sb");
const FINAL_DENIALS: &str = include_str!("denials.sb");
const WITHOUT_NETWORK: &str = include_str!("without_network.sb");

const ALLOW_READING: &str = "allow file-read* file-clone file-map-executable process-exec";
/// Denies reading, except `file-read-metadata`, so that a hidden path gives "permission denied"
/// rather than seeming absent.
const DENY_READING: &str =
    "deny file-read-data file-read-xattr file-clone file-map-executable process-exec";
/// Allows changes. Making a hard link counts as a change to its source, which could then be written
/// or read by the new name.
const ALLOW_CHANGING: &str = "allow file-write* file-link";
const DENY_CHANGING: &str = "deny file-write* file-link";

/// Seatbelt compiles a rule's paths into an object of at most 65,535 bytes, so a long list becomes
/// several rules.
const MAX_PATH_BYTES_PER_RULE: usize = 16_000;

/// What one command may do. Every path must be canonical, since Seatbelt compares paths with their
/// links resolved.
#[derive(Debug, Clone, Default)]
pub struct ProfileRules {
    /// Files and folders that may be read and run.
    pub readable: Vec<PathBuf>,
    /// Files and folders that may also be changed. None of them may itself be renamed or removed.
    pub writable: Vec<PathBuf>,
    /// The writable folders that belong to the project. Within them, nothing that has one of the
    /// `protected_names` may be made, changed, renamed or removed, at any depth and in any letter
    /// case, except in `node_modules`.
    pub projects: Vec<PathBuf>,
    /// Plain file names, such as `.git`.
    pub protected_names: Vec<&'static str>,
    /// Folders that are writable although their name is protected, such as `.git` for a command
    /// with git access. Protected names deeper inside them still apply, and so do `unwritable` and
    /// `hidden`.
    pub pinned: Vec<PathBuf>,
    /// Paths that may not be changed or made, even in a writable folder. The folders that lead to
    /// one may not be renamed, removed or made either.
    pub unwritable: Vec<PathBuf>,
    /// Paths that are unwritable, and may not be read, run or cloned either. A readable or writable
    /// path that lies strictly inside a hidden folder is an exception.
    pub hidden: Vec<PathBuf>,
    /// The one TCP port on loopback that may be connected to. No port may be listened on, since
    /// Seatbelt cannot restrict a server to loopback.
    pub proxy_port: Option<u16>,
    /// The folder in which Unix sockets may be bound and connected to.
    pub socket_folder: Option<PathBuf>,
}

/// A profile's text, and the paths that its parameters stand for.
#[derive(Debug, Clone)]
pub struct SeatbeltProfile {
    pub text: String,
    pub parameters: Vec<(String, OsString)>,
}

impl SeatbeltProfile {
    /// Writes the profile that enforces `rules`.
    pub fn new(rules: &ProfileRules) -> SeatbeltProfile {
        let writable = &set_of(&rules.writable) | &set_of(&rules.pinned);
        let readable = &set_of(&rules.readable) | &writable;
        let hidden = set_of(&rules.hidden);

        let mut writer = ProfileWriter { text: BASE.to_owned(), ..ProfileWriter::default() };
        writer.add_path_rules(ALLOW_READING, "subpath", &outermost(&readable));
        writer.add_path_rules(ALLOW_CHANGING, "subpath", &outermost(&writable));
        writer.allow_network(rules);

        writer.deny_protected_names(rules);
        writer.deny_with_exceptions(DENY_READING, &hidden, &readable);
        writer.deny_with_exceptions(DENY_CHANGING, &overlapping(&hidden, &writable), &writable);
        let unwritable = overlapping(&set_of(&rules.unwritable), &writable);
        let packages = unwritable.iter().filter(|path| path.ends_with("node_modules"));
        let caches =
            packages.flat_map(|folder| CACHES_AMONG_PACKAGES.map(|name| folder.join(name)));
        let caches = Vec::from_iter(caches);
        writer.deny_with_exceptions(DENY_CHANGING, &unwritable, &set_of(&caches));
        writer.deny_moving(&(&hidden | &unwritable), &writable);
        writer.text.push_str(FINAL_DENIALS);

        SeatbeltProfile { text: writer.text, parameters: writer.parameters }
    }

    /// Returns the arguments for `/usr/bin/sandbox-exec`, up to and including `--`.
    pub fn arguments(&self) -> Vec<OsString> {
        let mut arguments = vec![OsString::from("-p"), OsString::from(&self.text)];
        for (name, path) in &self.parameters {
            let mut definition = OsString::from(format!("-D{name}="));
            definition.push(path);
            arguments.push(definition);
        }
        arguments.push(OsString::from("--"));
        arguments
    }
}

/// Returns a profile that denies the network and name lookups, and allows everything else.
pub fn without_network() -> SeatbeltProfile {
    SeatbeltProfile { text: WITHOUT_NETWORK.to_owned(), parameters: Vec::new() }
}

/// A set of paths. They sort component by component, so a folder is directly followed by everything
/// inside it.
type PathSet<'a> = BTreeSet<&'a Path>;

#[derive(Default)]
struct ProfileWriter {
    text: String,
    parameters: Vec<(String, OsString)>,
    parameter_numbers: BTreeMap<PathBuf, usize>,
}

impl ProfileWriter {
    fn allow_network(&mut self, rules: &ProfileRules) {
        if let Some(port) = rules.proxy_port {
            let proxy = format!("(remote tcp \"localhost:{port}\")");
            self.add_rule("allow network-outbound", &[proxy]);
        }
        if let Some(folder) = &rules.socket_folder {
            let within = self.filter("subpath", folder);
            let local = format!("(local unix-socket {within})");
            self.add_rule("allow network-bind network-inbound", &[local]);
            self.add_rule("allow network-outbound", &[format!("(remote unix-socket {within})")]);
        }
    }

    /// Denies changes to the protected names in each project. A pinned folder is excluded from the
    /// rule for the folder around it, and gets a rule of its own.
    fn deny_protected_names(&mut self, rules: &ProfileRules) {
        if rules.protected_names.is_empty() {
            return;
        }
        let pinned = set_of(&rules.pinned);
        for folder in set_of(&rules.projects).union(&pinned) {
            let mut patterns = Vec::new();
            for name in &rules.protected_names {
                patterns.push(format!("(regex #\"{}\")", pattern_for_name_below(folder, name)));
            }
            let mut conditions = self.conditions_for_folder(folder, &pinned);
            conditions.push(format!("(require-any {})", patterns.join(" ")));
            // Some packages come with such files, and could not be installed or removed.
            let in_packages = pattern_for_name_below(folder, "node_modules");
            conditions.push(format!("(require-not (regex #\"{in_packages}\"))"));
            self.add_rule(DENY_CHANGING, &[require_all(&conditions)]);
        }
    }

    /// Denies `action` on `denied`, except on the `exceptions` inside it. An exception is part of
    /// the denial, because a later grant would also undo the denials inside it.
    fn deny_with_exceptions(&mut self, action: &str, denied: &PathSet, exceptions: &PathSet) {
        let mut without_exceptions = PathSet::new();
        for path in denied {
            if strictly_inside(path, exceptions).is_empty() {
                without_exceptions.insert(path);
            } else {
                let conditions = self.conditions_for_folder(path, exceptions);
                self.add_rule(action, &[require_all(&conditions)]);
            }
        }
        self.add_path_rules(action, "subpath", &outermost(&without_exceptions));
    }

    /// Denies renaming, removing or creating the folders above each restricted path. Seatbelt
    /// checks only the two names in a rename, not the folder's contents. So each of these folders
    /// must stay where it is, and a missing one must not be moved in with its contents ready made.
    fn deny_moving(&mut self, restricted: &PathSet, writable: &PathSet) {
        let writable_parents = writable.iter().filter_map(|path| path.parent());
        let mut fixed = PathSet::new();
        for path in restricted.iter().copied().chain(writable_parents) {
            fixed.extend(path.ancestors().take_while(|ancestor| is_within_any(ancestor, writable)));
        }
        self.add_path_rules("deny file-write-create file-write-unlink", "literal", &fixed);

        // A link in place of a writable path would give a later command write access somewhere
        // else.
        self.add_path_rules("deny file-write-unlink", "literal", writable);
        for path in writable {
            let conditions = [self.filter("literal", path), "(vnode-type SYMLINK)".to_owned()];
            self.add_rule("deny file-write-create", &[require_all(&conditions)]);
        }
    }

    /// Returns the conditions that together match `folder`, except the `exceptions` strictly inside
    /// it.
    fn conditions_for_folder(&mut self, folder: &Path, exceptions: &PathSet) -> Vec<String> {
        let mut conditions = vec![self.filter("subpath", folder)];
        for exception in outermost(&strictly_inside(folder, exceptions)) {
            conditions.push(format!("(require-not {})", self.filter("subpath", exception)));
        }
        conditions
    }

    fn add_path_rules(&mut self, action: &str, filter_name: &str, paths: &PathSet) {
        let mut filters = Vec::new();
        let mut path_bytes = 0;
        for path in paths {
            if path_bytes + path.as_os_str().len() > MAX_PATH_BYTES_PER_RULE {
                self.add_rule(action, &filters);
                filters.clear();
                path_bytes = 0;
            }
            path_bytes += path.as_os_str().len();
            filters.push(self.filter(filter_name, path));
        }
        self.add_rule(action, &filters);
    }

    /// Adds a rule that applies where any of `filters` matches. With no filters it adds nothing, as
    /// such a rule would match everything.
    fn add_rule(&mut self, action: &str, filters: &[String]) {
        if !filters.is_empty() {
            self.text.push_str(&format!("({action} {})\n", filters.join(" ")));
        }
    }

    /// Returns a filter such as `(subpath (param "P3"))`, first defining a parameter for `path` if
    /// it has none.
    fn filter(&mut self, filter_name: &str, path: &Path) -> String {
        let next_number = self.parameters.len();
        let number = *self.parameter_numbers.entry(path.to_owned()).or_insert(next_number);
        if number == next_number {
            self.parameters.push((format!("P{number}"), path.into()));
        }
        format!("({filter_name} (param \"P{number}\"))")
    }
}

fn require_all(conditions: &[String]) -> String {
    format!("(require-all {})", conditions.join(" "))
}

/// Returns a regular expression for the paths that have `name` somewhere deeper than `folder`. It
/// skips as many names as the folder's own path has, so that a project may itself be under a
/// protected name.
fn pattern_for_name_below(folder: &Path, name: &str) -> String {
    let depth = folder.ancestors().skip(1).count();
    let mut pattern = format!("^{}(/[^/]+)*/", "/[^/]+".repeat(depth));
    for character in name.to_ascii_lowercase().chars() {
        match character {
            // APFS takes the long s and the Kelvin sign for these two letters.
            's' => pattern.push_str("([sS]|\u{17f})"),
            'k' => pattern.push_str("([kK]|\u{212a})"),
            'a'..='z' => pattern.extend(['[', character, character.to_ascii_uppercase(), ']']),
            '0'..='9' | '-' | '_' => pattern.push(character),
            '.' => pattern.push_str("\\."),
            // Protecting a few names too many is safer than guessing how Seatbelt quotes the rest.
            _ => pattern.push_str("[^/]+"),
        }
    }
    pattern + "(/|$)"
}

fn set_of(paths: &[PathBuf]) -> PathSet<'_> {
    paths.iter().map(PathBuf::as_path).collect()
}

fn is_within_any(path: &Path, folders: &PathSet) -> bool {
    path.ancestors().any(|ancestor| folders.contains(ancestor))
}

fn strictly_inside<'a>(folder: &'a Path, paths: &PathSet<'a>) -> PathSet<'a> {
    let within = paths.range(folder..).take_while(|path| path.starts_with(folder));
    within.copied().filter(|path| *path != folder).collect()
}

/// Returns the `paths` that are not inside another of them.
fn outermost<'a>(paths: &PathSet<'a>) -> PathSet<'a> {
    let is_outermost =
        |path: &&Path| !path.parent().is_some_and(|parent| is_within_any(parent, paths));
    paths.iter().copied().filter(is_outermost).collect()
}

/// Returns the `paths` that are in a writable folder or contain a writable path. The rest cannot be
/// changed anyway.
fn overlapping<'a>(paths: &PathSet<'a>, writable: &PathSet<'a>) -> PathSet<'a> {
    let overlaps =
        |path: &&Path| is_within_any(path, writable) || !strictly_inside(path, writable).is_empty();
    paths.iter().copied().filter(overlaps).collect()
}

#[cfg(all(test, unix))]
#[path = "profile_tests.rs"]
mod tests;
