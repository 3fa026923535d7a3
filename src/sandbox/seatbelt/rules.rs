//! Turning what a command may see into the lists that a Seatbelt profile is written from.

use std::path::{Path, PathBuf};

use super::profile::Rules;
use crate::sandbox::{Guard, Surface, View, settings::SettingsFiles};

const PROTECTED_NAMES: [&str; 3] = [".git", ".mcp.json", ".weir"];

/// `private_writable` and `private_readable` are the sandbox's own folders.
pub fn of(
    view: &View,
    surface: &Surface,
    project: &Path,
    private_writable: Vec<PathBuf>,
    private_readable: Vec<PathBuf>,
) -> Rules {
    let mut rules = Rules {
        readable: private_readable,
        projects: view.outermost_writable().cloned().collect(),
        writable: private_writable,
        protected_names: PROTECTED_NAMES.into(),
        ..Rules::default()
    };
    // The profile's own list of the system's folders leaves out the data of the user's services.
    rules.readable.extend(surface.software.values().chain(surface.toolchains.values()).cloned());
    rules.readable.retain(|path| path != "/opt/homebrew" && path != "/usr/local");
    rules.readable.extend(view.shown.keys().cloned());
    rules.writable.extend(rules.projects.clone());

    rules.hidden.extend(surface.present_credentials());
    let settings = SettingsFiles::around(project, surface);
    rules.readable.extend(settings.harmless);
    rules.hidden.extend(settings.withheld.into_iter().filter(|file| !view.shows(file)));
    for (path, guard) in &view.guards {
        match guard {
            // For Seatbelt a pin is itself leave to write.
            Guard::Pin if view.may_change(path) => rules.pinned.push(path.clone()),
            Guard::Pin => {}
            Guard::ReadOnly => rules.unwritable.push(path.clone()),
            Guard::Hide => rules.hidden.push(path.clone()),
        }
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_may_write_only_to_its_own_folders_and_credentials_are_hidden() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        std::fs::create_dir(home.join(".cargo")).unwrap();
        std::fs::write(home.join(".cargo/credentials.toml"), "").unwrap();
        std::fs::write(home.join(".cargo/config.toml"), "# Faster builds\n[build]\njobs = 2\n")
            .unwrap();
        std::fs::write(home.join(".npmrc"), "; _authToken=abc\n").unwrap();
        std::fs::write(home.join("Cargo.toml"), "").unwrap();
        let (surface, work) = (Surface::discover(Some(&home)), home.join("work"));
        for is_writable in [false, true] {
            let mut view = View::default();
            view.show(work.clone(), is_writable);
            view.guard(Guard::Pin, [work.join(".git")]);
            view.guard(Guard::ReadOnly, [work.join(".git/hooks")]);
            view.guard(Guard::Hide, [work.join(".env")]);
            let rules = of(&view, &surface, &work, vec!["/private/tmp/own".into()], Vec::new());
            assert_eq!(rules.writable.contains(&work), is_writable);
            assert_eq!(rules.writable.len(), 1 + usize::from(is_writable));
            assert_eq!(rules.pinned.len(), usize::from(is_writable));
            assert_eq!(rules.unwritable, [work.join(".git/hooks")]);
            assert!(
                rules.readable.contains(&home.join(".cargo")) && !rules.readable.contains(&home)
            );
            for readable in [".cargo/config.toml", "Cargo.toml"].map(|name| home.join(name)) {
                assert!(rules.readable.contains(&readable) && !rules.hidden.contains(&readable));
            }
            for hidden in [".cargo/credentials.toml", ".npmrc", "work/.env"] {
                assert!(rules.hidden.contains(&home.join(hidden)), "{hidden}");
            }
        }
    }
}
