//! How a stdio server is started: its environment, its folder and its sandbox.

use std::{
    env, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use secrecy::ExposeSecret;

use super::{
    McpContext,
    pipes::StdioTransport,
    process::ServerProcess,
    server_sandbox::{ServerHostFilter, prepare_sandbox},
};
use crate::{
    config::{self, StdioEndpoint, Template},
    error::{Error, Result},
    sandbox::{self, ChildStreams, Program, Sandbox, SandboxOptions, SearchPath},
    store, text,
    types::DefinedBy,
};

/// The environment variables that a server inherits: enough to find programs and to connect to a
/// package registry through the user's proxy, and no credentials.
const INHERITED_ENV: [&str; 15] = [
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

/// Everything needed to start a stdio server, with the config's variables expanded.
pub struct StdioLaunch {
    program: Program,
    /// The empty folder that weir creates for the server to start in.
    private_folder: Option<PathBuf>,
    /// Whether it starts in the workspace, or its command line mentions a workspace file.
    is_in_workspace: bool,
    /// Whether an argument is a folder other than the workspace.
    pub names_another_folder: bool,
    isolation: ServerIsolation,
}

/// How a stdio server's process is restricted.
pub(super) enum ServerIsolation {
    None,
    /// Unsandboxed, but with no network. Airgap uses this.
    NoNetwork,
    Sandboxed {
        sandbox: Arc<Sandbox>,
        options: SandboxOptions,
        hosts: Arc<ServerHostFilter>,
    },
}

impl StdioLaunch {
    /// Prepares a launch, including its sandbox, without starting the server.
    ///
    /// A launcher such as `npx` runs what it finds in its current folder, so the server starts in
    /// the workspace only if `cwd` says so or the config file is there.
    pub async fn new(
        config: &config::ServerConfig,
        launch: &StdioEndpoint,
        context: &McpContext,
    ) -> Result<Self> {
        let vars = &config.vars;
        let workspace = &context.workspace;
        let could_reach_original = |sandbox: &config::ServerSandbox| {
            let mut writable =
                sandbox.paths.write.iter().filter_map(|path| path.canonicalize().ok());
            writable.any(|path| workspace.could_reach_original(&path))
        };
        if workspace.is_task() && launch.sandbox.as_ref().is_none_or(could_reach_original) {
            return Err(Error::usage(
                "it could change your own files, so it does not run in a task",
            )
            .hint("Give it a sandbox that cannot write to the workspace, such as `sandbox: {read: [ITS_FOLDER], hosts: [ITS_HOST]}`."));
        }
        let expand = |key: &str, template: &Template| {
            vars.expand(key, template).map(|value| value.expose_secret().to_owned())
        };
        let chosen_cwd = match &launch.cwd {
            Some(cwd) => {
                let path = vars.path(&expand("cwd", cwd)?);
                let problem = format!("its cwd {} cannot be used", path.display());
                Some(path.canonicalize().map_err(|error| Error::usage(problem).because(error))?)
            }
            None => {
                let config_folder = vars.folder().canonicalize();
                let is_inside = config_folder.is_ok_and(|folder| workspace.contains(&folder));
                let is_of_project = config.source == DefinedBy::Project;
                is_inside
                    .then(|| if is_of_project { vars.folder() } else { workspace.root() }.into())
            }
        };
        let mut env: Vec<_> = env::vars_os().collect();
        env.retain(|(name, _)| INHERITED_ENV.iter().any(|known| name.eq_ignore_ascii_case(known)));
        if launch.sandbox.is_none() {
            env.retain(|(name, _)| name != "PATH");
            env.push(("PATH".into(), SearchPath::of_user().trusted));
        }
        for (name, value) in &launch.env {
            env.push((name.into(), expand(name, value)?.into()));
        }
        let command = expand("command", &launch.command)?;
        let command = if command.starts_with("~/") { vars.path(&command) } else { command.into() };
        let args = launch.args.iter().map(|arg| expand("args", arg).map(Into::into));
        let args = args.collect::<Result<_, _>>()?;
        let new_folder = || context.state_folder.join("run").join(text::nonce());
        let cwd = chosen_cwd.clone().unwrap_or_else(new_folder);
        let mut program = Program { command: command.into(), args, env, cwd: cwd.into() };
        let is_airgapped = context.policy.borrow().airgap;
        let bounds = match &launch.sandbox {
            Some(settings) => prepare_sandbox(config, settings, &mut program, context).await?,
            None if is_airgapped && sandbox::can_cut_off() => ServerIsolation::NoNetwork,
            None => ServerIsolation::None,
        };
        let private_folder =
            (chosen_cwd.is_none() && launch.sandbox.is_none()).then(|| program.cwd.clone().into());
        // The existing paths that the command line mentions, including those in `--flag=PATH`.
        let cwd = Path::new(&program.cwd);
        let named = [&program.command].into_iter().chain(&program.args).filter_map(|word| {
            let word = word.to_str()?.rsplit('=').next().filter(|word| !word.is_empty())?;
            let path = if word.starts_with('~') { vars.path(word) } else { cwd.join(word) };
            path.canonicalize().ok()
        });
        let (folders, files): (Vec<_>, Vec<_>) = named.partition(|path| path.is_dir());
        let is_in_workspace = chosen_cwd.iter().chain(&files).any(|path| workspace.contains(path));
        let names_another_folder = folders.iter().any(|folder| folder != workspace.root());
        Ok(Self {
            program,
            private_folder,
            is_in_workspace,
            names_another_folder,
            isolation: bounds,
        })
    }

    /// Whether weir would see, or prevent, all of the server's connections.
    pub fn is_tracked(&self) -> bool {
        !matches!(self.isolation, ServerIsolation::None)
    }

    /// Whether code that the model has written could run outside the sandbox.
    pub fn runs_workspace_files(&self) -> bool {
        self.is_in_workspace && !matches!(self.isolation, ServerIsolation::Sandboxed { .. })
    }

    /// Starts the server's process.
    pub fn spawn(&self) -> Result<(ServerProcess, StdioTransport)> {
        self.try_spawn().map_err(|error| Error::failed("it cannot be started").because(error))
    }

    fn try_spawn(&self) -> io::Result<(ServerProcess, StdioTransport)> {
        if let Some(folder) = &self.private_folder {
            store::create_private_dir(folder)?;
        }
        let (streams, stdin, stdout, stderr) = ChildStreams::piped()?;
        let (child, sandbox) = match &self.isolation {
            ServerIsolation::None => (self.program.spawn(streams)?, None),
            ServerIsolation::NoNetwork => {
                (self.program.clone().spawn_without_network(streams)?, None)
            }
            ServerIsolation::Sandboxed { sandbox, options, hosts } => (
                sandbox.spawn(self.program.clone(), options, hosts.caller(), streams)?,
                Some(sandbox.clone()),
            ),
        };
        let folder = self.private_folder.clone();
        let process = ServerProcess::new(child, stderr, folder, sandbox, self.is_tracked());
        Ok((process, StdioTransport::new(stdout, stdin)))
    }
}
