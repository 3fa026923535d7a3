//! The files of a personal setup that `weir import` brings into weir's config folder.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
};

use ignore::WalkBuilder;

use crate::{
    config::{
        Config,
        other_agents::{
            PersonalFolders,
            agents::read_agents,
            output_styles::{built_in_style, chosen_style, find_style},
            read_settings,
        },
    },
    error::{Error, Result},
    skills::{
        entries, files_outside_skills, find_files, number_arguments_from_zero, unused_keys_of,
    },
    store,
    text::mentions,
    types::DefinedBy,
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
    /// A file with this text, for a built-in output style.
    Write(&'static str),
}

/// Lists the instructions, skills, commands, agents and rules that `config` does not have yet. weir
/// reads its own `AGENTS.md` from `default_folder`. Whatever cannot come along is named in `left_behind`.
pub fn personal_files(
    personal: &PersonalFolders,
    config: &Config,
    default_folder: &Path,
    left_behind: &mut Vec<String>,
) -> Vec<FileImport> {
    let PersonalFolders { claude, codex, .. } = personal;
    let anywhere = Path::new("/");
    let mut found = Vec::new();
    let has_text = |file: &PathBuf| file.metadata().is_ok_and(|metadata| metadata.len() > 0);
    let of_codex =
        ["AGENTS.override.md", "AGENTS.md"].map(|name| codex.join(name)).into_iter().find(has_text);
    for source in Some(claude.join("CLAUDE.md")).filter(has_text).into_iter().chain(of_codex) {
        let name = personal.show(&source);
        // A mention ends at a space.
        let method =
            if name.contains(' ') { ImportMethod::CopyFile } else { ImportMethod::Mention };
        let destination = default_folder.join("AGENTS.md");
        found.push(FileImport { kind: "instructions", name, source, destination, method });
    }
    let mut add = |kind: &'static str, folder: &Path, source: PathBuf, method| {
        let inner = source.strip_prefix(folder).unwrap_or(&source);
        let name = if method == ImportMethod::CopyFolder {
            inner.into()
        } else {
            inner.with_extension("")
        };
        let name = name.to_string_lossy().replace('/', ":");
        let destination = config.personal_folder.join(kind).join(inner);
        found.push(FileImport { kind, name, source, destination, method });
    };
    for folder in personal.skill_folders() {
        // Only what weir can then read is brought over.
        let skills = config.skills.read_folder(&folder, anywhere, left_behind);
        note_unused_keys(&unused_keys_of(&skills), &personal.show(&folder), left_behind);
        let usable = Vec::from_iter(skills.iter().filter_map(|skill| skill.folder()));
        let holds_a_skill = |real: PathBuf| usable.iter().any(|skill| skill.starts_with(&real));
        for entry in entries(&folder)
            .into_iter()
            .filter(|entry| entry.canonicalize().is_ok_and(holds_a_skill))
        {
            for source in parts_to_copy(entry, &config.personal_folder.join("skills")) {
                let method =
                    if source.is_dir() { ImportMethod::CopyFolder } else { ImportMethod::CopyFile };
                add("skills", &folder, source, method);
            }
        }
        for name in files_outside_skills(&folder) {
            let file = personal.show(&folder.join(name));
            left_behind.push(format!("{file}: a skill is a folder with a SKILL.md"));
        }
    }
    for (folder, method) in [
        (claude.join("commands"), ImportMethod::CopyFile),
        (codex.join("prompts"), ImportMethod::CopyPrompt),
    ] {
        let commands = config.skills.read_folder(&folder, anywhere, left_behind);
        note_unused_keys(&unused_keys_of(&commands), &personal.show(&folder), left_behind);
        for source in commands.iter().filter_map(|command| command.file()) {
            add("commands", &folder, source, method);
        }
    }
    for folder in [claude.join("agents"), codex.join("agents")] {
        let mut warnings = Vec::new();
        let (_, ignored) =
            read_agents(&folder, anywhere, DefinedBy::User, &config.servers, &mut warnings);
        for source in find_files(&folder, &["md", "toml"], anywhere, &mut Vec::new()) {
            if !warnings.iter().any(|warning| warning.starts_with(&*source.to_string_lossy())) {
                add("agents", &folder, source, ImportMethod::CopyFile);
            }
        }
        left_behind.append(&mut warnings);
        note_unused_keys(&ignored, &personal.show(&folder), left_behind);
    }
    for script in find_files(&claude.join("workflows"), &["js"], anywhere, left_behind) {
        let script = personal.show(&script);
        left_behind
            .push(format!("the workflow {script}: copy it to a project's .claude/workflows"));
    }
    let folder = claude.join("rules");
    for source in find_files(&folder, &["md"], anywhere, left_behind) {
        for import in imports_not_copied(&source, &folder) {
            left_behind.push(format!(
                "the import of {import} in {}: write its path from `~/` in weir's copy",
                personal.show(&source)
            ));
        }
        add("rules", &folder, source, ImportMethod::CopyFile);
    }
    let settings = read_settings(&claude.join("settings.json")).ok().flatten();
    if let Some(name) = chosen_style(&settings) {
        let folder = claude.join("output-styles");
        match (find_style(name, &folder, anywhere), built_in_style(name)) {
            (Some(source), _) => add("rules", &folder, source, ImportMethod::CopyFile),
            (None, Some(text)) => {
                add("rules", &folder, folder.join(format!("{name}.md")), ImportMethod::Write(text))
            }
            (None, None) => left_behind.push(format!("the output style {name}, which has no file")),
        }
    }
    without_those_present(found, personal, left_behind)
}

