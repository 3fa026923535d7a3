//! What weir tells its helper processes to build. Working it out here keeps them small.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    Confined, Guard, Program, Surface, View,
    areas::{Area, Areas},
    layer::{self, Layer},
};

/// Where an elevated command finds the real `git`, ahead of any in the workspace.
pub const PINNED_PROGRAMS: &str = "/run/weir/bin";

/// What the holder mounts once, under `stage` in the layer's folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stage {
    pub folder: OsString,
    pub links: Vec<(OsString, OsString)>,
    /// Each one's name in the stage, and the folder that it covers.
    pub toolchains: Vec<(String, OsString)>,
}

#[derive(Serialize, Deserialize)]
pub struct CommandPlan {
    pub program: Program,
    /// Each after those that hold it.
    pub mounts: Vec<Mount>,
    pub has_broker: bool,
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

struct Part {
    source: PathBuf,
    /// What it shows of the host. The private `/tmp` and home show nothing.
    origin: Option<PathBuf>,
    mode: Mode,
    /// Where the host stores what is written to it, if that outlasts the session.
    stored_at: Option<PathBuf>,
}

impl Part {
    fn of_host(real: &Path, mode: Mode) -> Self {
        Self { source: real.into(), origin: Some(real.into()), mode, stored_at: Some(real.into()) }
    }

    fn private(source: PathBuf, mode: Mode) -> Self {
        Self { stored_at: Some(source.clone()), source, origin: None, mode }
    }

