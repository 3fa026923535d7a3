//! The links between the pages of the docs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Parser, Tag};

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ignore::Walk::new(root.join("docs")).map(|entry| entry.unwrap().into_path());
    files
        .filter(|file| file.extension().is_some_and(|ending| ending == "md"))
        .chain([root.join("README.md"), root.join("CONTRIBUTING.md")])
        .collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let slug = |title: &str| {
        title
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| c != '-' && !c.is_alphanumeric(), "")
    };
    fs::read_to_string(page)
        .unwrap()
        .lines()
        .any(|line| line.starts_with('#') && slug(line.trim_start_matches('#')) == anchor)
}

#[test]
fn every_link_points_to_an_existing_file_and_heading() {
    let mut links = 0;
    for page in pages() {
        for event in Parser::new(&fs::read_to_string(&page).unwrap()) {
            if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
                && !dest_url.starts_with("http")
            {
                let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
                let target =
                    if file.is_empty() { page.clone() } else { page.with_file_name("").join(file) };
                assert!(
                    target.exists() && (anchor.is_empty() || has_heading(&target, anchor)),
                    "{dest_url} in {page:?}"
                );
                links += 1;
            }
        }
    }
    assert!(links > 100);
}
