//! Writes the Seatbelt profile with which `/usr/bin/sandbox-exec` confines a command on macOS.
//!
//! A profile is `base.sb`, then what this command may do, then what it may not, then `denials.sb`. Paths are
//! passed as parameters and never appear in the text, so no file name can change what the text means.
//!
//! Three facts about Seatbelt shape the rules:
//! - Among the rules for one operation, the last that matches decides.
//! - A rule that names an operation, such as `file-write-data`, beats one with a wildcard, such as `file-write*`,
//!   in whatever order they come. So a denial must be at least as specific as the grant that it overrides.
//! - A rule with no filter applies to everything.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
};

const BASE: &str = include_str!("base.sb");
const FINAL_DENIALS: &str = include_str!("denials.sb");
const WITHOUT_NETWORK: &str = include_str!("without_network.sb");

const ALLOW_READING: &str = "allow file-read* file-clone file-map-executable process-exec";
/// This leaves out `file-read-metadata`, so that a hidden path is refused rather than absent.
const DENY_READING: &str =
    "deny file-read-data file-read-xattr file-clone file-map-executable process-exec";
/// A hard link counts as a change to its source, which could then be written or read by the new name.
const ALLOW_CHANGING: &str = "allow file-write* file-link";
const DENY_CHANGING: &str = "deny file-write* file-link";

/// Seatbelt compiles a rule's paths into an object of at most 65,535 bytes, so a long list becomes several rules.
const MOST_PATH_BYTES_IN_A_RULE: usize = 16_000;

/// What one command may do. Every path must be canonical, since Seatbelt compares paths with their links resolved.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// Files and folders that may be read and run.
    pub readable: Vec<PathBuf>,
    /// Those that may be changed too. None may itself be renamed or removed.
    pub writable: Vec<PathBuf>,
    /// The writable folders that belong to the project. Within them, nothing that has one of the `protected_names`
    /// may be made, changed, renamed or removed, at any depth and in any letter case, except in `node_modules`.
    pub projects: Vec<PathBuf>,
    /// Plain file names, such as `.git`.
    pub protected_names: Vec<&'static str>,
    /// Folders that are writable although their name is protected, such as `.git` for a command with git access.
    /// Protected names deeper inside them still hold, and so do `unwritable` and `hidden`.
    pub pinned: Vec<PathBuf>,
    /// Paths that may not be changed or made, even in a writable folder. The folders that lead to one may not be
    /// renamed, removed or made either.
    pub unwritable: Vec<PathBuf>,
    /// Paths that are unwritable, and may not be read, run or cloned either. A readable or writable path that lies
    /// strictly inside a hidden folder is an exception.
    pub hidden: Vec<PathBuf>,
    /// The one TCP port on loopback that may be connected to. None may be listened on, since Seatbelt cannot keep a
    /// server to loopback.
    pub proxy_port: Option<u16>,
    /// The folder in which Unix sockets may be bound and connected to.
    pub socket_folder: Option<PathBuf>,
}

/// A profile's text, and the paths that its parameters stand for.
#[derive(Debug, Clone)]
pub struct Profile {
    pub text: String,
    pub parameters: Vec<(String, OsString)>,
}

impl Profile {
    pub fn new(rules: &Rules) -> Profile {
        let writable: Paths =
            set_of(&rules.writable).into_iter().chain(set_of(&rules.pinned)).collect();
        let readable: Paths = set_of(&rules.readable).union(&writable).copied().collect();
        let hidden = set_of(&rules.hidden);

        let mut writer = ProfileWriter { text: BASE.to_owned(), ..ProfileWriter::default() };
        writer.rules_for_paths(ALLOW_READING, "subpath", &outermost(&readable));
        writer.rules_for_paths(ALLOW_CHANGING, "subpath", &outermost(&writable));
        writer.allow_network(rules);

        writer.deny_protected_names(rules);
        writer.deny_with_exceptions(DENY_READING, &hidden, &readable);
        writer.deny_with_exceptions(DENY_CHANGING, &overlapping(&hidden, &writable), &writable);
        let unwritable = overlapping(&set_of(&rules.unwritable), &writable);
        writer.rules_for_paths(DENY_CHANGING, "subpath", &outermost(&unwritable));
        writer.deny_moving(&hidden.union(&unwritable).copied().collect(), &writable);
        writer.text.push_str(FINAL_DENIALS);

        Profile { text: writer.text, parameters: writer.parameters }
    }

    /// The arguments for `/usr/bin/sandbox-exec`, up to and including `--`.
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

/// A profile that takes away the network and the lookup of names, and allows everything else.
pub fn without_network() -> Profile {
    Profile { text: WITHOUT_NETWORK.to_owned(), parameters: Vec::new() }
}

/// Paths sort name by name, so a folder is followed at once by everything inside it.
type Paths<'a> = BTreeSet<&'a Path>;

#[derive(Default)]
struct ProfileWriter {
    text: String,
    parameters: Vec<(String, OsString)>,
    parameter_numbers: BTreeMap<PathBuf, usize>,
}

impl ProfileWriter {
    fn allow_network(&mut self, rules: &Rules) {
        if let Some(port) = rules.proxy_port {
            self.rule("allow network-outbound", &[format!("(remote tcp \"localhost:{port}\")")]);
        }
        if let Some(folder) = &rules.socket_folder {
            let within = self.filter("subpath", folder);
            self.rule(
                "allow network-bind network-inbound",
                &[format!("(local unix-socket {within})")],
            );
            self.rule("allow network-outbound", &[format!("(remote unix-socket {within})")]);
        }
    }

