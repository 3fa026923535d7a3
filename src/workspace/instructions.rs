//! `AGENTS.md`: the user's own, then the project's from its root down to the working folder, each with its imports.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Parser, Tag, TextMergeStream};

use super::{Workspace, read::open_regular, resolve};
use crate::{policy::Zone, text};

/// Of each list, a folder gives the first that it has.
const NAMES: [&[&str]; 2] =
    [&["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"], &["CLAUDE.local.md"]];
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
    User,
    /// Or the model, so it reaches no further than the model does unasked.
    Project,
}

struct Reader<'a> {
    workspace: &'a Workspace,
    unreadable: &'a [PathBuf],
    found: Instructions,
    seen: Vec<PathBuf>,
    imports: usize,
}

impl Workspace {
    /// `unreadable` is what the rules deny.
    pub fn instructions(&self, unreadable: &[PathBuf]) -> Instructions {
        let (found, seen, imports) = Default::default();
        let mut reader = Reader { workspace: self, unreadable, found, seen, imports };
        let own = self.config_folder.join("AGENTS.md");
        if own.exists() {
            reader.add("the user's own AGENTS.md", &own, Author::User);
        }
        let folders =
            Vec::from_iter(self.start.ancestors().take_while(|folder| self.contains(folder)));
        for folder in folders.into_iter().rev() {
            let first_of = |names: &[&str]| {
                names.iter().map(|name| folder.join(name)).find(|file| file.exists())
            };
            for file in NAMES.into_iter().filter_map(first_of) {
                reader.add(&self.show(&file), &file, Author::Project);
            }
        }
        reader.found
    }
}

impl Reader<'_> {
    /// `named_by` is whoever chose `path`.
    fn add(&mut self, name: &str, path: &Path, named_by: Author) {
        let (real, text) = match self.read(path, named_by) {
            Ok((real, _)) if self.seen.contains(&real) => return,
            Ok(read) => read,
            Err(why) => return self.found.warnings.push(format!("{name} was not read: {why}")),
        };
        let author = if self.workspace.contains(&real) { Author::Project } else { named_by };
        let imports = self.imports_of(&text, path);
        self.seen.push(real);
        self.found.files.push((name.into(), text));
        for import in imports {
            let name = self.workspace.show(&import);
            self.imports += 1;
            if self.imports > MOST_IMPORTS {
                let why = format!("instructions may import up to {MOST_IMPORTS} files");
                return self.found.warnings.push(format!("{name} was not read: {why}"));
            }
            self.add(&name, &import, author);
        }
    }

    fn read(&self, path: &Path, named_by: Author) -> io::Result<(PathBuf, String)> {
        let real = resolve(path)?;
        if named_by == Author::Project && self.workspace.zone(&real) != Zone::Workspace {
            return Err(io::Error::other("it leads out of the workspace or to a secret"));
        }
        if self.unreadable.iter().any(|denied| real.starts_with(denied)) {
            return Err(io::Error::other("a rule denies reading it"));
        }
        let mut bytes = Vec::new();
        if open_regular(&real)?.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)? > MOST_BYTES {
            return Err(io::Error::other("it is over the limit of 64 KiB; shorten it"));
        }
        Ok((real, text::decode(&bytes).replace("\r\n", "\n")))
    }

    /// Each `@path` outside code that names a file, from the folder of `file`.
    fn imports_of(&self, text: &str, file: &Path) -> Vec<PathBuf> {
        let (mut imports, mut starts_code) = (Vec::new(), false);
        let named = |word: &str| {
            let path = word.trim_start_matches('(').strip_prefix('@')?;
            let path = path.trim_end_matches(|c| ".,;:!?)".contains(c));
            let whole =
                if path.starts_with("~/") { path.into() } else { file.parent()?.join(path) };
            self.workspace.resolve(&whole).ok().filter(|real| real.is_file())
        };
        for event in TextMergeStream::new(Parser::new(text)) {
            match &event {
                Event::Text(text) if !starts_code => {
                    imports.extend(text.split_whitespace().filter_map(named))
                }
                _ => starts_code = matches!(event, Event::Start(Tag::CodeBlock(_))),
            }
        }
        imports.retain(|import| !self.seen.contains(import));
        imports
    }
}
