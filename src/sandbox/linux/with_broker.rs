//! Plans the mounts of a command that has a broker. It sees all of the host's files, because the
//! broker blocks access to those that are withheld.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use super::{
    areas::{FileArea, FileAreas},
    namespaces::BrokerSupport,
    plan::{CommandPlan, MountMode, MountPlan, OverlayBacking, OverlayPlan, RootKind},
    while_no_command_changes_files,
};
use crate::{
    sandbox::{
        BlockedAction, MachineLayout, PathCategory, Program, SandboxOptions,
        layer::{PrivateLayer, name_for},
        software::paths_in,
    },
    sync::Locked,
};

/// Folders in the home that tools create on their first run, and at once start programs from.
const FOLDERS_FOR_DOWNLOADS: [&str; 3] = [".cache", ".local", ".npm"];

/// Folders that are replaced with an empty one. npm's logs and Gradle's daemon files contain
/// tokens. Each run must write there, but needs nothing from other runs.
const PER_RUN_FOLDERS: [&str; 2] = ["_logs", "daemon"];

/// Returns the folders that get a private layer. Those inside the home folder are used only if the
/// home folder itself cannot have one.
pub fn overlays(layout: &MachineLayout) -> Vec<OverlayPlan> {
    let home = layout.home().path();
    let mut folders = BTreeSet::from_iter(layout.toolchains.values().chain(layout.base_folders()));
    folders.retain(|folder| folder.is_dir());
    let is_outermost = |folder: &&&PathBuf| {
        !folders.iter().any(|other| other != *folder && folder.starts_with(other))
    };
    let mut overlays = Vec::new();
    for is_elevated in [false, true] {
        let overlay = |folder: &Path| OverlayPlan {
            name: layer_name(folder, is_elevated),
            lower: folder.into(),
            superseded_by: (folder != home && folder.starts_with(home))
                .then(|| layer_name(home, is_elevated)),
        };
        if home.is_dir() {
            overlays.push(overlay(home));
        }
        overlays.extend(folders.iter().filter(is_outermost).map(|folder| overlay(folder)));
    }
    overlays
}

/// Returns the name of the layer over `folder`. Elevated commands have separate layers, so that
/// they run nothing that other commands left behind.
fn layer_name(folder: &Path, is_elevated: bool) -> String {
    format!("{}{}", if is_elevated { "elevated-" } else { "" }, name_for(folder))
}

