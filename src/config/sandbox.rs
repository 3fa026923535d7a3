//! The `sandbox` section, and the key of that name on a stdio server.

use std::{fmt, path::PathBuf};

use secrecy::ExposeSecret;

use super::{Template, Vars, storage::size};
use crate::{
    types::HostPattern,
    yaml::{Field, Table},
};

/// Paths outside the workspace that the config lets sandboxed programs read or write.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ExtraPaths {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

impl ExtraPaths {
    /// Whether `path` is at or below one of the paths, of either kind.
    pub fn contains(&self, path: &std::path::Path) -> bool {
        self.read.iter().chain(&self.write).any(|given| path.starts_with(given))
    }
}

/// The settings of the `sandbox` section.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxSettings {
    pub enabled: bool,
    /// What sandboxed commands can reach besides the workspace.
    pub paths: ExtraPaths,
    pub limits: SandboxLimits,
}

/// What one sandboxed command may use. The defaults are far above what a real build needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SandboxLimits {
    /// The number of processes, where each thread counts as one.
    pub processes: u64,
    /// Memory in bytes. By default it is a share of the machine's.
    pub memory: Option<u64>,
    /// The total size of its temporary files, in bytes.
    pub temporary_files: u64,
}

impl Default for SandboxLimits {
    fn default() -> Self {
        Self { processes: 8192, memory: None, temporary_files: 32 << 30 }
    }
}

/// What a sandboxed stdio server may connect to, read and write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerSandbox {
    pub hosts: Vec<HostPattern>,
    pub paths: ExtraPaths,
}

/// Reads the `sandbox` section.
pub(super) fn read(field: Option<Field<'_>>, vars: &Vars) -> SandboxSettings {
    let mut table = Table::of(field);
    let settings = SandboxSettings {
        enabled: table.read("enabled", Field::boolean).unwrap_or(true),
        paths: paths(&mut table, vars),
        limits: limits(table.take("limits")),
    };
    table.finish();
    settings
}

fn limits(field: Option<Field<'_>>) -> SandboxLimits {
    const MIN_PROCESSES: usize = 16;
    let mut table = Table::of(field);
    let defaults = SandboxLimits::default();
    let processes = |field: &Field<'_>| match field.count()? {
        ..MIN_PROCESSES => field.fail(format!("must be at least {MIN_PROCESSES}")),
        count => Some(count as u64),
    };
    let limits = SandboxLimits {
        processes: table.read("processes", processes).unwrap_or(defaults.processes),
        memory: table.read("memory", size),
        temporary_files: table.read("tmp", size).unwrap_or(defaults.temporary_files),
    };
    table.finish();
    limits
}

/// Reads the `sandbox` key of a stdio server.
pub(super) fn read_for_server(field: &Field<'_>, vars: &Vars) -> ServerSandbox {
    let mut table = field.table();
    let sandbox = ServerSandbox { hosts: table.list("hosts"), paths: paths(&mut table, vars) };
    table.finish();
    sandbox
}

fn paths(table: &mut Table<'_>, vars: &Vars) -> ExtraPaths {
    let path = |item: &Field<'_>| match vars.expand_unmasked(&item.parse::<Template>()?) {
        Ok(path) if path.expose_secret().is_empty() => item.fail("is empty; write a path"),
        Ok(path) => Some(vars.path(path.expose_secret())),
        Err(problem) => {
            item.warn(format!("ignored: {problem}"));
            None
        }
    };
    ExtraPaths { read: table.read_each("read", path), write: table.read_each("write", path) }
}

impl fmt::Display for ServerSandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |items: Vec<String>| if items.is_empty() { "nothing".into() } else { items.join(", ") };
        let paths =
            |paths: &[PathBuf]| list(paths.iter().map(|path| path.display().to_string()).collect());
        let hosts = list(self.hosts.iter().map(HostPattern::to_string).collect());
        let (read, write) = (paths(&self.paths.read), paths(&self.paths.write));
        write!(f, "connecting to {hosts}; reading {read}; writing {write}")
    }
}
