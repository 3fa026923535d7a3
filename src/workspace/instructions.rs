//! `AGENTS.md`: the user's own, then the project's from its root down to the working folder, each with its imports.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Parser, Tag};

use super::{Workspace, read::open_regular, resolve, zones::has_secret_name};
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

/// Where a file may be. A model can write any that is not protected, here or in another workspace.
#[derive(Clone, Copy)]
enum Bounds<'a> {
    /// For the user's own file and what that names, which are protected.
    Anywhere,
    /// For what those name in turn.
    Folder(&'a Path),
    Workspace,
}

struct Reader<'a> {
    workspace: &'a Workspace,
    unreadable: &'a [PathBuf],
    found: Instructions,
    seen: Vec<PathBuf>,
    imports: usize,
    imported_bytes: usize,
}

impl Workspace {
    /// `unreadable` is what the rules deny.
    pub fn instructions(&self, unreadable: &[PathBuf]) -> Instructions {
        let (found, seen, imports, imported_bytes) = Default::default();
        let mut reader =
            Reader { workspace: self, unreadable, found, seen, imports, imported_bytes };
        let own = self.config_folder.join(OWN);
        if own.exists() {
            reader.add("the user's own AGENTS.md", &own, Bounds::Anywhere, false);
        }
        let folders =
            Vec::from_iter(self.start.ancestors().take_while(|folder| self.contains(folder)));
        for folder in folders.into_iter().rev() {
            let first_of = |names: &[&str]| {
                names.iter().map(|name| folder.join(name)).find(|file| file.exists())
            };
            for file in NAMES.into_iter().filter_map(first_of) {
                reader.add(&self.show(&file), &file, Bounds::Workspace, false);
            }
        }
        reader.found
    }

    /// The user's own file and those that it names.
    pub(super) fn own_instruction_files(&self) -> Vec<PathBuf> {
        let own = self.config_folder.join(OWN);
        let Ok(text) = read(&own) else { return Vec::new() };
        self.imports_of(&text, &own).chain([own.clone()]).collect()
    }

    fn imports_of(&self, text: &str, file: &Path) -> impl Iterator<Item = PathBuf> {
        let whole = |path: &str| match path.starts_with("~/") {
            true => self.absolute(path.as_ref()),
            false => file.with_file_name(path),
        };
        mentions(text).into_iter().map(whole).filter(|path| path.is_file())
    }
}

impl Reader<'_> {
    fn add(&mut self, name: &str, path: &Path, bounds: Bounds<'_>, is_import: bool) {
        let read = resolve(path).and_then(|real| match self.seen.contains(&real) {
            true => Ok(None),
            false => self.take(&real, bounds, is_import).map(|text| Some((real, text))),
        });
        let read =
            read.inspect_err(|why| self.found.warnings.push(format!("{name} was not read: {why}")));
        let Ok(Some((real, text))) = read else { return };
        self.seen.push(real.clone());
        self.found.files.push((name.into(), text.clone()));
        let bounds = match bounds {
            Bounds::Anywhere if is_import => Bounds::Folder(real.parent().unwrap_or(&real)),
            same => same,
        };
        for import in self.workspace.imports_of(&text, path) {
            if self.imports <= MOST_IMPORTS {
                self.add(&self.workspace.show(&import), &import, bounds, true);
            }
        }
    }

    fn take(&mut self, real: &Path, bounds: Bounds<'_>, is_import: bool) -> io::Result<String> {
        let refused = |why: &str| Err(io::Error::other(why));
        self.imports += usize::from(is_import);
        match bounds {
            _ if is_import && self.imports > MOST_IMPORTS => {
                return refused(&format!("instructions may import up to {MOST_IMPORTS} files"));
            }
            _ if self.unreadable.iter().any(|denied| real.starts_with(denied)) => {
                return refused("a rule denies reading it");
            }
            Bounds::Workspace if self.workspace.zone(real) != Zone::Workspace => {
                return refused("it leads out of the workspace or to a secret");
            }
            Bounds::Folder(folder)
                if !real.starts_with(folder) || real.file_name().is_some_and(has_secret_name) =>
            {
                return refused("it is a secret, or outside the folder of the file that names it");
            }
            _ => {}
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
    if open_regular(&resolve(path)?)?.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?
        > MOST_BYTES
    {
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
