//! Finding the file of the output style that Claude Code's settings choose.

use std::path::{Path, PathBuf};

use crate::{
    skills::{find_files, read_within},
    yaml::{Node, split_front_matter},
};

/// The key of the settings that chooses a style.
pub const STYLE_KEY: &str = "outputStyle";

/// Returns the name of the style that the last of these `files` of settings to have one chooses, unless
/// that is the default.
pub fn chosen_style<'a>(files: impl IntoIterator<Item = &'a Node>) -> Option<&'a str> {
    let names = files.into_iter().filter_map(|settings| settings.get(&[STYLE_KEY])?.text());
    names.last().filter(|name| !name.eq_ignore_ascii_case("default"))
}

/// Returns the file in `folder` whose header or name says that it is the style `name`.
pub fn find_style(name: &str, folder: &Path, within: &Path) -> Option<PathBuf> {
    find_files(folder, &["md"], within, &mut Vec::new()).into_iter().find(|file| {
        let (header, _) = split_front_matter(&read_within(file, within).unwrap_or_default());
        header.get(&["name"]).and_then(Node::text) == Some(name)
            || file.file_stem().is_some_and(|stem| stem == name)
    })
}
