//! Keeping the code that Python runs at its start from guards. Installing a package can add such code
//! to an environment, so the model must stay free to write it.

use std::ffi::OsStr;

use crate::{sandbox::FileToRead, store};

const STARTUP_MODULES: [&str; 2] = ["sitecustomize", "usercustomize"];

/// If Python would run `file` before any script, returns the text that a guard gets in its place.
pub fn without_startup_code(file: &FileToRead<'_>) -> Option<String> {
    // The file may have been reached through a link.
    let names = || file.path.iter().chain(file.requested_name).filter_map(OsStr::to_str);
    if names().any(|name| STARTUP_MODULES.contains(&name.split('.').next().unwrap_or_default())) {
        return Some(String::new());
    }
    if !names().any(|name| name.ends_with(".pth")) {
        return None;
    }
    // The lines without an import only add folders to the end of the search path.
    let text = store::read_text(file.path).ok().flatten().unwrap_or_default();
    let is_line_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    let folders = text.split(is_line_break).filter(|line| !line.contains("import"));
    Some(folders.flat_map(|line| [line, "\n"]).collect())
}
