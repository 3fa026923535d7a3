//! Plans the sandbox of a process that has no broker. Nothing can block a path while it runs, so it
//! is given only the paths that it may read.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use super::plan::{CommandPlan, MountMode, MountPlan, OverlayPlan, ProcessRestriction, RootKind};
use crate::sandbox::{
    MachineLayout, PathRestriction, Program, SandboxOptions, SandboxView,
    layer::{self, PrivateLayer},
    settings::SettingsFiles,
};

/// What is mounted at one path.
struct MountSource {
    source: PathBuf,
    /// The host's path whose content it shows. The private `/tmp` and home folder have none.
    origin: Option<PathBuf>,
    mode: MountMode,
}

impl MountSource {
    fn from_host(real: &Path, mode: MountMode) -> Self {
        Self { source: real.into(), origin: Some(real.into()), mode }
    }

    fn private(source: PathBuf, mode: MountMode) -> Self {
        Self { source, origin: None, mode }
    }
}

/// Returns an overlay for each toolchain folder.
pub fn overlays(layout: &MachineLayout) -> Vec<OverlayPlan> {
    let overlay = |real: &PathBuf| OverlayPlan {
        name: layer::name_for(real),
        lower: real.into(),
        superseded_by: None,
    };
    layout.toolchains.values().map(overlay).collect()
}

/// Plans the mounts of one process, on a minimal root.
pub fn plan_command(
    program: Program,
    options: &SandboxOptions,
    layout: &MachineLayout,
    layer: &PrivateLayer,
) -> CommandPlan {
    let mut view = options.view.clone();
    let has_copy = |file: &PathBuf| layer.settings.iter().any(|(place, _)| place == file);
    let uncopied = layout.settings.keys().filter(|file| !has_copy(file) && !view.is_visible(file));
    let uncopied = uncopied.filter(|file| file.exists()).cloned();
    let hidden = Vec::from_iter(layout.existing_credentials().chain(uncopied));
    view.restrict(PathRestriction::Hide, hidden.into_iter().chain(host_sockets()));
    let parts = parts(&view, options, layout, layer);

    let origins: Vec<&PathBuf> = parts.values().filter_map(|part| part.origin.as_ref()).collect();
    let mut mounts = Vec::new();
    for (target, part) in &parts {
        let guards = match &part.origin {
            Some(origin) => guards_within(origin, part.mode, &view, &origins),
            None => Vec::new(),
        };
        let source = part.source.clone().into();
        mounts.push(MountPlan { source, target: target.into(), mode: part.mode, guards });
    }
    CommandPlan {
        program,
        root: RootKind::Minimal,
        mounts,
        max_processes: options.limits.processes,
    }
}

/// Returns the system and software paths that are always read-only, each as named and as resolved.
fn read_only(layout: &MachineLayout) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
    layout.system.iter().chain(&layout.software)
}

/// Returns what is mounted at each path.
fn parts(
    view: &SandboxView,
    options: &SandboxOptions,
    layout: &MachineLayout,
    layer: &PrivateLayer,
) -> BTreeMap<PathBuf, MountSource> {
    let only_reads = options.is_read_only;
    let mut parts: BTreeMap<PathBuf, MountSource> = BTreeMap::new();
    for (named, real) in read_only(layout).filter(|(_, real)| !view.is_visible(real)) {
        for target in [named, real] {
            parts.insert(target.clone(), MountSource::from_host(real, MountMode::ReadOnly));
        }
    }
    for (named, real) in layout.toolchains.iter().filter(|(_, real)| !view.is_visible(real)) {
        for target in [named, real] {
            let part = if options.is_elevated {
                MountSource::from_host(real, MountMode::Throwaway)
            } else {
                let mode = if only_reads { MountMode::ReadOnly } else { MountMode::Writable };
                MountSource {
                    source: layer.staging_path(&layer::name_for(real)),
                    origin: Some(real.clone()),
                    mode,
                }
            };
            parts.insert(target.clone(), part);
        }
    }
    let private = if only_reads { MountMode::Throwaway } else { MountMode::Writable };
    parts.insert("/tmp".into(), MountSource::private(layer.staging_path("tmp"), private));
    let home = if options.is_elevated { layer.elevated_home() } else { layer.home() };
    parts.insert(layout.home().path().into(), MountSource::private(home, private));
    for (place, copy) in layer.settings.iter().filter(|(place, _)| !view.is_visible(place)) {
        parts.insert(place.clone(), MountSource::private(copy.clone(), MountMode::ReadOnly));
    }
    for (path, &is_writable) in &view.visible {
        // What is inside a folder that may be written gains nothing from a mount of its own.
        if !path.ancestors().skip(1).any(|above| view.visible.get(above) == Some(&true)) {
            let is_writable =
                is_writable && view.restriction_on(path) <= Some(PathRestriction::Pin);
            let mode = if is_writable { MountMode::Writable } else { MountMode::ReadOnly };
            parts.insert(path.clone(), MountSource::from_host(path, mode));
        }
    }
    parts.retain(|target, part| {
        let guard = part.origin.as_deref().and_then(|origin| view.restriction_on(origin));
        let is_under_view = part.origin.as_ref() != Some(target) && view.is_visible(target);
        guard != Some(PathRestriction::Hide) && !is_under_view
    });
    parts
}

