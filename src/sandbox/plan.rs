//! What weir tells its helper processes to build. Working it out here keeps them small.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    Guard, Program, Surface, View,
    layer::{self, Layer},
};

/// Each guard is a mount, and the kernel allows only so many.
const MOST_GUARDS: usize = 20_000;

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
}

pub fn command(
    program: Program,
    mut view: View,
    is_reader: bool,
    is_elevated: bool,
    surface: &Surface,
    layer: &Layer,
) -> io::Result<CommandPlan> {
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
    view.guard(Guard::Hide, hidden.into_iter().chain(host_sockets()));
    let (private, layered) = if is_reader {
        (Mode::Throwaway, Mode::ReadOnly)
    } else {
        (Mode::Writable, Mode::Writable)
    };
    let mut parts: BTreeMap<PathBuf, Part> = BTreeMap::new();
    let of_host =
        |real: &PathBuf, source: PathBuf, mode| Part { source, origin: Some(real.clone()), mode };
    for (named, real) in surface.read_only.iter().filter(|(_, real)| !view.shows(real)) {
        parts.extend(
            [named, real]
                .map(|target| (target.clone(), of_host(real, real.clone(), Mode::ReadOnly))),
        );
    }
    for (named, real) in surface.toolchains.iter().filter(|(_, real)| !view.shows(real)) {
        let (source, mode) = match is_elevated {
            true => (real.clone(), Mode::Throwaway),
            false => (layer.staged(&layer::key(real)), layered),
        };
        for target in [named, real] {
            parts.insert(target.clone(), of_host(real, source.clone(), mode));
        }
    }
    if is_elevated {
        let pinned = Part { source: layer.pinned_programs(), origin: None, mode: Mode::ReadOnly };
        parts.insert(PINNED_PROGRAMS.into(), pinned);
    }
    let home = if is_elevated { layer.elevated_home() } else { layer.home() };
    for (target, source) in
        [(PathBuf::from("/tmp"), layer.staged("tmp")), (surface.home().into(), home)]
    {
        parts.insert(target, Part { source, origin: None, mode: private });
    }
    for (place, copy) in layer.settings.iter().filter(|(place, _)| !view.shows(place)) {
        parts.insert(
            place.clone(),
            Part { source: copy.clone(), origin: None, mode: Mode::ReadOnly },
        );
    }
    for (path, &is_writable) in &view.shown {
        // What is inside a folder that may be written gains nothing from a mount of its own.
        if !path.ancestors().skip(1).any(|above| view.shown.get(above) == Some(&true)) {
            let is_writable = is_writable && view.guard_over(path) <= Some(Guard::Pin);
            parts.insert(
                path.clone(),
                of_host(
                    path,
                    path.clone(),
                    if is_writable { Mode::Writable } else { Mode::ReadOnly },
                ),
            );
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

    let origins: Vec<&PathBuf> = parts.values().filter_map(|part| part.origin.as_ref()).collect();
    let mount = |(target, part): (&PathBuf, &Part)| {
        let guards = part
            .origin
            .as_deref()
            .map(|origin| guards_within(origin, part.mode, &view, &origins))
            .unwrap_or_default();
        Mount { source: part.source.clone().into(), target: target.into(), mode: part.mode, guards }
    };
    let mounts: Vec<Mount> = parts.iter().map(mount).collect();
    if mounts.iter().map(|mount| mount.guards.len()).sum::<usize>() > MOST_GUARDS {
        return Err(io::Error::other(format!(
            "the workspace has over {MOST_GUARDS} paths to guard, such as files with a hard link outside it"
        )));
    }
    Ok(CommandPlan { program, mounts })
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

/// A read-only mount does not stop a connection to a socket, and no scan looks into build or system folders.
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
