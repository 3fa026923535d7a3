//! Telling the changes that git makes to its config in everyday work from those that change which
//! programs it runs or where it sends data.

use std::{collections::BTreeSet, os::unix::fs::MetadataExt, path::Path};

use crate::sandbox::{git_settings, git_with, stays_open_for_writing};

/// The config keys that name neither a program nor an address, by section.
const HARMLESS_KEYS: [(&str, &[&str]); 8] = [
    ("branch", &["description", "merge", "pushremote", "rebase", "remote", "vscode-merge-base"]),
    ("core", &["sparsecheckout", "sparsecheckoutcone"]),
    ("lfs", &["access", "locksverify", "repositoryformatversion"]),
    ("merge", &["conflictstyle", "ff"]),
    ("pull", &["ff", "rebase"]),
    ("remote", &["fetch"]),
    ("submodule", &["active"]),
    ("user", &["email", "name"]),
];

/// Whether renaming `draft` to `config` would change only harmless keys. The caller must make sure
/// that no other change is under way.
pub fn is_harmless_change(draft: &Path, config: &Path) -> bool {
    let is_finished =
        draft.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() == 1)
            && stays_open_for_writing(draft) == Some(false);
    let listing = |file: &Path| {
        let listed =
            git_with("/".as_ref(), &["config", "--list", "--null"], &[("GIT_CONFIG", file)], None);
        String::from_utf8(listed.ok()?).ok()
    };
    if !is_finished {
        return false;
    }
    let Some((old, new)) = listing(config).zip(listing(draft)) else { return false };
    let remotes = BTreeSet::from_iter(
        git_settings(&old).filter_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".url")),
    );
    let matters = |&(key, value): &(&str, &str)| {
        let section = key.split('.').next().unwrap_or_default();
        let name = key.rsplit('.').next().unwrap_or_default();
        // git accepts any address in place of a remote's name.
        let names_an_address = section == "branch"
            && name.ends_with("remote")
            && value != "."
            && !remotes.contains(value);
        names_an_address
            || !HARMLESS_KEYS
                .iter()
                .any(|(known, names)| *known == section && names.contains(&name))
    };
    git_settings(&old).filter(matters).eq(git_settings(&new).filter(matters))
}
