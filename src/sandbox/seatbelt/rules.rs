//! Turns a command's view into the lists from which a Seatbelt profile is written.

use std::path::{Path, PathBuf};

use super::profile::ProfileRules;
use crate::sandbox::{MachineLayout, PathRestriction, SandboxView, settings::SettingsFiles};

const PROTECTED_NAMES: [&str; 3] = [".git", ".mcp.json", ".weir"];

/// Returns the profile rules for a command with this `view`. `private_writable` and
/// `private_readable` are the sandbox's own folders.
pub fn build(
    view: &SandboxView,
    layout: &MachineLayout,
    project: &Path,
    private_writable: Vec<PathBuf>,
    private_readable: Vec<PathBuf>,
) -> ProfileRules {
    let mut rules = ProfileRules {
        readable: private_readable,
        projects: view.outermost_writable().cloned().collect(),
        writable: private_writable,
        protected_names: PROTECTED_NAMES.into(),
        ..ProfileRules::default()
    };
    rules.readable.extend(layout.software.values().chain(layout.toolchains.values()).cloned());
    // `base.sb` already allows these two folders, without the databases that services keep in them.
    rules.readable.retain(|path| path != "/opt/homebrew" && path != "/usr/local");
    rules.readable.extend(view.visible.keys().cloned());
    rules.writable.extend(rules.projects.clone());

    rules.hidden.extend(layout.existing_credentials());
    let settings = SettingsFiles::find(project, layout);
    rules.readable.extend(settings.harmless);
    rules.hidden.extend(settings.withheld.into_iter().filter(|file| !view.is_visible(file)));
    for (path, restriction) in &view.restrictions {
        match restriction {
            // In a profile, pinning a path also makes it writable.
            PathRestriction::Pin if view.may_change(path) => rules.pinned.push(path.clone()),
            PathRestriction::Pin => {}
            PathRestriction::ReadOnly => rules.unwritable.push(path.clone()),
            PathRestriction::Hide => rules.hidden.push(path.clone()),
        }
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_only_command_may_write_only_to_its_own_folders_and_credentials_are_hidden() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        std::fs::create_dir(home.join(".cargo")).unwrap();
        std::fs::write(home.join(".cargo/credentials.toml"), "").unwrap();
        std::fs::write(home.join(".cargo/config.toml"), "# Faster builds\n[build]\njobs = 2\n")
            .unwrap();
        std::fs::write(home.join(".npmrc"), "; _authToken=abc\n").unwrap();
        std::fs::write(home.join("Cargo.toml"), "").unwrap();
        let layout = MachineLayout::discover(Some(&home));
        let work = home.join("work");
        for is_writable in [false, true] {
            let mut view = SandboxView::default();
            view.make_visible(work.clone(), is_writable);
            view.restrict(PathRestriction::Pin, [work.join(".git")]);
            view.restrict(PathRestriction::ReadOnly, [work.join(".git/hooks")]);
            view.restrict(PathRestriction::Hide, [work.join(".env")]);
            let rules = build(&view, &layout, &work, vec!["/private/tmp/own".into()], Vec::new());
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