    /// A pinned folder is left out of the rule for the folder around it, and gets a rule of its own.
    fn deny_protected_names(&mut self, rules: &Rules) {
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
            self.rule(DENY_CHANGING, &[require_all(&conditions)]);
        }
    }

    /// An exception is part of the denial and not a later grant, which would also undo the denials inside it.
    fn deny_with_exceptions(&mut self, action: &str, denied: &Paths, exceptions: &Paths) {
        let mut without_exceptions = Paths::new();
        for path in denied {
            if strictly_inside(path, exceptions).is_empty() {
                without_exceptions.insert(path);
            } else {
                let conditions = self.conditions_for_folder(path, exceptions);
                self.rule(action, &[require_all(&conditions)]);
            }
        }
        self.rules_for_paths(action, "subpath", &outermost(&without_exceptions));
    }

    /// Seatbelt checks only the two names in a rename, not what a renamed folder holds. So each folder on the way to a
    /// guarded path must stay where it is, and one that is missing must not be supplied with its contents ready made.
    fn deny_moving(&mut self, guarded: &Paths, writable: &Paths) {
        let writable_parents = writable.iter().filter_map(|path| path.parent());
        let mut fixed = Paths::new();
        for path in guarded.iter().copied().chain(writable_parents) {
            fixed.extend(path.ancestors().take_while(|ancestor| is_within_any(ancestor, writable)));
        }
        self.rules_for_paths("deny file-write-create file-write-unlink", "literal", &fixed);

        // A link in the place of a writable path would lead a later command's grant somewhere else.
        self.rules_for_paths("deny file-write-unlink", "literal", writable);
        for path in writable {
            let conditions = [self.filter("literal", path), "(vnode-type SYMLINK)".to_owned()];
            self.rule("deny file-write-create", &[require_all(&conditions)]);
        }
    }

    /// The conditions that together match `folder`, less those of `exceptions` that lie strictly inside it.
    fn conditions_for_folder(&mut self, folder: &Path, exceptions: &Paths) -> Vec<String> {
        let mut conditions = vec![self.filter("subpath", folder)];
        for exception in outermost(&strictly_inside(folder, exceptions)) {
            conditions.push(format!("(require-not {})", self.filter("subpath", exception)));
        }
        conditions
    }

    fn rules_for_paths(&mut self, action: &str, filter_name: &str, paths: &Paths) {
        let mut filters = Vec::new();
        let mut path_bytes = 0;
        for path in paths {
            if path_bytes + path.as_os_str().len() > MOST_PATH_BYTES_IN_A_RULE {
                self.rule(action, &filters);
                filters.clear();
                path_bytes = 0;
            }
            path_bytes += path.as_os_str().len();
            filters.push(self.filter(filter_name, path));
        }
        self.rule(action, &filters);
    }

    /// Adds a rule that applies where any of `filters` matches. With none it adds nothing, as that would match everything.
    fn rule(&mut self, action: &str, filters: &[String]) {
        if !filters.is_empty() {
            self.text.push_str(&format!("({action} {})\n", filters.join(" ")));
        }
    }

    /// Defines a parameter for `path` unless it has one, and gives a filter such as `(subpath (param "P3"))`.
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

/// A regular expression for the paths that have `name` somewhere deeper than `folder`. It skips as many names as the
/// folder's own path has, so that a project may itself lie under a protected name.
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

fn set_of(paths: &[PathBuf]) -> Paths<'_> {
    paths.iter().map(PathBuf::as_path).collect()
}

fn is_within_any(path: &Path, folders: &Paths) -> bool {
    path.ancestors().any(|ancestor| folders.contains(ancestor))
}

fn strictly_inside<'a>(folder: &'a Path, paths: &Paths<'a>) -> Paths<'a> {
    let within = paths.range(folder..).take_while(|path| path.starts_with(folder));
    within.copied().filter(|path| *path != folder).collect()
}

/// Those of `paths` that are not inside another of them.
fn outermost<'a>(paths: &Paths<'a>) -> Paths<'a> {
    let is_outermost =
        |path: &&Path| !path.parent().is_some_and(|parent| is_within_any(parent, paths));
    paths.iter().copied().filter(is_outermost).collect()
}

/// Those of `paths` that lie in a writable folder or hold a writable path. The rest cannot be changed anyway.
fn overlapping<'a>(paths: &Paths<'a>, writable: &Paths<'a>) -> Paths<'a> {
    let overlaps =
        |path: &&Path| is_within_any(path, writable) || !strictly_inside(path, writable).is_empty();
    paths.iter().copied().filter(overlaps).collect()
}

#[cfg(all(test, unix))]
#[path = "profile_tests.rs"]
mod tests;
