//! `weir doctor`: what this machine enforces, found by trying it on scratch files and a listener of weir's own.

use std::{env, fs, sync::Arc};

use tokio::sync::watch;

use super::doctor_toolchains::try_toolchains;
use crate::{
    egress::Egress,
    engine::Setup,
    error::{Error, Result},
    policy::{Policy, Role, Strength},
    proof::{self, Finding},
    render::{Report, Tone},
    sandbox::{Kind, Site},
    store::Dirs,
    types::Access,
    workspace::Checkpoints,
};

const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const APPARMOR_PROFILE: &str = include_str!("../../assets/apparmor-profile");

/// The report, and whether everything holds.
pub async fn doctor(setup: &Setup) -> Result<(Report, bool)> {
    let scratch = tempfile::Builder::new().prefix("weir-doctor-").tempdir().map_err(Error::wrap)?;
    let top = scratch.path().canonicalize().map_err(Error::wrap)?;
    let egress = Egress::new(
        &top.join("ledger"),
        watch::Sender::new(Policy::new(&setup.config.policy)).subscribe(),
    );
    let site = Site {
        surface: setup.workspace.surface().clone(),
        layers: setup.dirs.project(setup.workspace.root()).join("sandbox"),
        repository: setup.workspace.root().into(),
        egress,
    };
    // What was proven earlier is tried anew, and forgotten if it no longer holds.
    proof::forget(setup.workspace.state_folder()).map_err(Error::wrap)?;
    let sandbox =
        proof::start_sandbox(Kind::FOR_COMMANDS, &site, setup.workspace.state_folder()).await;
    let mut report = Report::default();
    let mut is_whole = sandbox.strength().holds_writers();
    if let Some(kind) = sandbox.kind() {
        let findings = proof::try_escapes(kind, &site.egress, &[Access::Read, Access::Write]).await;
        let findings =
            findings.map_err(|error| Error::failed("cannot try the sandbox").because(error))?;
        is_whole &= findings.iter().all(|found| found.holds);
        report = list(&findings);
    }
    let why = sandbox.shortfall().unwrap_or_default();
    report = report.then(match sandbox.strength() {
        Strength::Full | Strength::Fixed if !is_whole => Report::of(Tone::Bad, "The sandbox starts, but does not always hold. Do not rely on it here."),
        Strength::Full | Strength::Fixed => Report::of(Tone::Good, "The sandbox works: read is read_only, write is side_effecting, and every connection is recorded."),
        Strength::Partial => Report::of(Tone::Warn, format!("Only part of the sandbox works ({why}).\nread is read_only; a command that writes is destructive and untracked.")).then(fix()),
        Strength::Absent => Report::of(Tone::Bad, format!("There is no sandbox ({why}).\nEvery command is destructive and untracked.")).then(fix()),
    });
    if let Some(peculiarity) = sandbox.kind().and_then(Kind::peculiarity) {
        report = report.text(Tone::Plain, peculiarity).then(way_to_namespaces());
    }
    if sandbox.strength().holds_writers() && setup.workspace.is_real() {
        let scratch = Dirs { state: top.join("state"), ..setup.dirs.clone() };
        let checkpoints = Arc::new(Checkpoints::new(setup.workspace.clone(), &scratch));
        let rules = setup.saved_policy()?.1.path_rules(&Role::default());
        let findings = try_toolchains(&sandbox, &checkpoints, &rules).await;
        let findings =
            findings.map_err(|error| Error::failed("cannot try the toolchains").because(error))?;
        report = report.text(Tone::Plain, "").then(findings);
    }
    if !setup.config.sandbox.enabled {
        report =
            report.text(Tone::Warn, "Your config turns it off, with `sandbox.enabled: false`.");
    }
    Ok((report.text(Tone::Plain, "").then(super::storage::sizes(setup)), is_whole))
}

/// One line for a claim that is the same with either access.
fn list(findings: &[Finding]) -> Report {
    let mut report = Report::default();
    let mut findings = Vec::from_iter(findings);
    let has_twin = |found: &Finding, all: &[&Finding]| {
        all.iter().any(|other| {
            other.access != found.access
                && (&other.claim, other.holds) == (&found.claim, found.holds)
        })
    };
    let all = findings.clone();
    findings.sort_by_key(|found| !has_twin(found, &all));
    for found in findings {
        let claim = match (has_twin(found, &all), found.access) {
            (true, Access::Read) => found.claim.clone(),
            (true, _) => continue,
            (false, access) => format!("with {access} {}", found.claim),
        };
        let mark = if found.holds {
            (Tone::Good, "✓ ".to_owned())
        } else {
            (Tone::Bad, "✗ not shown: ".to_owned())
        };
        report = report.line([mark, (Tone::Plain, claim)]);
    }
    report
}

fn fix() -> Report {
    let advice = if cfg!(target_os = "linux") {
        "It needs Linux 5.19 with Landlock turned on (see /sys/kernel/security/lsm), no other seccomp listener over weir,\nand `kernel.yama.ptrace_scope` at 0 or 1."
    } else {
        "Please report this with the version of your system. Meanwhile, weir has its whole sandbox in a Linux virtual machine."
    };
    Report::of(Tone::Plain, format!("\n{advice}"))
}

fn way_to_namespaces() -> Report {
    if !fs::read_to_string(APPARMOR_SWITCH).is_ok_and(|switch| switch.trim() == "1") {
        return Report::default();
    }
    let binary = env::current_exe().map(|path| path.display().to_string()).unwrap_or_default();
    let profile = APPARMOR_PROFILE.replace("/usr/local/bin/weir", &binary);
    let advice = format!(
        "If you want private ones, save this as /etc/apparmor.d/weir, and run `sudo apparmor_parser -r /etc/apparmor.d/weir`:\n\n{}",
        profile.trim_end()
    );
    Report::of(Tone::Faint, advice)
}
