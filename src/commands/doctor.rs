//! `weir doctor`: finds out what the sandbox enforces on this machine, by testing it on scratch
//! files and on a listener of weir's own.

use std::{env, fs, sync::Arc};

use tokio::sync::watch;

use super::doctor_toolchains::try_toolchains;
use crate::{
    egress::Egress,
    engine::Setup,
    error::{Error, Result},
    policy::{Policy, Role, SandboxStrength},
    proof::{self, SelfTestFinding},
    render::{Report, Tone},
    sandbox::{BackEndKind, BackEndSetup},
    store::Dirs,
    types::Access,
    workspace::Checkpoints,
};

const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const APPARMOR_PROFILE: &str = include_str!("../../assets/apparmor-profile");

const WORKS: &str = "The sandbox works: commands with read access are read_only, those with \
                     write access are side_effecting, and every connection is recorded.";
const UNRELIABLE: &str = "The sandbox starts, but failed some tests. Do not rely on it here.";
const PARTIAL: &str =
    "Commands with read access are read_only; a command that writes is destructive and untracked.";
const ABSENT: &str = "Every command is destructive and untracked.";
const FULL_SANDBOX_ADVICE: &str = if cfg!(target_os = "linux") {
    "\nThe full sandbox needs Linux 5.19 with Landlock turned on (see /sys/kernel/security/lsm),\n\
     no other seccomp listener over weir, and `kernel.yama.ptrace_scope` at 0 or 1."
} else {
    "\nPlease report this with your system's version. The full sandbox works in a Linux VM."
};

/// Tests the sandbox and the project's toolchains. Returns the report, and whether there is a full
/// sandbox that passed every test.
pub async fn doctor(setup: &Setup) -> Result<(Report, bool)> {
    let scratch = tempfile::Builder::new().prefix("weir-doctor-").tempdir().map_err(Error::wrap)?;
    let scratch_root = scratch.path().canonicalize().map_err(Error::wrap)?;
    let policy = watch::Sender::new(Policy::new(&setup.config.policy)).subscribe();
    let egress = Egress::new(&scratch_root.join("ledger"), policy);
    let back_end = BackEndSetup {
        layout: setup.workspace.layout().clone(),
        layers_folder: setup.dirs.project(setup.workspace.root()).join("sandbox"),
        repository: setup.workspace.root().into(),
        egress,
    };
    // Discard the saved result of the self-test, which may no longer be true, so that it runs
    // again.
    proof::forget_passes(setup.workspace.state_folder()).map_err(Error::wrap)?;
    let sandbox =
        proof::start_sandbox(BackEndKind::FOR_COMMANDS, &back_end, setup.workspace.state_folder())
            .await;
    let mut report = Report::default();
    let mut passed = sandbox.strength().can_restrict_writers();
    if let Some(kind) = sandbox.kind() {
        let findings =
            proof::try_escapes(kind, &back_end.egress, &[Access::Read, Access::Write]).await;
        let findings =
            findings.map_err(|error| Error::failed("cannot try the sandbox").because(error))?;
        passed &= findings.iter().all(|found| found.is_confirmed);
        report = list(&findings);
    }
    let why = sandbox.fallback_reason().unwrap_or_default();
    let (tone, verdict) = match sandbox.strength() {
        SandboxStrength::Full | SandboxStrength::FixedRules if !passed => {
            (Tone::Bad, UNRELIABLE.into())
        }
        SandboxStrength::Full | SandboxStrength::FixedRules => (Tone::Good, WORKS.into()),
        SandboxStrength::Partial => {
            (Tone::Warn, format!("Only part of the sandbox works ({why}).\n{PARTIAL}"))
        }
        SandboxStrength::Absent => (Tone::Bad, format!("There is no sandbox ({why}).\n{ABSENT}")),
    };
    report = report.text(tone, verdict);
    if !sandbox.strength().can_restrict_writers() {
        report = report.text(Tone::Plain, FULL_SANDBOX_ADVICE);
    }
    if let Some(peculiarity) = sandbox.kind().and_then(BackEndKind::peculiarity) {
        report = report.text(Tone::Plain, peculiarity).then(apparmor_advice());
    }
    if sandbox.strength().can_restrict_writers() && setup.workspace.has_usable_root() {
        let scratch = Dirs { state: scratch_root.join("state"), ..setup.dirs.clone() };
        let checkpoints = Arc::new(Checkpoints::new(setup.workspace.clone(), &scratch));
        let rules = setup.saved_policy()?.1.path_rules(&Role::default());
        let findings = try_toolchains(&sandbox, &checkpoints, &rules).await;
        let findings =
            findings.map_err(|error| Error::failed("cannot try the toolchains").because(error))?;
        report = report.text(Tone::Plain, "").then(findings);
    }
    if !setup.config.sandbox.enabled {
        report =
            report.text(Tone::Warn, "Your config turns the sandbox off: `sandbox.enabled: false`.");
    }
    Ok((report.text(Tone::Plain, "").then(super::storage::sizes(setup)), passed))
}

/// Lists the results of the self-test. A result that is the same at both access levels gets one
/// line, and those lines come first.
fn list(findings: &[SelfTestFinding]) -> Report {
    let is_same_at_both_levels = |found: &SelfTestFinding| {
        let mut others = findings.iter().filter(|other| other.access != found.access);
        others.any(|other| other.claim == found.claim && other.is_confirmed == found.is_confirmed)
    };
    let mut sorted = Vec::from_iter(findings);
    sorted.sort_by_key(|found| !is_same_at_both_levels(found));
    let mut report = Report::default();
    for found in sorted {
        let claim = match (is_same_at_both_levels(found), found.access) {
            (true, Access::Read) => found.claim.clone(),
            (true, _) => continue,
            (false, access) => format!("with {access} access {}", found.claim),
        };
        let mark = if found.is_confirmed {
            (Tone::Good, "✓ ")
        } else {
            (Tone::Bad, "✗ not confirmed: ")
        };
        report = report.line([mark, (Tone::Plain, &claim)]);
    }
    report
}

/// Explains how to let weir use user namespaces, if it is AppArmor that forbids them.
fn apparmor_advice() -> Report {
    if !fs::read_to_string(APPARMOR_SWITCH).is_ok_and(|switch| switch.trim() == "1") {
        return Report::default();
    }
    let binary = env::current_exe().map(|path| path.display().to_string()).unwrap_or_default();
    let profile = APPARMOR_PROFILE.replace("/usr/local/bin/weir", &binary);
    Report::faint(format!(
        "To let weir use namespaces, save this as /etc/apparmor.d/weir, and run \
         `sudo apparmor_parser -r /etc/apparmor.d/weir`:\n\n{}",
        profile.trim_end()
    ))
}