    fn area(&self) -> Area {
        match (self.mode, &self.stored_at) {
            (Mode::ReadOnly, _) => Area::ReadOnly,
            (Mode::Writable, Some(on_host)) => Area::Lasting(on_host.clone()),
            (Mode::Writable | Mode::Throwaway, _) => Area::Scratch,
        }
    }
}

/// The mounts of one command, for its init to make and for its broker to know.
pub fn command(
    program: Program,
    confined: &Confined,
    surface: &Surface,
    layer: &Layer,
) -> (CommandPlan, Areas) {
    let mut view = confined.view.clone();
    let uncopied = surface
        .settings
        .iter()
        .filter(|file| layer.settings.iter().all(|(place, _)| place != *file) && !view.shows(file));
    let hidden = Vec::from_iter(
        surface
            .hidden
            .iter()
            .chain(uncopied)
            .filter(|path| path.symlink_metadata().is_ok())
            .cloned(),
    );
    view.guard(Guard::Hide, hidden);
    let has_broker = confined.supervisor.is_some();
    if !has_broker {
        view.guard(Guard::Hide, host_sockets());
    }
    let parts = parts(&view, confined, surface, layer);

    let origins: Vec<&PathBuf> = parts.values().filter_map(|part| part.origin.as_ref()).collect();
    let mut mounts = Vec::new();
    let mut areas = Areas::default();
    for (target, part) in &parts {
        let mut guards = match &part.origin {
            Some(origin) => guards_within(origin, part.mode, &view, &origins),
            None => Vec::new(),
        };
        // The broker keeps folders in place by itself, and a mount would make renames across them fail.
        guards.retain(|&(_, guard)| !has_broker || guard != Guard::Pin);
        for (path, _) in &guards {
            areas.cover(target.join(path));
        }
        areas.add(target.clone(), part.area());
        let (source, target) = (part.source.clone().into(), target.into());
        mounts.push(Mount { source, target, mode: part.mode, guards });
    }
    for mounted_by_init in ["/dev/pts", "/dev/shm"] {
        areas.add(mounted_by_init.into(), Area::Scratch);
    }
    (CommandPlan { program, mounts, has_broker }, areas)
}

/// What is mounted at each path.
fn parts(
    view: &View,
    confined: &Confined,
    surface: &Surface,
    layer: &Layer,
) -> BTreeMap<PathBuf, Part> {
    // A broker can let a reader go on as a writer, so then only the broker holds it back.
    let only_reads = confined.is_reader && confined.supervisor.is_none();
    let mut parts: BTreeMap<PathBuf, Part> = BTreeMap::new();
    for (named, real) in surface.read_only.iter().filter(|(_, real)| !view.shows(real)) {
        for target in [named, real] {
            parts.insert(target.clone(), Part::of_host(real, Mode::ReadOnly));
        }
    }
    for (named, real) in surface.toolchains.iter().filter(|(_, real)| !view.shows(real)) {
        for target in [named, real] {
            let part = match confined.is_elevated {
                true => Part::of_host(real, Mode::Throwaway),
                false => Part {
                    source: layer.staged(&layer::key(real)),
                    origin: Some(real.clone()),
                    mode: if only_reads { Mode::ReadOnly } else { Mode::Writable },
                    stored_at: Some(layer.written_over(real)),
                },
            };
            parts.insert(target.clone(), part);
        }
    }
    let private = if only_reads { Mode::Throwaway } else { Mode::Writable };
    parts.insert(
        "/tmp".into(),
        Part { stored_at: None, ..Part::private(layer.staged("tmp"), private) },
    );
    let home = if confined.is_elevated { layer.elevated_home() } else { layer.home() };
    parts.insert(surface.home().into(), Part::private(home, private));
    if confined.is_elevated {
        parts
            .insert(PINNED_PROGRAMS.into(), Part::private(layer.pinned_programs(), Mode::ReadOnly));
    }
    for (place, copy) in layer.settings.iter().filter(|(place, _)| !view.shows(place)) {
        parts.insert(place.clone(), Part::private(copy.clone(), Mode::ReadOnly));
    }
    for (path, &is_writable) in &view.shown {
        // What is inside a folder that may be written gains nothing from a mount of its own.
        if !path.ancestors().skip(1).any(|above| view.shown.get(above) == Some(&true)) {
            let is_writable = is_writable && view.guard_over(path) <= Some(Guard::Pin);
            let mode = if is_writable { Mode::Writable } else { Mode::ReadOnly };
            parts.insert(path.clone(), Part::of_host(path, mode));
        }
    }
    parts.retain(|target, part| {
        let is_hidden = part
            .origin
            .as_deref()
            .is_some_and(|origin| view.guard_over(origin) == Some(Guard::Hide));
        let is_under_view = part.origin.as_ref() != Some(target) && view.shows(target);
        !is_hidden && !is_under_view
    });
    parts
}

/// Every folder above a guard is pinned, or a command could carry what it guards to where the next is not looking.
fn guards_within(
    origin: &Path,
    mode: Mode,
    view: &View,
    origins: &[&PathBuf],
) -> Vec<(OsString, Guard)> {
    let mut guards: BTreeMap<&Path, Guard> = BTreeMap::new();
    let inner: Vec<&&PathBuf> = origins
        .iter()
        .filter(|other| other.starts_with(origin) && other.as_path() != origin)
        .collect();
    for (path, &guard) in
        view.guards.range(origin.to_owned()..).take_while(|(path, _)| path.starts_with(origin))
    {
        let above = path
            .parent()
            .and_then(|parent| view.guard_over(parent))
            .filter(|&above| above > Guard::Pin);
        let is_needed = above < Some(guard) && (guard == Guard::Hide || mode == Mode::Writable);
        if let Ok(relative) = path.strip_prefix(origin)
            && is_needed
            && path != origin
            && !inner.iter().any(|other| path.starts_with(other))
        {
            guards.insert(relative, guard);
            for folder in relative
                .ancestors()
                .skip(1)
                .filter(|folder| mode == Mode::Writable && !folder.as_os_str().is_empty())
            {
                guards.entry(folder).or_insert(Guard::Pin);
            }
        }
    }
    guards.into_iter().map(|(path, guard)| (path.into(), guard)).collect()
}

/// A read-only mount does not stop a connection to a socket.
fn host_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    table
        .lines()
        .filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..])))
        .filter_map(|path| path.canonicalize().ok())
        .collect()
}

pub fn landlock(
    view: &View,
    is_reader: bool,
    surface: &Surface,
    layer: &Layer,
    scratch: &Path,
) -> Restriction {
    let (home, settings) = (layer.home(), layer.home().with_file_name("settings"));
    let readable = surface
        .read_only
        .values()
        .chain(surface.toolchains.values())
        .chain(view.shown.keys())
        .chain([&home, &settings]);
    let writable = view
        .shown
        .iter()
        .filter(|&(_, &is_writable)| is_writable)
        .map(|(path, _)| path)
        .chain((!is_reader).then_some(&home));
    let hidden =
        view.guards.iter().filter(|&(_, &guard)| guard == Guard::Hide).map(|(path, _)| path).chain(
            surface
                .hidden
                .iter()
                .chain(&surface.settings)
                .filter(|path| path.symlink_metadata().is_ok()),
        );
    Restriction::Landlock {
        read: readable.map(Into::into).collect(),
        write: writable.map(Into::into).chain([scratch.into()]).collect(),
        hidden: hidden.map(Into::into).chain([surface.home().into()]).collect(),
        is_reader,
    }
}
