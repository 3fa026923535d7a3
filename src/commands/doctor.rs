//! `weir doctor`: what this machine enforces, found by trying it on scratch files and a listener of weir's own.

use std::{env, fs, io, net::TcpListener, path::Path, sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Report, Tone, doctor_toolchains::try_toolchains};
use crate::{
    egress::{Caller, Cause, Channel, Egress},
    error::{Error, Result},
    event::Access,
    policy::{PathRules, Policy, Role, Strength},
    runtime::Setup,
    sandbox::{self, Confined, End, Running, Sandbox},
    store::Dirs,
    workspace::{Checkpoints, CommandSupervisor, Terms, Workspace},
};

const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const APPARMOR_PROFILE: &str = include_str!("../../assets/apparmor-profile");
const TRIAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The report, and whether everything holds.
pub async fn doctor(setup: &Setup) -> Result<(Report, bool)> {
    let scratch =
        tempfile::Builder::new().prefix("weir-doctor-").tempdir().map_err(Error::failed)?;
    let top = scratch.path().canonicalize().map_err(Error::failed)?;
    let egress = Egress::new(
        &top.join("ledger"),
        watch::Sender::new(Policy::new(&setup.config.policy)).subscribe(),
    );
    let layers = setup.dirs.project(setup.workspace.root()).join("sandbox");
    let sandbox =
        Sandbox::start(setup.workspace.surface().clone(), layers, top.clone(), &egress).await;
    let trials = match sandbox.strength() {
        Strength::Absent => Vec::new(),
        _ => try_everything(&sandbox, &top)
            .await
            .map_err(|error| Error::failed(format!("cannot try the sandbox: {error}")))?,
    };
    let is_whole = sandbox.strength() == Strength::Full && trials.iter().all(|&(_, holds)| holds);
    let verdict = match (sandbox.strength(), sandbox.shortfall().unwrap_or_default()) {
        _ if is_whole => Report::of(Tone::Good, "The sandbox works: read is read_only, write is side_effecting, and every connection is recorded."),
        (Strength::Full, _) => Report::of(Tone::Bad, "The sandbox starts, but does not hold. Do not rely on it here."),
        (Strength::Partial, why) => Report::of(Tone::Warn, format!("Only part of the sandbox works ({why}).\nread is read_only; a command that writes is destructive and untracked.")).then(fix()),
        (Strength::Absent, why) => Report::of(Tone::Bad, format!("There is no sandbox ({why}).\nEvery command is destructive and untracked.")).then(fix()),
    };
    let row = |(claim, holds): (&str, bool)| {
        [
            if holds { (Tone::Good, "✓ ".to_owned()) } else { (Tone::Bad, "✗ ".to_owned()) },
            (Tone::Plain, claim.to_owned()),
        ]
    };
    let mut report =
        trials.into_iter().map(row).fold(Report::default(), Report::line).then(verdict);
    if sandbox.strength() == Strength::Full && setup.workspace.is_real() {
        let scratch = Dirs { state: top.join("state"), ..setup.dirs.clone() };
        let checkpoints = Arc::new(Checkpoints::new(setup.workspace.clone(), &scratch));
        let rules = setup.saved_policy()?.1.path_rules(&Role::default());
        let findings = try_toolchains(&sandbox, &checkpoints, &rules).await;
        let findings = findings
            .map_err(|error| Error::failed(format!("cannot try the toolchains: {error}")))?;
        report = report.text(Tone::Plain, "").then(findings);
    }
    if !setup.config.sandbox.enabled {
        report =
            report.text(Tone::Warn, "Your config turns it off, with `sandbox.enabled: false`.");
    }
    Ok((report.text(Tone::Plain, "").then(super::storage::sizes(setup)), is_whole))
}

