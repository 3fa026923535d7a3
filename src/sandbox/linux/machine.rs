//! The mounts of a command that has a broker. It sees the whole real machine, since the broker refuses what is withheld.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use super::{
    areas::{Area, Areas},
    enclosure::Brokers,
    plan::{Backing, CommandPlan, Mode, Mount, Overlay, Root},
    while_no_command_changes_files,
};
use crate::{
    sandbox::{
        Confined, Incident, Program, Sort, Surface,
        layer::{Layer, key},
        software::paths_in,
    },
    sync::Locked,
};

/// Tools make these when they first run, and start programs from them at once.
const FOLDERS_FOR_DOWNLOADS: [&str; 3] = [".cache", ".local", ".npm"];

/// npm's logs and Gradle's daemons hold tokens. Each run must write there and needs nothing of another, so it gets an empty one.
const FOLDERS_OF_A_RUN: [&str; 2] = ["_logs", "daemon"];

/// The folders over which commands write to a private layer. Those in the home are used only if it cannot have one.
pub fn overlays(surface: &Surface) -> Vec<Overlay> {
    let home = surface.home().path();
    let mut folders =
        BTreeSet::from_iter(surface.toolchains.values().chain(surface.base_folders()));
    folders.retain(|folder| folder.is_dir());
    let is_outermost = |folder: &&&PathBuf| {
        !folders.iter().any(|other| other != *folder && folder.starts_with(other))
    };
    let mut overlays = Vec::new();
    for is_elevated in [false, true] {
        let overlay = |folder: &Path| Overlay {
            name: layer_name(folder, is_elevated),
            lower: folder.into(),
            unless: (folder != home && folder.starts_with(home))
                .then(|| layer_name(home, is_elevated)),
        };
        overlays.extend(home.is_dir().then(|| overlay(home)));
        overlays.extend(folders.iter().filter(is_outermost).map(|folder| overlay(folder)));
    }
    overlays
}

/// An elevated command has layers of its own, so that it runs nothing that the others have left.
fn layer_name(folder: &Path, is_elevated: bool) -> String {
    format!("{}{}", if is_elevated { "elevated-" } else { "" }, key(folder))
}

/// The mounts of one command, for its init to make and for its broker to know.
pub fn command(
    program: Program,
    confined: &Confined,
    surface: &Surface,
    layer: &Layer,
    brokers: &Brokers,
) -> (CommandPlan, Areas) {
    let view = &confined.view;
    let mut executable = surface.folders_with_programs();
    executable.extend(view.shown.keys().cloned());
    let mut parts = BTreeMap::from([("/tmp".into(), (layer.temporary_folder(), Area::Scratch))]);
    let home = surface.home().path().to_owned();
    let mut brought_in = brokers.entries_of_host_tmp.locked();
    for path in executable.iter().chain(&view.present).chain([&home]) {
        brought_in.extend(entry_of_tmp_holding(path));
    }
    for top in brought_in.iter().filter(|top| top.exists() && !top.is_symlink()) {
        parts.insert(top.clone(), (top.clone(), Area::ReadOnly));
    }
    for (overlay, backing) in &brokers.overlays {
        let folder = PathBuf::from(&overlay.lower);
        if confined.is_elevated
            && overlay.name == layer_name(&folder, false)
            && *backing == Backing::Disk
        {
            note_programs_in(&layer.written_to(&overlay.name), &folder, confined);
        }
        if overlay.name != layer_name(&folder, confined.is_elevated) || view.may_change(&folder) {
            continue;
        }
        let upper = match backing {
            Backing::Disk => Some(layer.written_to(&overlay.name)),
            Backing::Memory => None,
            Backing::Nothing => continue,
        };
        if folder == home {
            executable.extend(private_folders_in_home(surface, upper.as_deref()));
        }
        parts.insert(folder, (layer.staged(&overlay.name), Area::Layered { upper }));
    }
    for folder in &surface.credentials {
        if FOLDERS_OF_A_RUN.iter().any(|name| folder.ends_with(name))
            && folder.is_dir()
            && !view.shows(folder)
        {
            parts.insert(folder.clone(), (layer.staged("run"), Area::Scratch));
        }
    }
    for path in view.outermost_writable() {
        parts.insert(path.clone(), (path.clone(), Area::Lasting(path.clone())));
    }
    executable.extend(["/tmp".into(), "/dev/shm".into(), surface.home().place(".cache")]);
    executable.sort();
    executable.dedup();

    let mut areas = Areas::in_namespaces(executable.clone());
    let mut mounts = Vec::new();
    for (target, (source, area)) in parts {
        let mode = if area == Area::ReadOnly { Mode::ReadOnly } else { Mode::Writable };
        areas.add(target.clone(), area);
        mounts.push(Mount {
            source: source.into(),
            target: target.into(),
            mode,
            guards: Vec::new(),
        });
    }
    let root = Root::Machine { executable: executable.into_iter().map(Into::into).collect() };
    (CommandPlan { program, root, mounts, most_processes: confined.limits.processes }, areas)
}

/// A program that is simply not there makes no system call fail, so the command is told of those that it lacks.
fn note_programs_in(upper: &Path, folder: &Path, confined: &Confined) {
    let Some(supervisor) = &confined.supervisor else { return };
    for programs in paths_in("PATH") {
        let Ok(inner) = programs.strip_prefix(folder) else { continue };
        for entry in fs::read_dir(upper.join(inner)).into_iter().flatten().flatten() {
            supervisor.note(Incident::InOtherLayer(&programs.join(entry.file_name())));
        }
    }
}

/// `/tmp` is private, so what matters in the host's is brought in, with all that is beside it.
fn entry_of_tmp_holding(path: &Path) -> Option<PathBuf> {
    Some(Path::new("/tmp").join(path.strip_prefix("/tmp").ok()?.iter().next()?))
}

/// The folders of the home in which commands keep programs that they have fetched or built.
fn private_folders_in_home(surface: &Surface, upper: Option<&Path>) -> Vec<PathBuf> {
    let home = surface.home().path();
    let mut folders = Vec::from(FOLDERS_FOR_DOWNLOADS.map(|name| home.join(name)));
    // An installer makes the folder that the user has on the `PATH` for it.
    let on_path =
        paths_in("PATH").into_iter().filter(|folder| folder.starts_with(home) && !folder.exists());
    folders
        .extend(on_path.filter(|folder| matches!(surface.sort_of(folder), Sort::Toolchain { .. })));
    let Some(upper) = upper else { return folders };
    for inner in folders
        .iter()
        .filter(|folder| !folder.exists())
        .filter_map(|folder| folder.strip_prefix(home).ok())
    {
        // An earlier command could have left a link in the layer.
        if !upper.join(inner).exists() {
            while_no_command_changes_files(|| {
                if !inner.ancestors().any(|step| upper.join(step).is_symlink()) {
                    drop(fs::create_dir_all(upper.join(inner)));
                }
            });
        }
    }
    for entry in fs::read_dir(upper).into_iter().flatten().flatten() {
        let folder = home.join(entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) && folder.symlink_metadata().is_err() {
            folders.push(folder);
        }
    }
    folders
}
