//! The sandbox's self-test, which it must pass on the user's machine before the gate relies on it.
//!
//! weir tries a set of escapes against scratch files and listeners of its own. Each must fail
//! inside the sandbox, and succeed outside it.

mod attempts;
#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
mod mac;
mod scratch_sandbox;

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

pub use attempts::run_if_asked;
pub use scratch_sandbox::{SelfTestFinding, try_escapes};

use crate::{
    sandbox::{self, BackEndKind, BackEndSetup, Sandbox},
    store,
    types::Access,
};

/// The folder, in the state folder, with a file for each back end that has passed. The file
/// describes the system on which it passed.
const PASSED_TESTS: &str = "proofs";
/// The file that names the build of macOS. Other systems do not have it.
const VERSION_OF_A_MAC: &str = "/System/Library/CoreServices/SystemVersion.plist";

/// Starts the first of `kinds` that works here and passes the self-test. A pass is remembered in
/// the state folder `state`.
pub async fn start_sandbox(kinds: &[BackEndKind], setup: &BackEndSetup, state: &Path) -> Sandbox {
    let mut reasons: Vec<String> = Vec::new();
    for &kind in kinds {
        let started = match Sandbox::start(kind, setup).await {
            Ok(sandbox) => run_self_test(kind, setup, state).await.map(|()| sandbox),
            Err(error) => Err(error),
        };
        match started {
            Ok(sandbox) => return sandbox.with_fallback_reason(reasons.join("; ")),
            Err(error) if reasons.contains(&error.to_string()) => {}
            Err(error) => reasons.push(error.to_string()),
        }
    }
    Sandbox::absent(reasons.join("; "))
}

/// Forgets every passed self-test, so that each runs again.
pub fn forget_passes(state: &Path) -> io::Result<()> {
    store::remove_tree(&state.join(PASSED_TESTS))
}

/// Runs the self-test for `kind`, unless it has already passed on this system.
async fn run_self_test(kind: BackEndKind, setup: &BackEndSetup, state: &Path) -> io::Result<()> {
    let record = state.join(PASSED_TESTS).join(format!("{kind:?}"));
    let system = describe_system()?;
    if fs::read_to_string(&record).is_ok_and(|text| text == system) {
        return Ok(());
    }
    let claimed = if kind.strength().can_restrict_writers() {
        &[Access::Read, Access::Write][..]
    } else {
        &[Access::Read]
    };
    let findings = try_escapes(kind, &setup.egress, claimed).await?;
    if let Some(SelfTestFinding { claim, .. }) = findings.iter().find(|found| !found.is_confirmed) {
        return Err(io::Error::other(format!("the self-test could not confirm that {claim}")));
    }
    // If this cannot be saved, the test merely runs again next time.
    drop(
        store::create_private_dir(&state.join(PASSED_TESTS))
            .and_then(|()| fs::write(record, system)),
    );
    Ok(())
}

/// Describes this build of the system and this build of weir. A pass is valid only for these.
fn describe_system() -> io::Result<String> {
    let kernel = rustix::system::uname();
    let weir = sandbox::own_executable()?.metadata()?;
    let mac = fs::read_to_string(VERSION_OF_A_MAC).unwrap_or_default();
    let kernel = format!("{:?} {:?}", kernel.release(), kernel.version());
    Ok(format!("{kernel}\nweir {} {}\n{mac}", weir.len(), weir.mtime()))
}
