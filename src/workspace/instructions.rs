//! Reading `AGENTS.md` files: the user's personal one, then the project's from its root down to the
//! start folder, each with its `@path` imports.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{Workspace, read::open_regular, resolve};
use crate::{
    config::{InstructionRule, ProjectConfig},
    policy::{PathRules, PathZone},
    text::{self, mentions},
    types::DefinedBy,
};

const AGENTS_FILE: &str = "AGENTS.md";
/// Codex's names for the file. Only the first that exists in a folder is read.
const CODEX_NAMES: [&str; 2] = ["AGENTS.override.md", AGENTS_FILE];
const CLAUDE_NAMES: [&str; 2] = ["CLAUDE.md", ".claude/CLAUDE.md"];
const LOCAL_NAME: &str = "CLAUDE.local.md";
/// The size limit for one file.
const MAX_BYTES: usize = 128 << 10;
const MAX_IMPORTED_BYTES: usize = 64 << 10;
const MAX_IMPORTS: usize = 20;

/// The instruction files that were read, and warnings about those that were not.
#[derive(Debug, Default)]
pub struct Instructions {
    pub files: Vec<InstructionFile>,
    pub warnings: Vec<String>,
    /// The names of the files that another in the same folder has taken the place of.
    pub passed_over: Vec<String>,
}

/// One file of instructions that was read.
#[derive(Debug)]
pub struct InstructionFile {
    /// What the model and the user know it by.
    pub name: String,
    pub path: PathBuf,
    pub is_users: bool,
    pub text: String,
}

/// Who could have written an instruction file, which decides what it may import.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    /// The user. Everything that their file imports is protected, so it may import any file.
    User,
    /// The project, or possibly the model. So it may import only what the model can read without
    /// approval.
    Project,
}

/// The state of one pass over the instruction files and their imports.
struct InstructionReader<'a> {
    workspace: &'a Workspace,
    rules: &'a PathRules,
    found: Instructions,
    seen: Vec<PathBuf>,
    /// Each path that is imported, or would be if a file existed there.
    mentioned: Vec<PathBuf>,
    imports: usize,
    imported_bytes: usize,
}

impl Workspace {
    /// Reads all instruction files for this workspace.
    pub fn instructions(&self, rules: &PathRules) -> Instructions {
        let mut reader = self.read_personal_instructions(rules);
        for folder in self.folders_on_the_way().filter(|folder| self.contains(folder)) {
            reader.add_folder(folder);
        }
        // Claude Code reads these too.
        let above = self
            .original_root()
            .ancestors()
            .skip(1)
            .filter(|folder| *folder != self.repository_root);
        for file in above.map(|folder| folder.join(CLAUDE_NAMES[0])) {
            if file.is_file() && !reader.has_read(&file) {
                reader.found.warnings.push(format!(
                    "{} is not read, since it is above the workspace; import it with `@` in {}",
                    file.display(),
                    self.config_folder.join(AGENTS_FILE).display()
                ));
            }
        }
        reader.found
    }

    /// Reads the instruction files of one folder that [`Self::instructions`] leaves out. A folder that
    /// git ignores has none, since it may hold other people's packages.
    pub fn instructions_in(&self, folder: &Path, rules: &PathRules) -> Instructions {
        let mut reader = InstructionReader::new(self, rules);
        let has_any = CODEX_NAMES
            .iter()
            .chain(&CLAUDE_NAMES)
            .chain(&[LOCAL_NAME])
            .any(|name| folder.join(name).exists());
        if has_any && self.is_own_folder_off_the_way(folder) {
            reader.add_folder(folder);
        }
        reader.found
    }

    /// Returns the root, and each folder down to the starting one.
    pub fn folders_on_the_way(&self) -> impl Iterator<Item = &Path> {
        let upwards = self.start.ancestors().take_while(|folder| folder.starts_with(&self.root));
        Vec::from_iter(upwards).into_iter().rev()
    }

    /// Whether `folder` is neither on the way to the starting one, nor ignored by git.
    pub fn is_own_folder_off_the_way(&self, folder: &Path) -> bool {
        !self.start.starts_with(folder) && !self.repositories.ignores(folder, true)
    }

    /// Finds the folders off the way that have a config for other agents. It walks the whole workspace.
    pub fn subfolders_with_a_config(&self) -> Vec<PathBuf> {
        if !self.has_usable_root {
            return Vec::new();
        }
        let mut walk = ignore::WalkBuilder::new(&self.root);
        let entries = walk.sort_by_file_name(Ord::cmp).build().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_dir()));
        let has_config = |folder: &PathBuf| {
            [".claude", ".codex", ".agents", ".mcp.json"]
                .iter()
                .any(|name| folder.join(name).exists())
                && ProjectConfig::exists(folder)
        };
        let folders = folders.map(|entry| entry.into_path());
        folders.filter(|folder| !self.start.starts_with(folder)).filter(has_config).collect()
    }

    /// Reads the files of these instruction rules.
    pub fn instructions_of(&self, wanted: &[&InstructionRule], rules: &PathRules) -> Instructions {
        let mut reader = InstructionReader::new(self, rules);
        for InstructionRule { file, source, .. } in wanted {
            let author = if *source == DefinedBy::User { Author::User } else { Author::Project };
            reader.add(&self.show_briefly(file), file, author, false);
        }
        reader.found
    }

    /// Returns the path of the user's personal `AGENTS.md`, and every path that it imports.
    pub(super) fn personal_instruction_files(&self) -> Vec<PathBuf> {
        self.read_personal_instructions(&PathRules::default()).mentioned
    }

    fn read_personal_instructions<'a>(&'a self, rules: &'a PathRules) -> InstructionReader<'a> {
        let own = self.config_folder.join(AGENTS_FILE);
        let mut reader = InstructionReader::new(self, rules);
        reader.mentioned.push(own.clone());
        if own.exists() {
            reader.add("the user's own AGENTS.md", &own, Author::User, false);
        }
        reader
    }
}

