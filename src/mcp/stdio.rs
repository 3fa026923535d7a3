//! How a stdio server is started: with what environment, where, and how confined.

use std::{
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rmcp::{RoleClient, transport::async_rw::AsyncRwTransport};
use secrecy::ExposeSecret;
use tokio::net::unix::pipe;

use super::{
    LARGEST_MESSAGE, Surroundings,
    confine::{Hosts, confine},
    process::Process,
};
use crate::{
    config::{self, Launch, Template},
    error::{Error, Result},
    sandbox::{self, Confined, Program, Sandbox, SearchPath, Streams},
    store, text,
};

/// Enough to find programs, and to reach a package registry through the user's proxy. No credential.
const INHERITED: [&str; 15] = [
    "HOME",
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
];

pub type Transport = AsyncRwTransport<RoleClient, pipe::Receiver, pipe::Sender>;

/// A launch with its variables filled in.
pub struct Plan {
    program: Program,
    /// The empty folder that weir makes for it to start in.
    private_folder: Option<PathBuf>,
    is_in_workspace: bool,
    /// Whether an argument is a folder other than the workspace.
    pub names_another_folder: bool,
    bounds: Bounds,
}

pub(super) enum Bounds {
    None,
    CutOff,
    Confined { sandbox: Arc<Sandbox>, confined: Confined, hosts: Arc<Hosts> },
}

impl Plan {
    /// A launcher such as `npx` runs what it finds where it starts, so that is not the workspace
    /// unless the user says so.
    pub async fn new(
        config: &config::Server,
        launch: &Launch,
        around: &Surroundings,
    ) -> Result<Self> {
        let vars = &config.vars;
        let expand = |key: &str, template: &Template| {
            vars.expand(key, template).map(|value| value.expose_secret().to_owned())
        };
        let chosen = match &launch.cwd {
            Some(cwd) => {
                let path = vars.path(&expand("cwd", cwd)?);
                Some(path.canonicalize().map_err(|error| {
                    Error::usage(format!("its cwd {} cannot be used", path.display()))
                        .because(error)
                })?)
            }
            None => {
                let is_beside_config = vars
                    .folder()
                    .canonicalize()
                    .is_ok_and(|folder| around.workspace.contains(&folder));
                is_beside_config.then(|| around.workspace.root().to_owned())
            }
        };
        let is_inherited = |name: &OsString| {
            INHERITED.iter().any(|inherited| name.eq_ignore_ascii_case(inherited))
        };
        let mut env: Vec<(OsString, OsString)> =
            env::vars_os().filter(|(name, _)| is_inherited(name)).collect();
        if launch.sandbox.is_none() {
            env.retain(|(name, _)| name != "PATH");
            env.push(("PATH".into(), SearchPath::of_user().trusted));
        }
        for (name, value) in &launch.env {
            env.push((name.into(), expand(name, value)?.into()));
        }
        let command = expand("command", &launch.command)?;
        let mut program = Program {
            command: if command.starts_with("~/") {
                vars.path(&command).into()
            } else {
                command.into()
            },
            args: launch
                .args
                .iter()
                .map(|arg| expand("args", arg).map(Into::into))
                .collect::<Result<_, _>>()?,
            env,
            cwd: chosen
                .clone()
                .unwrap_or_else(|| around.state.join("run").join(text::nonce()))
                .into(),
        };
        let is_airgapped = around.policy.borrow().airgap;
        let bounds = match &launch.sandbox {
            Some(terms) => confine(config, terms, &mut program, around).await?,
            None if is_airgapped && sandbox::can_cut_off() => Bounds::CutOff,
            None => Bounds::None,
        };
        let private_folder =
            (chosen.is_none() && launch.sandbox.is_none()).then(|| program.cwd.clone().into());
        let named = [&program.command].into_iter().chain(&program.args).filter_map(|word| {
            let word = word.to_str()?.rsplit('=').next().filter(|word| !word.is_empty())?;
            let path = if word.starts_with('~') {
                vars.path(word)
            } else {
                Path::new(&program.cwd).join(word)
            };
            path.canonicalize().ok()
        });
        let (folders, files): (Vec<_>, Vec<_>) = named.partition(|path| path.is_dir());
        let is_in_workspace =
            chosen.iter().chain(&files).any(|path| around.workspace.contains(path));
        let names_another_folder = folders.iter().any(|folder| folder != around.workspace.root());
        Ok(Self { program, private_folder, is_in_workspace, names_another_folder, bounds })
    }

    pub fn is_tracked(&self) -> bool {
        !matches!(self.bounds, Bounds::None)
    }

    /// Whether what the model has written could run outside the sandbox.
    pub fn runs_workspace_files(&self) -> bool {
        self.is_in_workspace && !matches!(self.bounds, Bounds::Confined { .. })
    }

    pub fn spawn(&self) -> Result<(Process, Transport)> {
        let spawned = || {
            self.private_folder.as_deref().map_or(Ok(()), store::create_private_dir)?;
            let (streams, stdin, stdout, stderr) = Streams::piped()?;
            let (child, sandbox) = match &self.bounds {
                Bounds::None => (self.program.spawn(streams)?, None),
                Bounds::CutOff => (self.program.clone().spawn_cut_off(streams)?, None),
                Bounds::Confined { sandbox, confined, hosts } => (
                    sandbox.spawn(self.program.clone(), confined, hosts.caller(), streams)?,
                    Some(sandbox.clone()),
                ),
            };
            let process = Process::new(
                child,
                stderr,
                self.private_folder.clone(),
                sandbox,
                self.is_tracked(),
            );
            io::Result::Ok((
                process,
                AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(LARGEST_MESSAGE),
            ))
        };
        spawned().map_err(|error| Error::failed("it cannot be started").because(error))
    }
}
