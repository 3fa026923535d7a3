//! Finding installed software from what the user has, in whatever folder it lives.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::{
    known_places::{LIBRARY_VARIABLES, TOOLCHAIN_SETTINGS, TOOLCHAIN_VARIABLES},
    programs::{is_trusted, resolve_unless_diverted},
    surface::Home,
};

/// Their links lead only to the system's own folders, and there are thousands.
const FOLDERS_OF_THE_DISTRIBUTION: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
/// One of these beside `bin` shows that the folder above is an installation.
const PARTS_OF_AN_INSTALLATION: [&str; 6] =
    ["conda-meta", "lib", "lib64", "libexec", "pkg/tool", "pyvenv.cfg"];
/// Each pair shows an installation beyond doubt, whoever points at it.
const SIGNS_OF_A_TOOLCHAIN: [[&str; 2]; 6] = [
    ["bin", "conda-meta"],
    ["bin/go", "pkg/tool"],
    ["bin/java", "release"],
    ["bin/node", "include/node"],
    ["bin/python", "pyvenv.cfg"],
    ["bin/rustc", "lib/rustlib"],
];

/// The toolchains and caches that variables and tools' own settings name.
pub fn named_toolchains(home: &Home) -> Vec<PathBuf> {
    let mut toolchains = Vec::new();
    for (variable, part) in TOOLCHAIN_VARIABLES {
        toolchains.extend(paths_in(variable).iter().map(|path| path.join(part)));
    }
    for (file, key, _) in TOOLCHAIN_SETTINGS {
        toolchains.extend(path_setting(&home.place(file), key, home));
    }
    toolchains
}

/// The folder that the user has given in this variable, or in a setting that the variable overrides.
pub fn folder_named_for(variable: &str, home: &Home) -> Option<PathBuf> {
    let mut settings =
        TOOLCHAIN_SETTINGS.iter().filter(|(_, _, overriding)| *overriding == variable);
    let from_settings =
        || settings.find_map(|(file, key, _)| path_setting(&home.place(file), key, home));
    paths_in(variable).into_iter().next().or_else(from_settings)
}

/// The folders on the `PATH`, the installations that they belong to, and those that their links lead to.
pub fn programs_and_libraries(home: &Home) -> Vec<PathBuf> {
    let mut found = Vec::from_iter(LIBRARY_VARIABLES.iter().flat_map(|name| paths_in(name)));
    for folder in paths_in("PATH") {
        if FOLDERS_OF_THE_DISTRIBUTION.iter().any(|known| folder == Path::new(known)) {
            continue;
        }
        found.extend(installation_with(&folder, home));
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

/// The toolchain that a resolved path belongs to, if it is plain from the folder itself that it is one.
pub fn toolchain_holding(path: &Path) -> Option<&Path> {
    let is_toolchain = |folder: &Path| {
        let has_signs = |signs: &[&str; 2]| signs.iter().all(|sign| folder.join(sign).exists());
        SIGNS_OF_A_TOOLCHAIN.iter().any(has_signs) || is_python_installation(folder)
    };
    let folder = path.ancestors().find(|folder| is_toolchain(folder))?;
    // A command could have put the signs in an earlier workspace, and `python -m venv .` puts them in a project.
    (is_trusted(folder) && !is_project(folder)).then_some(folder)
}

/// The interpreter of a Python environment, which may be installed anywhere.
pub fn interpreter_of(environment: &Path) -> Option<PathBuf> {
    environment.join("bin/python").canonicalize().ok()
}

/// What a folder of programs needs around it.
fn installation_with(programs: &Path, home: &Home) -> Vec<PathBuf> {
    let mut found = vec![programs.to_owned()];
    let Some(prefix) = programs.parent() else { return found };
    if programs.ends_with("node_modules/.bin") {
        found.push(prefix.into());
    }
    if !["bin", "sbin", "shims"].iter().any(|name| programs.ends_with(name))
        || prefix == home.path()
    {
        return found;
    }
    let is_installation = PARTS_OF_AN_INSTALLATION.iter().any(|part| prefix.join(part).exists());
    if is_installation && !is_project(prefix) && !home.is_shared_by_programs(prefix) {
        found.push(prefix.into());
    } else {
        found.extend(["include", "lib", "libexec"].map(|part| prefix.join(part)));
    }
    if prefix.join("pyvenv.cfg").exists() && is_trusted(prefix) {
        let interpreter = interpreter_of(prefix);
        found.extend(interpreter.as_deref().and_then(toolchain_holding).map(Path::to_owned));
    }
    found
}

fn installation_of_program(program: PathBuf, home: &Home) -> Vec<PathBuf> {
    if let Some(packages) =
        program.ancestors().filter(|above| above.ends_with("node_modules")).last()
    {
        return vec![packages.into()];
    }
    match program.parent() {
        // A script may be linked from among the user's documents, or from a project of theirs.
        Some(folder) if folder.ends_with("bin") || home.is_place_for_software(folder) => {
            installation_with(folder, home)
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

pub fn paths_in(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value).filter(|path| path.is_absolute()).collect()
}

/// The path that a line `key = path` of a settings file gives.
fn path_setting(file: &Path, key: &str, home: &Home) -> Option<PathBuf> {
    let text = crate::text::decode(&fs::read(file).ok().filter(|_| is_trusted(file))?).to_string();
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    let (_, value) = settings.rfind(|(name, _)| name.trim() == key)?;
    Some(home.expand(value.trim().trim_matches(['"', '\'']).as_ref()))
}