impl<'a> InstructionReader<'a> {
    fn new(workspace: &'a Workspace, rules: &'a PathRules) -> Self {
        Self {
            workspace,
            rules,
            found: Instructions::default(),
            seen: Vec::new(),
            mentioned: Vec::new(),
            imports: 0,
            imported_bytes: 0,
        }
    }

    /// Adds the project's instruction files that are directly in `folder`.
    fn add_folder(&mut self, folder: &Path) {
        let existing = |names: &[&str]| {
            let is_present = |file: &PathBuf| {
                file.metadata().is_ok_and(|found| found.len() > 0 || !found.is_file())
            };
            Vec::from_iter(names.iter().map(|name| folder.join(name)).filter(is_present))
        };
        let (of_codex, of_claude) = (existing(&CODEX_NAMES), existing(&CLAUDE_NAMES));
        if let Some(file) = of_codex.first() {
            self.add(&self.workspace.show(file), file, Author::Project, false);
        }
        // An override is written to replace the others.
        let is_overridden = of_codex.first().is_some_and(|file| !file.ends_with(AGENTS_FILE));
        for file in of_codex.iter().skip(1).chain(&of_claude) {
            let name = self.workspace.show(file);
            if self.has_read(file) || self.is_a_copy(file) {
                continue;
            }
            if !is_overridden {
                self.add(&name, file, Author::Project, false);
                continue;
            }
            if of_claude.contains(file) {
                self.found.warnings.push(format!(
                    "{name} is not read, since {} takes its place; import it there with `@` to have both",
                    CODEX_NAMES[0]
                ));
            }
            self.found.passed_over.push(name);
        }
        for file in existing(&[LOCAL_NAME]) {
            self.add(&self.workspace.show(&file), &file, Author::Project, false);
        }
    }

    fn has_read(&self, file: &Path) -> bool {
        resolve(file).is_ok_and(|real| self.seen.contains(&real))
    }

    /// Whether a file that has been read has the same text, and this one imports nothing further.
    fn is_a_copy(&self, file: &Path) -> bool {
        let Ok(text) = read(file) else { return false };
        let mut imports = mentions(&text).into_iter().map(|mention| file.with_file_name(mention));
        self.found.files.iter().any(|other| other.text.trim() == text.trim())
            && imports.all(|import| !import.is_file() || self.has_read(&import))
    }

    /// Adds one file and its imports, or a warning if it cannot be read.
    fn add(&mut self, name: &str, path: &Path, author: Author, is_import: bool) {
        let read = match resolve(path) {
            Ok(real) if self.seen.contains(&real) => return,
            real => {
                real.and_then(|real| Ok((self.read_if_allowed(&real, author, is_import)?, real)))
            }
        };
        let (text, real) = match read {
            Ok(read) => read,
            Err(why) => return self.found.warnings.push(format!("{name} was not read: {why}")),
        };
        self.seen.push(real);
        self.found.files.push(InstructionFile {
            name: name.into(),
            path: path.into(),
            is_users: author == Author::User,
            text: text.clone(),
        });
        for mention in mentions(&text) {
            let import = if mention.starts_with("~/") {
                self.workspace.absolute(mention.as_ref())
            } else {
                path.with_file_name(mention)
            };
            if import.is_file() && self.imports <= MAX_IMPORTS {
                self.add(&self.workspace.show(&import), &import, author, true);
            }
            if !import.is_dir() {
                self.mentioned.push(import);
            }
        }
    }

    /// Reads a resolved path, unless a rule or a limit forbids it.
    fn read_if_allowed(
        &mut self,
        real: &Path,
        author: Author,
        is_import: bool,
    ) -> io::Result<String> {
        let refused = |why: &str| Err(io::Error::other(why));
        self.imports += usize::from(is_import);
        if is_import && self.imports > MAX_IMPORTS {
            return refused(&format!("instructions may import up to {MAX_IMPORTS} files"));
        }
        if self.rules.denies_reading(real) {
            return refused("a rule denies reading it");
        }
        if author == Author::Project && self.workspace.zone(real) != PathZone::Workspace {
            return refused("it leads out of the workspace or to a secret file");
        }
        let text = read(real)?;
        if is_import {
            if self.imported_bytes + text.len() > MAX_IMPORTED_BYTES {
                return refused("the imported files together would be over the limit of 64 KiB");
            }
            self.imported_bytes += text.len();
        }
        Ok(text)
    }
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if open_regular(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(io::Error::other("it is over the limit of 128 KiB; shorten it"));
    }
    let text = text::decode(&bytes).replace("\r\n", "\n");
    if text.contains('\0') { Err(io::Error::other("it is not text")) } else { Ok(text) }
}

/// Fuzzes the search for imports.
#[cfg(any(test, fuzzing))]
pub fn fuzz(text: &str) {
    mentions(text);
}