/// Returns the guards for the mount of `origin`, relative to it, except those inside another of
/// `origins`.
///
/// Every folder above a guard is made unmovable. Otherwise a command could move the guarded path to
/// a place where the next command has no guard.
fn guards_within(
    origin: &Path,
    mode: MountMode,
    view: &SandboxView,
    origins: &[&PathBuf],
) -> Vec<(OsString, PathRestriction)> {
    let mut guards: BTreeMap<&Path, PathRestriction> = BTreeMap::new();
    let is_inner = |other: &&&PathBuf| other.starts_with(origin) && other.as_path() != origin;
    let inner = Vec::from_iter(origins.iter().filter(is_inner));
    let from_origin = view.restrictions.range(origin.to_owned()..);
    for (path, &guard) in from_origin.take_while(|(path, _)| path.starts_with(origin)) {
        let above = path.parent().and_then(|parent| view.restriction_on(parent));
        let above = above.filter(|&above| above > PathRestriction::Pin);
        let is_needed =
            above < Some(guard) && (guard == PathRestriction::Hide || mode == MountMode::Writable);
        if let Ok(relative) = path.strip_prefix(origin)
            && is_needed
            && path != origin
            && !inner.iter().any(|other| path.starts_with(other))
        {
            guards.insert(relative, guard);
            for folder in relative.ancestors().skip(1) {
                if mode == MountMode::Writable && !folder.as_os_str().is_empty() {
                    guards.entry(folder).or_insert(PathRestriction::Pin);
                }
            }
        }
    }
    guards.into_iter().map(|(path, guard)| (path.into(), guard)).collect()
}

/// Returns the paths of the host's Unix sockets. They must be hidden, because a read-only mount
/// does not stop a connection.
fn host_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let paths = table.lines().filter_map(|line| Some(Path::new(&line[line.find(" /")? + 1..])));
    paths.filter_map(|path| path.canonicalize().ok()).collect()
}

/// Returns the paths that a command may read and write when it is sandboxed by Landlock alone.
pub fn plan_landlock(
    view: &SandboxView,
    is_reader: bool,
    layout: &MachineLayout,
    settings_files: SettingsFiles,
    layer: &PrivateLayer,
    scratch: &Path,
) -> ProcessRestriction {
    let home = layer.home();
    let settings = layer.settings_folder();
    let readable = read_only(layout)
        .map(|(_, real)| real)
        .chain(layout.toolchains.values())
        .chain(view.visible.keys())
        .chain(&settings_files.harmless)
        .chain([&home, &settings]);
    let writable = view.visible.iter().filter(|&(_, &is_writable)| is_writable);
    let writable = writable.map(|(path, _)| path).chain((!is_reader).then_some(&home));
    let guarded = view.restrictions.iter().filter(|&(_, &guard)| guard == PathRestriction::Hide);
    let settings = settings_files.withheld.into_iter().filter(|path| path.exists());
    let hidden =
        guarded.map(|(path, _)| path.clone()).chain(layout.existing_credentials()).chain(settings);
    ProcessRestriction::Landlock {
        read: readable.map(Into::into).collect(),
        write: writable.map(Into::into).chain([scratch.into()]).collect(),
        hidden: hidden.map(Into::into).chain([layout.home().path().into()]).collect(),
        is_reader,
    }
}
