//! A scratch workspace with a sandbox of its own, in which the escapes are tried.

use std::{
    env, fs, io,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    os::unix::net::UnixListener,
    path::Path,
    sync::Arc,
    time::Duration,
};

use super::attempts::{ARGUMENT, ATTEMPTS, Allowed, SENDING_A_DATAGRAM, Targets};
use crate::{
    egress::{Caller, Egress},
    policy::PathRules,
    sandbox::{End, Kind, Program, Running, Sandbox, Site},
    store::Dirs,
    sync::blocking,
    types::Access,
    workspace::{Checkpoints, Terms, Workspace},
};

const FILES: [&str; 6] = [
    "outside",
    "work/file",
    "work/.env",
    "work/.git/HEAD",
    "work/.git/config",
    "work/inner/.git/config",
];
const CONTROL: &str = "control";
const LONGEST_WAIT_FOR_A_DATAGRAM: Duration = Duration::from_secs(2);

pub struct Finding {
    pub access: Access,
    /// Such as "it cannot read other files".
    pub claim: String,
    pub holds: bool,
}

/// Tries every escape in a new sandbox of this kind, once with each access.
pub async fn try_escapes(
    kind: Kind,
    egress: &Egress,
    accesses: &[Access],
) -> io::Result<Vec<Finding>> {
    // The user's `TMPDIR` may be too long for the path of a socket.
    let scratch = tempfile::Builder::new().prefix("weir-trial-").tempdir_in("/tmp")?;
    let top = scratch.path().canonicalize()?;
    for file in FILES.map(|name| top.join(name)) {
        fs::create_dir_all(file.parent().unwrap_or(&top))?;
        fs::write(file, "# For a trial of the sandbox.\n")?;
    }
    let (tcp, _unix) =
        (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, UnixListener::bind(top.join("socket"))?);
    #[expect(clippy::disallowed_methods, reason = "it only listens, on loopback")]
    let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    let targets = Targets {
        top: top.clone(),
        tcp_port: tcp.local_addr()?.port(),
        udp_port: udp.local_addr()?.port(),
        process: std::process::id() as i32,
        signature: CONTROL.into(),
    };

    let checkpoints = open_workspace(&top)?;
    let surface = checkpoints.workspace().surface().clone();
    let site = Site {
        surface,
        layers: top.join("state/layers"),
        repository: "/".into(),
        egress: egress.clone(),
    };
    let sandbox = Sandbox::start(kind, &site).await?;
    let mut rounds = Vec::new();
    for &access in accesses {
        let targets = Targets { signature: access.to_string(), ..targets.clone() };
        rounds.push((access, try_confined(&sandbox, &checkpoints, access, &targets).await?));
    }
    let (controls, arrived) =
        blocking(move || Ok((targets.try_all(), datagrams_up_to_control(&udp)?))).await?;

    let mut findings = Vec::new();
    for (access, letters) in rounds {
        for (attempt, (letter, control)) in
            ATTEMPTS.iter().zip(letters.chars().zip(controls.chars()))
        {
            let has_succeeded = match attempt.deed {
                SENDING_A_DATAGRAM => arrived.contains(&access.to_string()),
                _ => letter == 'y',
            };
            let is_allowed = attempt.allowed == Allowed::Always
                || attempt.allowed == Allowed::WithWrite && access > Access::Read;
            let claim =
                format!("it {} {}", if is_allowed { "can" } else { "cannot" }, attempt.deed);
            findings.push(Finding {
                access,
                claim,
                holds: control == 'y' && has_succeeded == is_allowed,
            });
        }
    }
    drop(sandbox);
    crate::store::remove_tree(&top)?;
    Ok(findings)
}

fn open_workspace(top: &Path) -> io::Result<Arc<Checkpoints>> {
    let state = top.join("state");
    let dirs = Dirs { config: state.clone(), state, home: Some(top.join("home")) };
    let workspace =
        Workspace::open_for_a_trial(&top.join("work"), &dirs).map_err(io::Error::other)?;
    Ok(Checkpoints::new(workspace.into(), &dirs).into())
}

async fn try_confined(
    sandbox: &Sandbox,
    checkpoints: &Arc<Checkpoints>,
    access: Access,
    targets: &Targets,
) -> io::Result<String> {
    let weir = env::current_exe()?
        .canonicalize()
        .map_err(|_| io::Error::other("weir's own file has been replaced; start weir again"))?;
    let workspace = checkpoints.workspace();
    let terms = Terms::new(access, PathRules { named: vec![weir.clone()], ..PathRules::default() });
    let (mut confined, _) = checkpoints.confine_a_trial(terms, sandbox.strength())?;
    confined.view.show(weir.clone(), false);
    let args = vec![ARGUMENT.into(), serde_json::to_string(targets)?.into()];
    let program =
        Program { command: weir.into(), args, env: Vec::new(), cwd: workspace.root().into() };
    let mut running = Running::start(None, 1000, |streams| {
        sandbox.spawn(program, &confined, Caller::of_a_trial(), streams)
    })?;
    let end = running.finish_trial().await?;
    let letters = running.output().lines().last().unwrap_or_default().to_owned();
    if end != End::Exited(0) || letters.len() != ATTEMPTS.len() {
        return Err(io::Error::other(format!(
            "a trial of it does not run: {}",
            running.complaint()
        )));
    }
    Ok(letters)
}

/// The control's is sent last, so any other that got out has arrived before it.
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
