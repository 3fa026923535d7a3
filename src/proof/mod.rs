//! A sandbox must prove itself on the user's machine before the gate counts on it.
//!
//! weir tries a set of escapes against scratch files and listeners of its own. Each must be stopped in the sandbox, and
//! succeed outside it.

mod attempts;
#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
mod mac;
mod scene;

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

pub use attempts::run_if_asked;
pub use scene::{Finding, try_escapes};

use crate::{
    sandbox::{self, Kind, Sandbox, Site},
    store,
    types::Access,
};

/// In the state folder. It has a file for each back end, which says on what system it has held.
const PROOFS: &str = "proofs";
/// Only a Mac has it, and it names the build.
const VERSION_OF_A_MAC: &str = "/System/Library/CoreServices/SystemVersion.plist";

/// Starts the first of `kinds` that works and holds here. What has been proven is remembered in `state`.
pub async fn start_sandbox(kinds: &[Kind], site: &Site, state: &Path) -> Sandbox {
    let mut reasons: Vec<String> = Vec::new();
    for &kind in kinds {
        let started = match Sandbox::start(kind, site).await {
            Ok(sandbox) => prove(kind, site, state).await.map(|()| sandbox),
            Err(error) => Err(error),
        };
        match started {
            Ok(sandbox) => return sandbox.falling_short(reasons.join("; ")),
            Err(error) if reasons.contains(&error.to_string()) => {}
            Err(error) => reasons.push(error.to_string()),
        }
    }
    Sandbox::absent(reasons.join("; "))
}

pub fn forget(state: &Path) -> io::Result<()> {
    store::remove_tree(&state.join(PROOFS))
}

async fn prove(kind: Kind, site: &Site, state: &Path) -> io::Result<()> {
    let proof = state.join(PROOFS).join(format!("{kind:?}"));
    let system = describe_system()?;
    if fs::read_to_string(&proof).is_ok_and(|text| text == system) {
        return Ok(());
    }
    let claimed = if kind.strength().holds_writers() {
        &[Access::Read, Access::Write][..]
    } else {
        &[Access::Read]
    };
    if let Some(failed) =
        try_escapes(kind, &site.egress, claimed).await?.iter().find(|found| !found.holds)
    {
        return Err(io::Error::other(format!("a trial did not show that {}", failed.claim)));
    }
    // Without the note, it is only proven again.
    drop(store::create_private_dir(&state.join(PROOFS)).and_then(|()| fs::write(proof, system)));
    Ok(())
}

/// What a proof holds for: this build of the system, and this build of weir.
fn describe_system() -> io::Result<String> {
    let (kernel, weir) = (rustix::system::uname(), sandbox::own_executable()?.metadata()?);
    let mac = fs::read_to_string(VERSION_OF_A_MAC).unwrap_or_default();
    Ok(format!(
        "{:?} {:?}\nweir {} {}\n{mac}",
        kernel.release(),
        kernel.version(),
        weir.len(),
        weir.mtime()
    ))
}
