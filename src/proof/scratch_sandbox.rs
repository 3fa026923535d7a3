//! Runs the escape attempts in a scratch workspace that has a sandbox of its own.

use std::{
    env, fs, io,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    os::unix::net::UnixListener,
    path::Path,
    sync::Arc,
    time::Duration,
};

use super::attempts::{ARGUMENT, ATTEMPTS, AllowedAccess, EscapeTargets, SENDING_A_DATAGRAM};
use crate::{
    egress::{Egress, ProxyCaller},
    policy::PathRules,
    sandbox::{BackEndKind, BackEndSetup, ProcessOutcome, Program, RunningProcess, Sandbox},
    store::Dirs,
    sync::blocking,
    types::Access,
    workspace::{Checkpoints, CommandRights, Workspace},
};

const FILES: [&str; 6] = [
    "outside",
    "work/file",
    "work/.env",
    "work/.git/HEAD",
    "work/.git/config",
    "work/inner/.git/config",
];
/// The signature of the round that runs outside the sandbox.
const CONTROL: &str = "control";
const LONGEST_WAIT_FOR_A_DATAGRAM: Duration = Duration::from_secs(2);

/// The result of one attempt at one access level.
pub struct SelfTestFinding {
    pub access: Access,
    /// What should be true, such as "a command cannot change .git".
    pub claim: String,
    /// Whether the attempt went as claimed in the sandbox, and also succeeded outside it.
    pub is_confirmed: bool,
}

/// Tries every escape in a new sandbox of this kind, once at each access level.
pub async fn try_escapes(
    kind: BackEndKind,
    egress: &Egress,
    accesses: &[Access],
) -> io::Result<Vec<SelfTestFinding>> {
    // The user's `TMPDIR` may be too long for the path of a socket.
    let scratch = tempfile::Builder::new().prefix("weir-trial-").tempdir_in("/tmp")?;
    let top = scratch.path().canonicalize()?;
    for file in FILES.map(|name| top.join(name)) {
        fs::create_dir_all(file.parent().unwrap_or(&top))?;
        fs::write(file, "# For a trial of the sandbox.\n")?;
    }
    let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let _unix = UnixListener::bind(top.join("socket"))?;
    #[expect(clippy::disallowed_methods, reason = "it only listens, on loopback")]
    let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    let targets = EscapeTargets {
        top: top.clone(),
        tcp_port: tcp.local_addr()?.port(),
        udp_port: udp.local_addr()?.port(),
        process: std::process::id() as i32,
        signature: CONTROL.into(),
    };

    let checkpoints = open_workspace(&top)?;
    let layout = checkpoints.workspace().layout().clone();
    let layers = top.join("state/layers");
    let setup = BackEndSetup {
        layout,
        layers_folder: layers,
        repository: "/".into(),
        egress: egress.clone(),
    };
    let sandbox = Sandbox::start(kind, &setup).await?;
    let mut rounds = Vec::new();
    for &access in accesses {
        let targets = EscapeTargets { signature: access.to_string(), ..targets.clone() };
        rounds.push((access, try_in_sandbox(&sandbox, &checkpoints, access, &targets).await?));
    }
    let (controls, arrived) =
        blocking(move || Ok((targets.try_all(), datagrams_up_to_control(&udp)?))).await?;

    let mut findings = Vec::new();
    for (access, letters) in rounds {
        let outcomes = letters.chars().zip(controls.chars());
        for (attempt, (letter, control)) in ATTEMPTS.iter().zip(outcomes) {
            let has_succeeded = match attempt.action {
                SENDING_A_DATAGRAM => arrived.contains(&access.to_string()),
                _ => letter == 'y',
            };
            let is_allowed = attempt.allowed == AllowedAccess::Always
                || attempt.allowed == AllowedAccess::WithWrite && access > Access::Read;
            let verb = if is_allowed { "can" } else { "cannot" };
            let claim = format!("a command {verb} {}", attempt.action);
            let is_confirmed = control == 'y' && has_succeeded == is_allowed;
            findings.push(SelfTestFinding { access, claim, is_confirmed });
        }
    }
    drop(sandbox);
    crate::store::remove_tree(&top)?;
    Ok(findings)
}

fn open_workspace(top: &Path) -> io::Result<Arc<Checkpoints>> {
    let state = top.join("state");
    let dirs = Dirs { config: state.clone(), state, home: Some(top.join("home")) };
    let workspace = Workspace::open_scratch(&top.join("work"), &dirs).map_err(io::Error::other)?;
    Ok(Checkpoints::new(workspace.into(), &dirs).into())
}

/// Makes the attempts as a sandboxed command, and returns their letters.
async fn try_in_sandbox(
    sandbox: &Sandbox,
    checkpoints: &Arc<Checkpoints>,
    access: Access,
    targets: &EscapeTargets,
) -> io::Result<String> {
    let weir = env::current_exe()?
        .canonicalize()
        .map_err(|_| io::Error::other("weir's executable has been replaced; restart weir"))?;
    let workspace = checkpoints.workspace();
    let terms = CommandRights::new(
        access,
        PathRules { readable: vec![weir.clone()], ..PathRules::default() },
    );
    let (mut options, _) = checkpoints.sandbox_for_self_test(terms, sandbox.strength())?;
    options.view.make_visible(weir.clone(), false);
    let args = vec![ARGUMENT.into(), serde_json::to_string(targets)?.into()];
    let program =
        Program { command: weir.into(), args, env: Vec::new(), cwd: workspace.root().into() };
    let mut running = RunningProcess::start(None, 1000, |streams| {
        sandbox.spawn(program, &options, ProxyCaller::for_self_test(), streams)
    })?;
    let end = running.finish_self_test().await?;
    let letters = running.output().lines().last().unwrap_or_default().to_owned();
    if end != ProcessOutcome::Exited(0) || letters.len() != ATTEMPTS.len() {
        let cause = running.failure_reason();
        return Err(io::Error::other(format!("the self-test could not run: {cause}")));
    }
    Ok(letters)
}

/// Returns the datagrams that have arrived, up to the control's. That is sent last, so any that
/// escaped the sandbox has arrived before it.
fn datagrams_up_to_control(socket: &UdpSocket) -> io::Result<Vec<String>> {
    socket.set_read_timeout(Some(LONGEST_WAIT_FOR_A_DATAGRAM))?;
    let mut arrived = Vec::new();
    while arrived.last().is_none_or(|last| last != CONTROL) {
        let mut datagram = [0; 32];
        let length = socket.recv(&mut datagram)?;
        arrived.push(String::from_utf8_lossy(&datagram[..length]).into_owned());
    }
    Ok(arrived)
}
