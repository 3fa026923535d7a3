//! Reading a `rules` folder of Claude Code's: instructions for all files, or for some.

use std::path::{Path, PathBuf};

use globset::{Glob, GlobBuilder};

use crate::{
    skills::{find_files, read_within},
    text,
    types::DefinedBy,
    yaml::{Node, split_front_matter},
};

/// A Markdown file of instructions.
#[derive(Debug, Clone)]
pub struct InstructionRule {
    pub file: PathBuf,
    pub source: DefinedBy,
    /// Globs for the files that it is about, from the workspace's root. With none, it always applies.
    pub paths: Vec<String>,
    pub digest: String,
}

impl InstructionRule {
    /// Reads the rules under `folder`. One that links to somewhere outside `within` is skipped with a
    /// warning.
    pub fn read_all(
        folder: &Path,
        within: &Path,
        source: DefinedBy,
        warnings: &mut Vec<String>,
    ) -> Vec<Self> {
        let mut rules = Vec::new();
        for file in find_files(folder, &["md"], within, warnings) {
            match read_within(&file, within) {
                Ok(text) => {
                    let (header, _) = split_front_matter(&text);
                    let written = header.get(&["paths"]).map(Node::texts).unwrap_or_default();
                    let paths = Vec::from_iter(written.into_iter().flat_map(split_globs));
                    for glob in paths.iter().filter(|glob| compile(glob).is_none()) {
                        warnings.push(format!(
                            "{}: `{glob}` is not a valid glob, so it matches no file",
                            file.display()
                        ));
                    }
                    rules.push(Self { file, source, paths, digest: text::digest(text) });
                }
                Err(problem) => warnings.push(format!("{} is skipped: {problem}", file.display())),
            }
        }
        rules
    }

    /// Whether one of its globs matches `path`, which is relative to the workspace's root.
    pub fn is_about(&self, path: &Path) -> bool {
        let mut globs = self.paths.iter().filter_map(|written| compile(written));
        globs.any(|glob| {
            let matcher = glob.compile_matcher();
            path.ancestors().any(|path| matcher.is_match(path))
        })
    }
}

fn compile(written: &str) -> Option<Glob> {
    GlobBuilder::new(written.trim_start_matches("./").trim_matches('/'))
        .literal_separator(true)
        .build()
        .ok()
}

/// Splits a text at each comma that is not between braces.
fn split_globs(text: &str) -> Vec<String> {
    let mut is_in_braces = false;
    let parts = text.split(|character| {
        is_in_braces = character == '{' || is_in_braces && character != '}';
        character == ',' && !is_in_braces
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).map(String::from).collect()
}
