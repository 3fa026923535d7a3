//! Finding the file that a model means when it cannot reproduce a name exactly, such as that of a
//! Mac's screenshot, which has a narrow space in it.

use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use super::{Checkpoints, Workspace};
use crate::{
    policy::{PathRules, PathZone},
    text,
};

impl Checkpoints {
    /// Returns `written` with each name that does not exist replaced by the only one in its folder
    /// that looks the same. Returns `None` if there is no such name, or if the model may not learn
    /// of it.
    pub fn look_alike_path(&self, written: &str, rules: &PathRules) -> Option<String> {
        let workspace = self.workspace();
        if workspace.exists_for_tools(written.as_ref()) {
            return None;
        }
        let mut corrected = PathBuf::new();
        for name in Path::new(written).iter().filter_map(|name| name.to_str()) {
            if workspace.exists_for_tools(&corrected.join(name)) {
                corrected.push(name);
            } else {
                let look_alike = workspace.only_look_alike(&corrected, name);
                corrected.push(look_alike.as_deref().unwrap_or(name));
            }
        }
        if corrected == Path::new(written) {
            return None;
        }
        let place = self.place_to_read(&corrected).ok()?;
        // A user who wrote a rule about this name meant the same file.
        let as_written = workspace.resolve_for_tools(written.as_ref()).ok()?;
        if rules.denies_writing(&as_written) {
            return None;
        }
        let is_withheld = match place.zone {
            PathZone::Protected(_) => true,
            PathZone::SecretFile if !workspace.contains(&place.path) => true,
            _ => rules.denies_reading(&place.path),
        };
        let final_slash = if written.ends_with('/') { "/" } else { "" };
        (!is_withheld).then(|| format!("{}{final_slash}", corrected.display()))
    }
}

impl Workspace {
    fn exists_for_tools(&self, written: &Path) -> bool {
        self.resolve_for_tools(written).is_ok_and(|real| real.symlink_metadata().is_ok())
    }

    fn only_look_alike(&self, folder: &Path, name: &str) -> Option<String> {
        let wanted = plain_form(name);
        let entries = self.resolve_for_tools(folder).ok()?.read_dir().ok()?;
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut alike = names.filter(|other| plain_form(other) == wanted);
        alike.next().filter(|_| alike.next().is_none())
    }
}

/// Returns the form that texts have in common if they differ only in how accents are stored, in
/// invisible characters, or in the kind of their spaces, quotes and dashes.
pub(super) fn plain_form(text: &str) -> String {
    if text.is_ascii() {
        return text.into();
    }
    let plain = |c: char| match c {
        '‘' | '’' | '‚' | 'ʼ' => Some('\''),
        '“' | '”' | '„' => Some('"'),
        '\u{2010}'..='\u{2015}' | '−' => Some('-'),
        _ if c.is_ascii() => Some(c),
        _ if c.is_whitespace() => Some(' '),
        _ => Some(c).filter(|&c| !text::is_invisible(c)),
    };
    text.nfc().filter_map(plain).collect()
}
