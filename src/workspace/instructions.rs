//! `AGENTS.md`: the user's own, then the project's from its root down to the working folder, each with its imports.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Parser, Tag};

use super::{Workspace, read::open_regular, resolve};
use crate::{policy::Zone, text};

const OWN: &str = "AGENTS.md";
/// Of each list, a folder gives the first that it has.
const NAMES: [&[&str]; 2] = [&[OWN, "CLAUDE.md", ".claude/CLAUDE.md"], &["CLAUDE.local.md"]];
/// Of one file, and of all imports together.
const MOST_BYTES: usize = 64 << 10;
const MOST_IMPORTS: usize = 20;

#[derive(Debug, Default)]
pub struct Instructions {
    /// Each file's name and text.
    pub files: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    /// All that their file leads to is protected, so it may name any file.
    User,
    /// Or the model, so it reaches no further than the model does unasked.
    Project,
}

struct Reader<'a> {
    workspace: &'a Workspace,
    unreadable: &'a [PathBuf],
    found: Instructions,
    seen: Vec<PathBuf>,
    /// Each path that is imported, or would be if there were a file.
    named: Vec<PathBuf>,
    imports: usize,
    imported_bytes: usize,
}

impl Workspace {
    /// `unreadable` is what the rules deny.
    pub fn instructions(&self, unreadable: &[PathBuf]) -> Instructions {
        let mut reader = self.read_own_instructions(unreadable);
        let folders =
            Vec::from_iter(self.start.ancestors().take_while(|folder| self.contains(folder)));
        for folder in folders.into_iter().rev() {
            let first_of = |names: &[&str]| {
                names.iter().map(|name| folder.join(name)).find(|file| file.exists())
            };
            for file in NAMES.into_iter().filter_map(first_of) {
                reader.add(&self.show(&file), &file, Author::Project, false);
            }
        }
        reader.found
    }

    /// The user's own file, and all that it leads to.
    pub(super) fn own_instruction_files(&self) -> Vec<PathBuf> {
        self.read_own_instructions(&[]).named
    }

    fn read_own_instructions<'a>(&'a self, unreadable: &'a [PathBuf]) -> Reader<'a> {
        let (own, (found, seen, imports, imported_bytes)) =
            (self.config_folder.join(OWN), Default::default());
        let named = vec![own.clone()];
        let mut reader =
            Reader { workspace: self, unreadable, found, seen, named, imports, imported_bytes };
        if own.exists() {
            reader.add("the user's own AGENTS.md", &own, Author::User, false);
        }
        reader
    }
}

impl Reader<'_> {
    fn add(&mut self, name: &str, path: &Path, author: Author, is_import: bool) {
        let read = resolve(path).and_then(|real| {
            if self.seen.contains(&real) {
                Ok(None)
            } else {
                self.take(&real, author, is_import).map(|text| Some((real, text)))
            }
        });
        let read =
            read.inspect_err(|why| self.found.warnings.push(format!("{name} was not read: {why}")));
        let Ok(Some((real, text))) = read else { return };
        self.seen.push(real);
        self.found.files.push((name.into(), text.clone()));
        for mention in mentions(&text) {
            let import = if mention.starts_with("~/") {
                self.workspace.absolute(mention.as_ref())
            } else {
                path.with_file_name(mention)
            };
            if import.is_file() && self.imports <= MOST_IMPORTS {
                self.add(&self.workspace.show(&import), &import, author, true);
            }
            self.named.extend((!import.is_dir()).then_some(import));
        }
    }

    fn take(&mut self, real: &Path, author: Author, is_import: bool) -> io::Result<String> {
        let refused = |why: &str| Err(io::Error::other(why));
        self.imports += usize::from(is_import);
        if is_import && self.imports > MOST_IMPORTS {
            return refused(&format!("instructions may import up to {MOST_IMPORTS} files"));
        }
        if self.unreadable.iter().any(|denied| real.starts_with(denied)) {
            return refused("a rule denies reading it");
        }
        if author == Author::Project && self.workspace.zone(real) != Zone::Workspace {
            return refused("it leads out of the workspace or to a secret");
        }
        let text = read(real)?;
        if is_import {
            if self.imported_bytes + text.len() > MOST_BYTES {
                return refused("all imports together may be up to 64 KiB");
            }
            self.imported_bytes += text.len();
        }
        Ok(text)
    }
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if open_regular(path)?.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)? > MOST_BYTES {
        return Err(io::Error::other("it is over the limit of 64 KiB; shorten it"));
    }
    let text = text::decode(&bytes).replace("\r\n", "\n");
    if text.contains('\0') { Err(io::Error::other("it is not text")) } else { Ok(text) }
}

/// Each `@path` outside code. They are taken from the source, where `__init__.py` is not bold.
fn mentions(text: &str) -> Vec<&str> {
    let (mut prose, mut from) = (Vec::new(), 0);
    for (event, range) in Parser::new(text).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) {
            prose.extend(text.get(from..range.start));
            from = range.end;
        }
    }
    let words = prose.into_iter().chain(text.get(from..)).flat_map(str::split_whitespace);
    let marked = words.filter_map(|word| word.trim_start_matches(['(', '*']).strip_prefix('@'));
    marked.map(|path| path.trim_end_matches(|c| ".,;:!?)*".contains(c))).collect()
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(text: &str) {
    mentions(text);
}
