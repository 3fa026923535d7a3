//! Finding the instructions of the output style that Claude Code's settings choose.

use std::path::{Path, PathBuf};

use crate::{
    skills::{find_files, read_within},
    yaml::{Node, split_front_matter},
};

/// The key of the settings that chooses a style.
pub const STYLE_KEY: &str = "outputStyle";

/// The styles that Claude Code has no file for, with what each is to do.
const BUILT_IN_STYLES: [(&str, &str); 4] = [
    (
        "Concise",
        "Give the result first, in as few sentences as it takes. Do not announce or recap your work. \
         Still report every failure and risk, and work as thoroughly as ever.",
    ),
    (
        "Explanatory",
        "The user wants to understand this codebase. As you work, add short notes headed \"Insight\" \
         on why it is built as it is, and why you chose your approach. Keep them out of the files.",
    ),
    (
        "Learning",
        "The user is learning by doing. Explain your choices briefly as you work. Where a few lines \
         hold a real design decision, leave a `TODO(human)` there, say what to weigh, and wait for \
         the user to write them.",
    ),
    (
        "Proactive",
        "Start at once. Settle routine questions with a sensible assumption, say which you made, and \
         go on. Ask first only before destroying data or changing something that others use.",
    ),
];

/// Returns the instructions for the style `name`, if it is one that Claude Code has built in.
pub fn built_in_style(name: &str) -> Option<&'static str> {
    let found = BUILT_IN_STYLES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, instructions)| *instructions)
}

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
