//! The `sandbox` section, and the key of that name on a stdio server.

use std::{fmt, path::PathBuf};

use secrecy::ExposeSecret;

use super::{Template, Vars, storage::size};
use crate::{
    types::HostPattern,
    yaml::{Field, Table},
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Paths {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

impl Paths {
    pub fn holds(&self, path: &std::path::Path) -> bool {
        self.read.iter().chain(&self.write).any(|given| path.starts_with(given))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxSettings {
    pub enabled: bool,
    /// What confined commands reach beside the workspace.
    pub paths: Paths,
    pub limits: Limits,
}

/// What one confined command may use. The defaults are far above what a real build does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Each thread counts as one.
    pub processes: u64,
    /// In bytes. By default it is a share of the machine's.
    pub memory: Option<u64>,
    pub temporary_files: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { processes: 8192, memory: None, temporary_files: 32 << 30 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerSandbox {
    pub hosts: Vec<HostPattern>,
    pub paths: Paths,
}

pub(super) fn read(field: Option<Field<'_>>, vars: &Vars) -> SandboxSettings {
    let mut table = Table::of(field);
    let settings = SandboxSettings {
        enabled: table.read("enabled", Field::flag).unwrap_or(true),
        paths: paths(&mut table, vars),
        limits: limits(table.take("limits")),
    };
    table.finish();
    settings
}

fn limits(field: Option<Field<'_>>) -> Limits {
    const FEWEST_PROCESSES: usize = 16;
    let (mut table, usual) = (Table::of(field), Limits::default());
    let processes = |field: &Field<'_>| match field.count()? {
        ..FEWEST_PROCESSES => field.mistake(format!("must be at least {FEWEST_PROCESSES}")),
        count => Some(count as u64),
    };
    let limits = Limits {
        processes: table.read("processes", processes).unwrap_or(usual.processes),
        memory: table.read("memory", size),
        temporary_files: table.read("tmp", size).unwrap_or(usual.temporary_files),
    };
    table.finish();
    limits
}

pub(super) fn read_for_server(field: &Field<'_>, vars: &Vars) -> ServerSandbox {
    let mut table = field.table();
    let sandbox = ServerSandbox { hosts: table.list("hosts"), paths: paths(&mut table, vars) };
    table.finish();
    sandbox
}

fn paths(table: &mut Table<'_>, vars: &Vars) -> Paths {
    let path = |item: Field<'_>| match vars.peek(&item.parse::<Template>()?) {
        Ok(path) if path.expose_secret().is_empty() => item.mistake("is empty; write a path"),
        Ok(path) => Some(vars.path(path.expose_secret())),
        Err(problem) => {
            item.warn(format!("left out: {problem}"));
            None
        }
    };
    let mut list = |key| table.take(key).iter().flat_map(Field::items).filter_map(path).collect();
    Paths { read: list("read"), write: list("write") }
}

impl fmt::Display for ServerSandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |items: Vec<String>| if items.is_empty() { "nothing".into() } else { items.join(", ") };
        let paths =
            |paths: &[PathBuf]| list(paths.iter().map(|path| path.display().to_string()).collect());
        let hosts = list(self.hosts.iter().map(HostPattern::to_string).collect());
        write!(
            f,
            "reaching {hosts}; reading {}; writing {}",
            paths(&self.paths.read),
            paths(&self.paths.write)
        )
    }
}