/// Plans one command. Returns the plan for its init process, and the same mounts as areas for its
/// broker.
pub fn plan_command(
    program: Program,
    options: &SandboxOptions,
    layout: &MachineLayout,
    layer: &PrivateLayer,
    brokers: &BrokerSupport,
) -> (CommandPlan, FileAreas) {
    let view = &options.view;
    let mut executable = layout.folders_with_programs();
    executable.extend(view.visible.keys().cloned());
    executable.extend(view.stand_in.as_deref().map(|(_, target)| target.clone()));
    let mut sources =
        BTreeMap::from([("/tmp".into(), (layer.temporary_folder(), FileArea::Scratch))]);
    let home = layout.home().path().to_owned();
    let mut host_entries = brokers.entries_of_host_tmp.locked();
    for path in executable.iter().chain(&view.existence_only).chain([&home]) {
        host_entries.extend(top_entry_in_tmp(path));
    }
    for top in host_entries.iter().filter(|top| top.exists() && !top.is_symlink()) {
        sources.insert(top.clone(), (top.clone(), FileArea::ReadOnly));
    }
    for (overlay, backing) in &brokers.overlays {
        let folder = PathBuf::from(&overlay.lower);
        let is_ordinary_layer = || overlay.name == layer_name(&folder, false);
        if options.is_elevated && is_ordinary_layer() && *backing == OverlayBacking::Disk {
            report_programs_in(&layer.upper_folder(&overlay.name), &folder, options);
        }
        if overlay.name != layer_name(&folder, options.is_elevated) || view.may_change(&folder) {
            continue;
        }
        let upper = match backing {
            OverlayBacking::Disk => Some(layer.upper_folder(&overlay.name)),
            OverlayBacking::Memory => None,
            OverlayBacking::Nothing => continue,
        };
        if folder == home {
            executable.extend(private_folders_in_home(layout, upper.as_deref()));
        }
        sources.insert(folder, (layer.staging_path(&overlay.name), FileArea::Layered { upper }));
    }
    for folder in &layout.credentials {
        let is_for_one_run = PER_RUN_FOLDERS.iter().any(|name| folder.ends_with(name));
        if is_for_one_run && folder.is_dir() && !view.is_visible(folder) {
            sources.insert(folder.clone(), (layer.staging_path("run"), FileArea::Scratch));
        }
    }
    for path in view.outermost_writable() {
        sources.insert(path.clone(), (path.clone(), FileArea::Persistent(path.clone())));
    }
    if let Some((folder, target)) = view.stand_in.as_deref() {
        sources.retain(|mount_point, _| !mount_point.starts_with(target));
        sources.insert(target.clone(), (folder.clone(), FileArea::Persistent(folder.clone())));
    }
    executable.extend(["/tmp".into(), "/dev/shm".into(), layout.home().locate(".cache")]);
    executable.sort();
    executable.dedup();

    let mut areas = FileAreas::in_namespaces(executable.clone());
    let mut mounts = Vec::new();
    for (target, (source, area)) in sources {
        let mode =
            if area == FileArea::ReadOnly { MountMode::ReadOnly } else { MountMode::Writable };
        areas.add(target.clone(), area);
        let [source, target] = [source, target].map(PathBuf::into_os_string);
        mounts.push(MountPlan { source, target, mode, guards: Vec::new() });
    }
    let root = RootKind::Host { executable: executable.into_iter().map(Into::into).collect() };
    (CommandPlan { program, root, mounts, max_processes: options.limits.processes }, areas)
}

/// Reports the programs on the `PATH` that are in the ordinary layer `upper`, which an elevated
/// command lacks. A missing program makes no brokered call fail, so nothing else would.
fn report_programs_in(upper: &Path, folder: &Path, options: &SandboxOptions) {
    let Some(supervisor) = &options.supervisor else { return };
    for programs in paths_in("PATH") {
        let Ok(inner) = programs.strip_prefix(folder) else { continue };
        for entry in fs::read_dir(upper.join(inner)).into_iter().flatten().flatten() {
            supervisor
                .report_blocked(BlockedAction::InOtherLayer(&programs.join(entry.file_name())));
        }
    }
}

/// Returns the top-level entry of `/tmp` that contains `path`. `/tmp` is private, so when a command
/// needs a path in the host's, that whole entry is mounted.
fn top_entry_in_tmp(path: &Path) -> Option<PathBuf> {
    Some(Path::new("/tmp").join(path.strip_prefix("/tmp").ok()?.iter().next()?))
}

/// Returns the folders in the home where commands keep programs that they have fetched or built,
/// and creates the missing ones in the layer `upper`.
fn private_folders_in_home(layout: &MachineLayout, upper: Option<&Path>) -> Vec<PathBuf> {
    let home = layout.home().path();
    let mut folders = Vec::from(FOLDERS_FOR_DOWNLOADS.map(|name| home.join(name)));
    // An installer will create a folder that is on the user's `PATH` but does not exist yet.
    for folder in paths_in("PATH") {
        let is_missing = folder.starts_with(home) && !folder.exists();
        if is_missing && matches!(layout.category_of(&folder), PathCategory::Toolchain { .. }) {
            folders.push(folder);
        }
    }
    let Some(upper) = upper else { return folders };
    let missing = folders.iter().filter(|folder| !folder.exists());
    for inner in missing.filter_map(|folder| folder.strip_prefix(home).ok()) {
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
