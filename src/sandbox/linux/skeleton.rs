//! The confinement of a process with no broker. Nothing could refuse it a path, so it is given only those that it may read.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use super::plan::{CommandPlan, Mode, Mount, Overlay, Restriction, Root};
use crate::sandbox::{
    Confined, Guard, Program, Surface, View,
    layer::{self, Layer},
    settings::SettingsFiles,
};

struct Part {
    source: PathBuf,
    /// What it shows of the host. The private `/tmp` and home show nothing.
    origin: Option<PathBuf>,
    mode: Mode,
}

impl Part {
    fn of_host(real: &Path, mode: Mode) -> Self {
        Self { source: real.into(), origin: Some(real.into()), mode }
    }

    fn private(source: PathBuf, mode: Mode) -> Self {
        Self { source, origin: None, mode }
    }
}

pub fn overlays(surface: &Surface) -> Vec<Overlay> {
    let overlay =
        |real: &PathBuf| Overlay { name: layer::key(real), lower: real.into(), unless: None };
    surface.toolchains.values().map(overlay).collect()
}

/// The mounts of one process.
pub fn command(
    program: Program,
    confined: &Confined,
    surface: &Surface,
    layer: &Layer,
) -> CommandPlan {
    let mut view = confined.view.clone();
    let uncopied = surface
        .settings
        .keys()
        .filter(|file| layer.settings.iter().all(|(place, _)| place != *file) && !view.shows(file));
    let hidden = Vec::from_iter(
        surface.present_credentials().chain(uncopied.filter(|file| file.exists()).cloned()),
    );
    view.guard(Guard::Hide, hidden.into_iter().chain(host_sockets()));
    let parts = parts(&view, confined, surface, layer);

    let origins: Vec<&PathBuf> = parts.values().filter_map(|part| part.origin.as_ref()).collect();
    let mut mounts = Vec::new();
    for (target, part) in &parts {
        let guards = match &part.origin {
            Some(origin) => guards_within(origin, part.mode, &view, &origins),
            None => Vec::new(),
        };
        let (source, target) = (part.source.clone().into(), target.into());
        mounts.push(Mount { source, target, mode: part.mode, guards });
    }
    CommandPlan { program, root: Root::Skeleton, mounts, most_processes: confined.limits.processes }
}

/// All that it reads and cannot write, by name and as it really is.
fn read_only(surface: &Surface) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
    surface.system.iter().chain(&surface.software)
}

/// What is mounted at each path.
fn parts(
    view: &View,
    confined: &Confined,
    surface: &Surface,
    layer: &Layer,
) -> BTreeMap<PathBuf, Part> {
    let only_reads = confined.is_reader;
    let mut parts: BTreeMap<PathBuf, Part> = BTreeMap::new();
    for (named, real) in read_only(surface).filter(|(_, real)| !view.shows(real)) {
        for target in [named, real] {
            parts.insert(target.clone(), Part::of_host(real, Mode::ReadOnly));
        }
    }
    for (named, real) in surface.toolchains.iter().filter(|(_, real)| !view.shows(real)) {
        for target in [named, real] {
            let part = if confined.is_elevated {
                Part::of_host(real, Mode::Throwaway)
            } else {
                Part {
                    source: layer.staged(&layer::key(real)),
                    origin: Some(real.clone()),
                    mode: if only_reads { Mode::ReadOnly } else { Mode::Writable },
                }
            };
            parts.insert(target.clone(), part);
        }
    }
    let private = if only_reads { Mode::Throwaway } else { Mode::Writable };
    parts.insert("/tmp".into(), Part::private(layer.staged("tmp"), private));
    let home = if confined.is_elevated { layer.elevated_home() } else { layer.home() };
    parts.insert(surface.home().path().into(), Part::private(home, private));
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
    settings_files: SettingsFiles,
    layer: &Layer,
    scratch: &Path,
) -> Restriction {
    let (home, settings) = (layer.home(), layer.copies_of_settings());
    let readable = read_only(surface)
        .map(|(_, real)| real)
        .chain(surface.toolchains.values())
        .chain(view.shown.keys())
        .chain(&settings_files.harmless)
        .chain([&home, &settings]);
    let writable = view
        .shown
        .iter()
        .filter(|&(_, &is_writable)| is_writable)
        .map(|(path, _)| path)
        .chain((!is_reader).then_some(&home));
    let guarded = view.guards.iter().filter(|&(_, &guard)| guard == Guard::Hide);
    let settings = settings_files.withheld.into_iter().filter(|path| path.exists());
    let hidden =
        guarded.map(|(path, _)| path.clone()).chain(surface.present_credentials()).chain(settings);
    Restriction::Landlock {
        read: readable.map(Into::into).collect(),
        write: writable.map(Into::into).chain([scratch.into()]).collect(),
        hidden: hidden.map(Into::into).chain([surface.home().path().into()]).collect(),
        is_reader,
    }
}
