//! The files of a personal setup that `weir import` brings into weir's config folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ignore::WalkBuilder;
use regex::{Captures, Regex};

use crate::{
    config::other_agents::PersonalFolders,
    error::{Error, Result},
    skills::find_files,
    store,
};

const MAX_SKILL_BYTES: u64 = 100 << 20;

/// One file or folder to bring over.
pub struct FileImport {
    /// What it is, such as "skills".
    pub kind: &'static str,
    pub name: String,
    source: PathBuf,
    destination: PathBuf,
    method: ImportMethod,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ImportMethod {
    CopyFile,
    CopyFolder,
    /// A copy of a prompt of Codex's, whose arguments are numbered from one.
    CopyPrompt,
    /// A line in the destination that imports the source, whose own imports then go on working.
    Mention,
}

/// Lists the instructions, skills, commands, agents and rules that `config_folder` does not have yet.
/// Whatever cannot be brought over is named in `left_behind`.
pub fn personal_files(
    personal: &PersonalFolders,
    config_folder: &Path,
    left_behind: &mut Vec<String>,
) -> Vec<FileImport> {
    let PersonalFolders { home, claude, codex, .. } = personal;
    let show = |path: &Path| {
        path.strip_prefix(home)
            .map_or(path.into(), |inner| Path::new("~").join(inner))
            .display()
            .to_string()
    };
    let mut found = Vec::new();
    let has_text = |file: &PathBuf| file.metadata().is_ok_and(|metadata| metadata.len() > 0);
    let of_codex =
        ["AGENTS.override.md", "AGENTS.md"].map(|name| codex.join(name)).into_iter().find(has_text);
    for source in Some(claude.join("CLAUDE.md")).filter(has_text).into_iter().chain(of_codex) {
        let name = show(&source);
        // A mention ends at a space.
        let method =
            if name.contains(' ') { ImportMethod::CopyFile } else { ImportMethod::Mention };
        found.push(FileImport {
            kind: "instructions",
            name,
            source,
            destination: config_folder.join("AGENTS.md"),
            method,
        });
    }
    for folder in [claude.join("skills"), codex.join("skills"), home.join(".agents/skills")] {
        let mut skills = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten());
        skills.sort_by_key(fs::DirEntry::file_name);
        for skill in skills.iter().filter(|skill| skill.path().join("SKILL.md").is_file()) {
            let name = skill.file_name().to_string_lossy().into_owned();
            let destination = config_folder.join("skills").join(skill.file_name());
            found.push(FileImport {
                kind: "skills",
                name,
                source: skill.path(),
                destination,
                method: ImportMethod::CopyFolder,
            });
        }
    }
    for (kind, folder, extension, method) in [
        ("commands", claude.join("commands"), "md", ImportMethod::CopyFile),
        ("commands", codex.join("prompts"), "md", ImportMethod::CopyPrompt),
        ("agents", claude.join("agents"), "md", ImportMethod::CopyFile),
        ("agents", codex.join("agents"), "toml", ImportMethod::CopyFile),
        ("rules", claude.join("rules"), "md", ImportMethod::CopyFile),
    ] {
        for source in find_files(&folder, &[extension], "/".as_ref(), left_behind) {
            let inner = source.strip_prefix(&folder).unwrap_or(&source);
            let name = inner.with_extension("").to_string_lossy().replace('/', ":");
            let destination = config_folder.join(kind).join(inner);
            found.push(FileImport { kind, name, source, destination, method });
        }
    }

    let mut wanted: Vec<FileImport> = Vec::new();
    for file in found {
        let earlier = wanted.iter().find(|other| other.destination == file.destination);
        let is_taken = earlier.is_some() || file.destination.symlink_metadata().is_ok();
        let in_its_place =
            earlier.map_or_else(|| file.text_at(&file.destination), FileImport::content);
        if file.method == ImportMethod::Mention {
            let own = file.text_at(&file.destination);
            let is_same_file =
                file.source.canonicalize().ok() == file.destination.canonicalize().ok();
            if !is_same_file && !own.lines().any(|line| line == file.content()) {
                wanted.push(file);
            }
        } else if !is_taken {
            wanted.push(file);
        } else if in_its_place != file.content() {
            left_behind.push(format!("{}: weir has another of that name", show(&file.source)));
        }
    }
    wanted
}

impl FileImport {
    /// Brings it over. It never replaces anything.
    pub fn perform(&self) -> Result<()> {
        let destination = &self.destination;
        let write = || {
            store::create_private_dir(destination.parent().unwrap_or(destination))?;
            match self.method {
                ImportMethod::Mention => {
                    let mut file =
                        fs::File::options().create(true).append(true).open(destination)?;
                    io::Write::write_all(&mut file, format!("\n{}\n", self.content()).as_bytes())
                }
                ImportMethod::CopyFolder => copy_folder(&self.source, destination),
                ImportMethod::CopyFile => {
                    store::create_private(destination, &fs::read(&self.source)?).map(drop)
                }
                ImportMethod::CopyPrompt => {
                    store::create_private(destination, self.content().as_bytes()).map(drop)
                }
            }
        };
        write().map_err(|error| Error::io("bring over", &self.source, error))
    }

    /// Returns the text that it will have in weir. For a skill, that is of its `SKILL.md`.
    fn content(&self) -> String {
        static NUMBER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$([1-9])(?-u:\b)").expect("the pattern is valid"));
        let from_zero = |found: &Captures<'_>| format!("${}", found[1].as_bytes()[0] - b'1');
        match self.method {
            ImportMethod::Mention => format!("@{}", self.name),
            ImportMethod::CopyPrompt => {
                NUMBER.replace_all(&self.text_at(&self.source), from_zero).into_owned()
            }
            ImportMethod::CopyFile | ImportMethod::CopyFolder => self.text_at(&self.source),
        }
    }

    fn text_at(&self, path: &Path) -> String {
        let file = if self.method == ImportMethod::CopyFolder {
            path.join("SKILL.md")
        } else {
            path.into()
        };
        store::read_text(&file).ok().flatten().unwrap_or_default()
    }
}

/// Copies a folder whole or not at all, following its links.
fn copy_folder(source: &Path, destination: &Path) -> io::Result<()> {
    let unfinished = tempfile::Builder::new()
        .prefix(".")
        .tempdir_in(destination.parent().unwrap_or(destination))?;
    let mut bytes = 0;
    let mut walk = WalkBuilder::new(source);
    walk.standard_filters(false)
        .follow_links(true)
        .filter_entry(|entry| entry.file_name() != ".git");
    for entry in walk.build() {
        let entry = entry.map_err(io::Error::other)?;
        let copy =
            unfinished.path().join(entry.path().strip_prefix(source).map_err(io::Error::other)?);
        let metadata = entry.path().metadata()?;
        bytes += metadata.len();
        if bytes > MAX_SKILL_BYTES {
            return Err(io::Error::other("it is over the limit of 100 MiB; link to it instead"));
        } else if metadata.is_dir() {
            fs::create_dir_all(copy)?;
        } else if metadata.is_file() {
            fs::copy(entry.path(), copy)?;
        }
    }
    fs::rename(&unfinished, destination)
}
