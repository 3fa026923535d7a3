//! Finds the files that a message mentions: `@path`, or the bare path of an image.

use crate::workspace::Workspace;

const IMAGE_EXTENSIONS: [&str; 5] = [".png", ".jpg", ".jpeg", ".gif", ".webp"];

/// Returns each mentioned path, and whether it is a folder. A word that names no existing path is
/// ignored.
pub fn mentioned_files(typed: &str, workspace: &Workspace) -> Vec<(String, bool)> {
    let mut found = Vec::new();
    for word in words(typed) {
        let word = word.strip_prefix('(').filter(|rest| rest.starts_with('@')).unwrap_or(&word);
        let (is_marked, word) = word.strip_prefix('@').map_or((false, word), |path| (true, path));
        let bare = word.trim_end_matches(|c| ".,;:!?)".contains(c));
        let candidates = [word, bare, bare.split(':').next().unwrap_or(bare)];
        let named = candidates.into_iter().filter(|path| !path.is_empty()).find_map(|path| {
            let is_image =
                || IMAGE_EXTENSIONS.iter().any(|ending| path.to_lowercase().ends_with(ending));
            let real = (is_marked || is_image()).then(|| workspace.resolve(path).ok()).flatten()?;
            (real.is_file() || is_marked && real.is_dir()).then(|| (path.to_owned(), real.is_dir()))
        });
        found.extend(named.filter(|named| !found.contains(named)));
    }
    found
}

/// Returns each `@path` that looks like a file in an existing folder, but does not exist.
/// `@types/node` does not count.
pub fn mentioned_missing_files(typed: &str, workspace: &Workspace) -> Vec<String> {
    let is_missing_file = |word: &String| {
        let is_like_a_file = |path: std::path::PathBuf| {
            path.extension().is_some() && path.parent().is_some_and(std::path::Path::is_dir)
        };
        !word.contains([':', '('])
            && workspace.resolve(word).is_ok_and(is_like_a_file)
            && mentioned_files(&format!("@\"{word}\""), workspace).is_empty()
    };
    let marked = words(typed).into_iter().filter_map(|word| {
        Some(word.strip_prefix('@')?.trim_end_matches(|c| ".,;!?)".contains(c)).to_owned())
    });
    marked.filter(is_missing_file).collect()
}

/// Splits a message into words. Terminals write a dropped file's path in quotes, or with a
/// backslash before each space, so such a path is one word.
fn words(typed: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut rest = typed.trim_start();
    while !rest.is_empty() {
        let (mark, bare) = rest.split_at(usize::from(rest.starts_with('@')));
        let quoted = ['\'', '"', '`'].into_iter().find_map(|quote| {
            let inside = bare.strip_prefix(quote)?;
            let end = inside[..inside.floor_char_boundary(4096)].find(quote)?;
            Some((&inside[..end], &inside[end + 1..]))
        });
        let (word, after) = quoted.unwrap_or_else(|| {
            let is_break =
                |&(at, c): &(usize, char)| c.is_whitespace() && !bare[..at].ends_with('\\');
            bare.split_at(bare.char_indices().find(is_break).map_or(bare.len(), |(at, _)| at))
        });
        words.push(format!("{mark}{}", word.replace("\\ ", " ")));
        rest = after.trim_start();
    }
    words
}

/// Runs the word splitter on a fuzzer's input.
#[cfg(any(test, fuzzing))]
pub fn fuzz(typed: &str) {
    words(typed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_contain_spaces_in_each_way_that_terminals_write_them() {
        assert_eq!(
            words(r#"it's 'a b.png' c\ d.png @"e f" @"#),
            ["it's", "a b.png", "c d.png", "@e f", "@"]
        );
    }
}