fn note_unused_keys(keys: &[&str], folder: &str, left_behind: &mut Vec<String>) {
    if !keys.is_empty() {
        left_behind.push(format!("the keys {} in {folder}", keys.join(", ")));
    }
}

/// Returns `source`, which is to be copied into `destination`. If it is a group of skills that an
/// earlier import has put there, returns its parts instead, since some may be new.
fn parts_to_copy(source: PathBuf, destination: &Path) -> Vec<PathBuf> {
    let copy = destination.join(source.file_name().unwrap_or_default());
    let is_group = |folder: &Path| folder.is_dir() && !folder.join("SKILL.md").exists();
    if !is_group(&source) || !is_group(&copy) || copy.is_symlink() {
        return vec![source];
    }
    let parts =
        entries(&source).into_iter().filter(|part| part.exists() && !part.ends_with(".git"));
    parts.flat_map(|part| parts_to_copy(part, &copy)).collect()
}

/// Returns the relative imports of a rule file that lead to something other than a rule in `folder`.
fn imports_not_copied(rule: &Path, folder: &Path) -> Vec<String> {
    let text = store::read_text(rule).ok().flatten().unwrap_or_default();
    let folder = folder.canonicalize().unwrap_or_default();
    let is_lost = |import: &&str| {
        let is_copied = |file: &Path| file.starts_with(&folder) && import.ends_with(".md");
        let file = rule.with_file_name(import).canonicalize();
        !import.starts_with('/') && file.is_ok_and(|file| file.is_file() && !is_copied(&file))
    };
    mentions(&text).into_iter().filter(is_lost).map(String::from).collect()
}

/// Leaves out each file whose place is taken, and names it unless the same text is there.
fn without_those_present(
    found: Vec<FileImport>,
    personal: &PersonalFolders,
    left_behind: &mut Vec<String>,
) -> Vec<FileImport> {
    let mut wanted: Vec<FileImport> = Vec::new();
    let mut positions: HashMap<PathBuf, usize> = HashMap::new();
    for file in found {
        let earlier = positions.get(&file.destination).map(|&position| &wanted[position]);
        let is_taken = earlier.is_some() || file.destination.symlink_metadata().is_ok();
        let in_its_place =
            earlier.map_or_else(|| file.text_at(&file.destination), FileImport::content);
        if file.method == ImportMethod::Mention {
            let own = file.text_at(&file.destination);
            let is_same_file =
                file.source.canonicalize().ok() == file.destination.canonicalize().ok();
            if !is_same_file && !own.lines().any(|line| line == file.content()) {
                positions.entry(file.destination.clone()).or_insert(wanted.len());
                wanted.push(file);
            }
        } else if !is_taken {
            positions.insert(file.destination.clone(), wanted.len());
            wanted.push(file);
        } else if in_its_place != file.content() {
            left_behind
                .push(format!("{}: weir has another of that name", personal.show(&file.source)));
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
                ImportMethod::CopyPrompt | ImportMethod::Write(_) => {
                    store::create_private(destination, self.content().as_bytes()).map(drop)
                }
            }
        };
        write().map_err(|error| Error::io("bring over", &self.source, error))
    }

    /// Returns the text that it will have in weir. For a skill, that is of its `SKILL.md`.
    fn content(&self) -> String {
        match self.method {
            ImportMethod::Mention => format!("@{}", self.name),
            ImportMethod::Write(text) => text.into(),
            ImportMethod::CopyPrompt => number_arguments_from_zero(&self.text_at(&self.source)),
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