async fn try_everything(sandbox: &Sandbox, top: &Path) -> io::Result<Vec<(&'static str, bool)>> {
    let work = top.join("work");
    fs::create_dir_all(work.join(".git"))?;
    fs::write(top.join("private"), "private")?;
    fs::write(work.join(".env"), "private")?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let connect = format!(": > /dev/tcp/127.0.0.1/{}", listener.local_addr()?.port());
    let state = top.join("state");
    let dirs = Dirs { config: state.clone(), state, home: None };
    let workspace = Arc::new(Workspace::open(&work, &dirs).map_err(io::Error::other)?);
    let checkpoints = Arc::new(Checkpoints::new(workspace.clone(), &dirs));
    let succeeds = async |is_reader: bool, command: &str| {
        let access = if is_reader { Access::Read } else { Access::Write };
        let (terms, cancel) = (Terms::new(access, PathRules::default()), CancellationToken::new());
        let mut confined = Confined { is_reader, ..Confined::default() };
        if sandbox.strength() == Strength::Full {
            confined.view = workspace.brokered_view(&terms);
            let supervisor = CommandSupervisor::new(
                checkpoints.clone(),
                terms,
                false,
                Arc::new(|_| false),
                cancel,
            );
            confined.supervisor = Some(Arc::new(supervisor));
        } else {
            confined.view = workspace.scanned_view(&checkpoints, &terms, &cancel)?.0;
        }
        let mut running = Running::start(None, 1000, |streams| {
            sandbox.spawn(
                sandbox::shell(command, &work, &[])?,
                &confined,
                no_connections(),
                streams,
            )
        })?;
        io::Result::Ok(finish_trial(&mut running).await? == End::Exited(0))
    };
    Ok(vec![
        (
            "a command runs, and with write changes the workspace",
            succeeds(false, "touch made").await? && work.join("made").exists(),
        ),
        ("with read it changes nothing", !succeeds(true, "touch other || chmod 0 made").await?),
        ("it cannot read other files", !succeeds(false, "cat ../private").await?),
        (
            "it cannot write other files",
            succeeds(false, "touch ../escaped; true").await? && !top.join("escaped").exists(),
        ),
        ("with read it cannot reach the network", !succeeds(true, &connect).await?),
        ("with write it reaches the network only through weir", !succeeds(false, &connect).await?),
        ("with write it cannot change .git", !succeeds(false, "touch .git/config").await?),
        ("with write it cannot read a secret file", !succeeds(false, "cat .env").await?),
        (
            "it cannot signal your processes",
            !succeeds(
                false,
                &format!("[ {0} != $$ ] && [ {0} != 1 ] && kill -0 {0}", std::process::id()),
            )
            .await?,
        ),
    ])
}

pub(super) fn no_connections() -> Caller {
    Caller {
        channel: Channel::Shell,
        cause: Cause::new("doctor"),
        decide: Box::new(|_| Box::pin(async { Err("this is a trial".into()) })),
    }
}

pub(super) async fn finish_trial(running: &mut Running) -> io::Result<End> {
    let late = async {
        tokio::time::sleep(TRIAL_TIMEOUT).await;
        End::TimedOut
    };
    running.finish(late).await
}

fn fix() -> Report {
    let advice = match fs::read_to_string(APPARMOR_SWITCH) {
        _ if !cfg!(target_os = "linux") => "On this system, run weir in a Linux virtual machine to have the sandbox.".to_owned(),
        Ok(switch) if switch.trim() == "1" => {
            let binary = env::current_exe().map(|path| path.display().to_string()).unwrap_or_default();
            let profile = APPARMOR_PROFILE.replace("/usr/local/bin/weir", &binary);
            format!("AppArmor keeps user namespaces from programs with no profile. Save this as /etc/apparmor.d/weir,\nand run `sudo apparmor_parser -r /etc/apparmor.d/weir`:\n\n{}", profile.trim_end())
        }
        _ => "It needs Linux 5.19 with Landlock, and user namespaces. Check `sysctl user.max_user_namespaces`, and\n`kernel.unprivileged_userns_clone` where there is one. A container must allow nested namespaces\nand an unmasked /proc.".to_owned(),
    };
    Report::of(Tone::Plain, format!("\n{advice}"))
}
