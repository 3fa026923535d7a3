//! The plans that weir sends to its helper processes. Working them out in weir keeps the helpers
//! small.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::sandbox::{PathRestriction, Program};

/// The folder in which an elevated command finds the real `git`, ahead of any in the workspace.
pub const REAL_GIT_FOLDER: &str = "/dev/weir";

/// What the holder mounts once for all commands, under `stage` in the private layer's folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct StagePlan {
    /// The private layer's folder.
    pub folder: OsString,
    /// The symbolic links of the system folders, each with its target.
    pub links: Vec<(OsString, OsString)>,
    pub overlays: Vec<OverlayPlan>,
    pub real_git: Option<OsString>,
}

/// An overlay mount that puts a private layer over a folder of the host.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OverlayPlan {
    /// The name of both its mount point in the stage and its layer.
    pub name: String,
    /// The host's folder.
    pub lower: OsString,
    /// The name of an earlier overlay that, if it could be mounted, makes this one unnecessary.
    pub superseded_by: Option<String>,
}

/// Where an overlay stores what is written to it. Not every file system can be the upper or the
/// lower layer of an overlay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum OverlayBacking {
    Disk,
    Memory,
    /// No overlay was mounted.
    Nothing,
}

/// Everything that an init process needs to build a command's sandbox and start the command.
#[derive(Serialize, Deserialize)]
pub struct CommandPlan {
    pub program: Program,
    pub root: RootKind,
    /// Ordered so that a mount comes after those that contain it.
    pub mounts: Vec<MountPlan>,
    pub max_processes: u64,
}

/// The root file system on which a command's mounts are placed.
#[derive(Serialize, Deserialize)]
pub enum RootKind {
    /// The host's root, read-only, for a command with a broker. Programs can be started only from
    /// the folders in `executable`.
    Host { executable: Vec<OsString> },
    /// A nearly empty root, for a process with no broker.
    Minimal,
}

/// One bind mount in a command's root.
#[derive(Debug, Serialize, Deserialize)]
pub struct MountPlan {
    pub source: OsString,
    pub target: OsString,
    pub mode: MountMode,
    /// Paths within the mount to protect further. They are relative to it, and parents come first.
    pub guards: Vec<(OsString, PathRestriction)>,
}

/// Whether a mount can be written to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountMode {
    ReadOnly,
    Writable,
    /// Writable, but what is written is gone when the command ends.
    Throwaway,
}

/// The restriction that a keeper applies to its child before the child's program starts.
#[derive(Debug, Serialize, Deserialize)]
pub enum ProcessRestriction {
    /// The child cannot open sockets, and is otherwise unrestricted.
    NoSockets,
    /// The child can use only these paths. `is_reader` means that it has `read` access.
    Landlock { read: Vec<OsString>, write: Vec<OsString>, hidden: Vec<OsString>, is_reader: bool },
}
