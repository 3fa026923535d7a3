//! Finds installed software, wherever it is, from the user's `PATH`, variables and settings.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::{
    known_places::{LIBRARY_VARIABLES, TOOLCHAIN_SETTINGS, TOOLCHAIN_VARIABLES},
    machine_layout::HomeFolder,
    programs::{is_trusted, resolve_unless_diverted},
};

/// Program folders that are not searched for links: they have thousands, which lead only to system
/// folders.
const DISTRIBUTION_FOLDERS: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
/// One of these next to `bin` shows that the parent folder is an installation.
const INSTALLATION_PARTS: [&str; 6] =
    ["conda-meta", "lib", "lib64", "libexec", "pkg/tool", "pyvenv.cfg"];
/// Pairs of paths that identify a folder as a toolchain, even if no variable or setting points to
/// it.
const TOOLCHAIN_MARKERS: [[&str; 2]; 6] = [
    ["bin", "conda-meta"],
    ["bin/go", "pkg/tool"],
    ["bin/java", "release"],
    ["bin/node", "include/node"],
    ["bin/python", "pyvenv.cfg"],
    ["bin/rustc", "lib/rustlib"],
];

/// Returns the toolchains and caches that environment variables and tools' settings name.
pub fn named_toolchains(home: &HomeFolder) -> Vec<PathBuf> {
    let mut toolchains = Vec::new();
    for (variable, part) in TOOLCHAIN_VARIABLES {
        toolchains.extend(paths_in(variable).iter().map(|path| path.join(part)));
    }
    for (file, key, _) in TOOLCHAIN_SETTINGS {
        toolchains.extend(path_setting(&home.locate(file), key, home));
    }
    toolchains
}

/// Returns the folder that the user gave in `variable`, or else in a setting that the variable
/// overrides.
pub fn configured_folder(variable: &str, home: &HomeFolder) -> Option<PathBuf> {
    let mut settings =
        TOOLCHAIN_SETTINGS.iter().filter(|(_, _, overriding)| *overriding == variable);
    let from_settings =
        || settings.find_map(|(file, key, _)| path_setting(&home.locate(file), key, home));
    paths_in(variable).into_iter().next().or_else(from_settings)
}

/// Returns the library paths, the folders on the `PATH`, and the installations that those folders
/// and their links belong to.
pub fn programs_and_libraries(home: &HomeFolder) -> Vec<PathBuf> {
    let mut found = Vec::from_iter(LIBRARY_VARIABLES.iter().flat_map(|name| paths_in(name)));
    for folder in paths_in("PATH") {
        if DISTRIBUTION_FOLDERS.iter().any(|known| folder == Path::new(known)) {
            continue;
        }
        found.extend(installation_around(&folder, home));
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && let Some(program) = resolve_unless_diverted(&entry.path())
                && program.is_file()
                && !found.iter().any(|known| program.starts_with(known))
            {
                found.extend(installation_of_program(program, home));
            }
        }
    }
    found
}

/// Returns the toolchain that contains a resolved path, if the folder's own contents show that it
/// is one.
pub fn toolchain_containing(path: &Path) -> Option<&Path> {
    let is_toolchain = |folder: &Path| {
        let has_signs = |signs: &[&str; 2]| signs.iter().all(|sign| folder.join(sign).exists());
        TOOLCHAIN_MARKERS.iter().any(has_signs) || is_python_installation(folder)
    };
    let folder = path.ancestors().find(|folder| is_toolchain(folder))?;
    // A command could have created the marker files in an earlier workspace, and `python -m venv .`
    // creates them in a project.
    (is_trusted(folder) && !is_project(folder)).then_some(folder)
}

/// Returns the real path of a Python environment's interpreter, which may be installed anywhere.
pub fn interpreter_of(environment: &Path) -> Option<PathBuf> {
    environment.join("bin/python").canonicalize().ok()
}

/// Returns a folder of programs, with the folders around it that those programs need.
fn installation_around(programs: &Path, home: &HomeFolder) -> Vec<PathBuf> {
    let mut found = vec![programs.to_owned()];
    let Some(prefix) = programs.parent() else { return found };
    if programs.ends_with("node_modules/.bin") {
        found.push(prefix.into());
    }
    let has_usual_name = ["bin", "sbin", "shims"].iter().any(|name| programs.ends_with(name));
    if !has_usual_name || prefix == home.path() {
        return found;
    }
    let is_installation = INSTALLATION_PARTS.iter().any(|part| prefix.join(part).exists());
    if is_installation && !is_project(prefix) && !home.is_shared_by_programs(prefix) {
        found.push(prefix.into());
    } else {
        found.extend(["include", "lib", "libexec"].map(|part| prefix.join(part)));
    }
    if prefix.join("pyvenv.cfg").exists() && is_trusted(prefix) {
        let interpreter = interpreter_of(prefix);
        found.extend(interpreter.as_deref().and_then(toolchain_containing).map(Path::to_owned));
    }
    found
}

fn installation_of_program(program: PathBuf, home: &HomeFolder) -> Vec<PathBuf> {
    let outermost_packages =
        program.ancestors().filter(|above| above.ends_with("node_modules")).last();
    if let Some(packages) = outermost_packages {
        return vec![packages.into()];
    }
    match program.parent() {
        // A script may be linked from among the user's documents, or from a project of theirs.
        Some(folder) if folder.ends_with("bin") || home.may_contain_software(folder) => {
            installation_around(folder, home)
        }
        _ => vec![program],
    }
}

fn is_python_installation(folder: &Path) -> bool {
    let mut libraries = fs::read_dir(folder.join("lib")).into_iter().flatten().flatten();
    folder.join("bin").is_dir()
        && libraries.any(|entry| {
            entry.file_name().as_encoded_bytes().starts_with(b"python")
                && entry.path().join("os.py").exists()
        })
}

fn is_project(folder: &Path) -> bool {
    folder.join(".git").exists()
}

/// Returns the absolute paths that an environment variable lists.
pub fn paths_in(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value).filter(|path| path.is_absolute()).collect()
}

/// Returns the path from the last line `key = path` of a settings file.
fn path_setting(file: &Path, key: &str, home: &HomeFolder) -> Option<PathBuf> {
    let text = crate::text::decode(&fs::read(file).ok().filter(|_| is_trusted(file))?).to_string();
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    let (_, value) = settings.rfind(|(name, _)| name.trim() == key)?;
    Some(home.expand(value.trim().trim_matches(['"', '\'']).as_ref()))
}
