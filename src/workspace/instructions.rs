//! `AGENTS.md`: the user's own, then the project's from its root down to the working folder.

use std::{io::Read, path::Path};

use super::{Workspace, read::open_regular, resolve};
use crate::{policy::Zone, text};

const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const MOST_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Instructions {
    /// Each file's name and text.
    pub files: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

impl Workspace {
    pub fn instructions(&self) -> Instructions {
        let mut found = Instructions::default();
        let own = self.config_folder.join(NAMES[0]);
        if own.exists() {
            found.add("the user's own AGENTS.md", &resolve(&own).unwrap_or(own));
        }
        let folders: Vec<&Path> =
            self.start.ancestors().take_while(|folder| self.contains(folder)).collect();
        for folder in folders.into_iter().rev() {
            let Some(file) =
                NAMES.map(|name| folder.join(name)).into_iter().find(|file| file.exists())
            else {
                continue;
            };
            match resolve(&file) {
                Ok(real) if self.zone(&real) == Zone::Workspace => {
                    found.add(&self.show(&file), &real)
                }
                _ => found.warnings.push(format!(
                    "{} was not read: it leads out of the workspace or to a secret",
                    self.show(&file)
                )),
            }
        }
        found
    }
}

impl Instructions {
    fn add(&mut self, name: &str, path: &Path) {
        let mut bytes = Vec::new();
        match open_regular(path)
            .and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
        {
            Ok(length) if length > MOST_BYTES => self
                .warnings
                .push(format!("{name} was not read: it is over the limit of 64 KiB; shorten it")),
            Ok(_) => self.files.push((name.into(), text::decode(&bytes).replace("\r\n", "\n"))),
            Err(error) => self.warnings.push(format!("{name} was not read: {error}")),
        }
    }
}
