//! What weir tells its helper processes to build. Working it out beforehand keeps them small.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::sandbox::{Guard, Program};

/// Where an elevated command finds the real `git`, ahead of any in the workspace.
pub const PINNED_PROGRAMS: &str = "/dev/weir";

/// What the holder mounts once, under `stage` in the layer's folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stage {
    pub folder: OsString,
    pub links: Vec<(OsString, OsString)>,
    pub overlays: Vec<Overlay>,
    pub real_git: Option<OsString>,
}

/// A folder of the host with a private layer over it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Overlay {
    /// Its name in the stage, and that of its layer.
    pub name: String,
    pub lower: OsString,
    /// The name of an earlier overlay that makes this one needless.
    pub unless: Option<String>,
}

/// Where an overlay's layer has come to be. Not every file system can hold one, or lie under one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backing {
    Disk,
    Memory,
    Nothing,
}

#[derive(Serialize, Deserialize)]
pub struct CommandPlan {
    pub program: Program,
    pub root: Root,
    /// Each after those that hold it.
    pub mounts: Vec<Mount>,
    pub most_processes: u64,
}

/// What a command's mounts are put on.
#[derive(Serialize, Deserialize)]
pub enum Root {
    /// The host's, read-only, for a command with a broker. It can start programs only in these folders.
    Machine { executable: Vec<OsString> },
    /// An empty one, for a process with no broker.
    Skeleton,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Mount {
    pub source: OsString,
    pub target: OsString,
    pub mode: Mode,
    /// Relative to the mount, each after those that hold it.
    pub guards: Vec<(OsString, Guard)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    ReadOnly,
    Writable,
    /// Writable, but what is written is gone when the command ends.
    Throwaway,
}

/// What a keeper applies to its child.
#[derive(Debug, Serialize, Deserialize)]
pub enum Restriction {
    NoSockets,
    Landlock { read: Vec<OsString>, write: Vec<OsString>, hidden: Vec<OsString>, is_reader: bool },
}
