//! The sandbox on macOS, which uses Seatbelt. On any other system except Linux it fails to start.
//!
//! There is no file broker, so everything that a command may do is fixed when it starts. The public
//! items here have the same names as those of the `linux` module, which this one replaces.

mod profile;
mod rules;

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, Ipv6Addr},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use tempfile::TempDir;
use tokio::net::TcpListener;

use super::{
    Child, ChildStreams, MachineLayout, Program, SandboxOptions,
    back_end::{BackEnd, BackEndSetup},
    caches::{self, private_path},
    environment,
    layer::{PrivateLayer, name_for},
};
use crate::{
    egress::{Proxy, ProxyCaller},
    policy::SandboxStrength,
    store,
    sync::blocking,
};
use profile::SeatbeltProfile;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
const PORTS_TO_TRY: usize = 20;

/// A restriction for a keeper to apply. There are none on macOS, where `sandbox-exec` does that.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum ProcessRestriction {}

/// The sandbox back ends that macOS can have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackEndKind {
    Seatbelt,
    /// Seatbelt on a system where the self-test passes only for read-only commands.
    SeatbeltForReading,
}

/// The back end that runs each process under `sandbox-exec`, with a profile of its own.
struct Seatbelt {
    layer: PrivateLayer,
    layout: Arc<MachineLayout>,
    project: PathBuf,
    proxy: Proxy,
    /// Occupies the proxy's port on IPv6 loopback. A profile cannot tell the two loopback addresses
    /// apart, so no other program may listen there.
    _other_loopback: Option<TcpListener>,
    /// The sandbox's `TMPDIR`. Its path is short, since the path of a Unix socket must be.
    temporary_folder: TempDir,
}

impl BackEndKind {
    /// The back ends to try for commands, best first.
    pub const FOR_COMMANDS: &[Self] = &[Self::Seatbelt, Self::SeatbeltForReading];
    /// The back ends to try for MCP servers.
    pub const FOR_SERVERS: &[Self] = &[Self::Seatbelt];

    /// Returns how much this back end claims to enforce.
    pub fn strength(self) -> SandboxStrength {
        match self {
            Self::Seatbelt => SandboxStrength::FixedRules,
            Self::SeatbeltForReading => SandboxStrength::Partial,
        }
    }

    /// Returns a sentence for the user about how this back end differs from the full Linux sandbox.
    pub fn peculiarity(self) -> Option<&'static str> {
        Some(
            "The sandbox is macOS Seatbelt, so a command cannot ask for approval while it runs or listen on a port, and undo asks before it reverts a command's changes.",
        )
    }

    /// Prepares a private layer, a temporary folder and the proxy.
    pub(super) async fn start(self, setup: &BackEndSetup) -> io::Result<Box<dyn BackEnd>> {
        if !can_cut_off() {
            return Err(io::Error::other("weir can sandbox commands only on Linux and macOS"));
        }
        let own_setup = setup.clone();
        let prepare = move || {
            let layer = own_setup.claim_layer(false)?;
            layer.link_trusted_git()?;
            link_settings(&layer)?;
            let tmp = Path::new("/tmp").canonicalize()?;
            Ok((layer, tempfile::Builder::new().prefix("weir-").tempdir_in(tmp)?))
        };
        let (layer, temporary_folder) = blocking(prepare).await?;
        let (listener, _other_loopback) = listen_on_both_loopbacks().await?;
        let proxy = Proxy::serve(listener, setup.egress.clone())?;
        let layout = setup.layout.clone();
        let project = setup.repository.clone();
        Ok(Box::new(Seatbelt { layer, layout, project, proxy, _other_loopback, temporary_folder }))
    }
}

impl BackEnd for Seatbelt {
    fn spawn(
        &self,
        mut program: Program,
        options: &SandboxOptions,
        caller: ProxyCaller,
        streams: ChildStreams,
    ) -> io::Result<Child> {
        let access = self.proxy.register(caller);
        let home = self.layout.home();
        // Nothing can undo a read-only command's writes, so its build cache lasts only until it
        // exits.
        let throwaway = tempfile::tempdir_in(self.temporary_folder.path())?;
        let mirror = self.layer.mirror(options.is_elevated);
        let mut private = vec![self.temporary_folder.path().to_owned()];
        if !options.is_read_only {
            private.push(mirror.clone());
        }

        environment::set_for_sandbox(&mut program.env, home.path(), &private[0], &access.url());
        environment::send_node_to_proxy(&mut program.env);
        for cache in caches::find(home) {
            let is_persistent =
                !options.is_read_only || !cache.folder.starts_with(home.locate(".cache"));
            cache.redirect(if is_persistent { &mirror } else { throwaway.path() }, &mut program);
        }
        self.use_settings_copies(&mut program);
        let for_xcrun = if options.is_read_only { throwaway.path() } else { &mirror };
        program.set_variable("xcrun_db", create_xcrun_cache(for_xcrun));
        if options.has_own_home {
            program.set_variable("RUSTUP_HOME", home.locate(".rustup"));
            program.set_variable("HOME", private_path(&mirror, home.path()));
        }
        if options.is_elevated {
            environment::put_first_on_path(&mut program.env, &self.layer.trusted_programs());
        }
        let readable = vec![mirror, self.layer.settings_folder(), self.layer.trusted_programs()];
        let mut rules = rules::build(&options.view, &self.layout, &self.project, private, readable);
        rules.proxy_port = Some(self.proxy.port());
        rules.socket_folder = Some(self.temporary_folder.path().into());
        let child = with_profile(&SeatbeltProfile::new(&rules), &program).spawn(streams)?;
        Ok(child.with_resource((access, throwaway)))
    }

    fn clean_up(&self) {
        drop(store::remove_tree(self.temporary_folder.path()));
    }
}

impl Seatbelt {
    fn use_settings_copies(&self, program: &mut Program) {
        let home = self.layout.home();
        let settings = [
            ("GIT_CONFIG_GLOBAL", ".gitconfig"),
            ("NPM_CONFIG_USERCONFIG", ".npmrc"),
            ("PIP_CONFIG_FILE", ".config/pip/pip.conf"),
            ("UV_CONFIG_FILE", ".config/uv/uv.toml"),
        ];
        for (variable, usual) in settings {
            let copy = self.layer.settings_folder().join(name_for(&home.locate(usual)));
            if copy.exists() {
                program.set_variable(variable, copy);
            }
        }
        // Only the proxy can be reached, so connections to localhost must go through it too.
        program.env.retain(|(name, _)| !name.eq_ignore_ascii_case("no_proxy"));
        program.set_variable("TMPPREFIX", self.temporary_folder.path().join("zsh"));
    }
}

/// Creates an `xcrun` cache in `folder` if there is none, and returns its path. Apple's `git` and
/// `cc` run whatever the cache names, so no command may share it with one that has more access.
///
/// It starts as a copy of the user's cache, since a lookup without one takes seconds.
fn create_xcrun_cache(folder: &Path) -> PathBuf {
    let cache = folder.join("xcrun_db");
    if let Ok(mut original) = File::open(std::env::temp_dir().join("xcrun_db"))
        && let Ok(mut copy) = File::create_new(&cache)
    {
        drop(io::copy(&mut original, &mut copy));
    }
    cache
}

/// Links the settings copies into the private caches, since a tool that is redirected to one looks
/// for its settings there too.
fn link_settings(layer: &PrivateLayer) -> io::Result<()> {
    for mirror in [layer.mirror(false), layer.mirror(true)] {
        store::create_private_dir(&mirror)?;
        for (original, copy) in &layer.settings {
            let link: PathBuf = private_path(&mirror, original);
            // An earlier command could have replaced one of the parent folders with a link.
            if !link.ancestors().any(Path::is_symlink)
                && let Some(folder) = link.parent()
            {
                drop(fs::create_dir_all(folder).and_then(|()| symlink(copy, &link)));
            }
        }
    }
    Ok(())
}

async fn listen_on_both_loopbacks() -> io::Result<(TcpListener, Option<TcpListener>)> {
    for _ in 0..PORTS_TO_TRY {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        match TcpListener::bind((Ipv6Addr::LOCALHOST, listener.local_addr()?.port())).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            other => return Ok((listener, other.ok())),
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

/// Returns a program that runs `program` under `sandbox-exec` with `profile`.
fn with_profile(profile: &SeatbeltProfile, program: &Program) -> Program {
    let mut args = profile.arguments();
    args.extend([program.command.clone()].into_iter().chain(program.args.clone()));
    Program { command: SANDBOX_EXEC.into(), args, ..program.clone() }
}

/// Starts `program` with no network, but otherwise unsandboxed.
pub fn spawn_cut_off(program: &Program, streams: ChildStreams) -> io::Result<Child> {
    with_profile(&profile::without_network(), program).spawn(streams)
}

/// Whether this system can start a program without network access.
pub fn can_cut_off() -> bool {
    Path::new(SANDBOX_EXEC).exists()
}

/// Never runs, since macOS has no restriction for a keeper to apply.
pub fn restrict(restriction: &ProcessRestriction) -> io::Result<()> {
    match *restriction {}
}

/// Returns `None`, since macOS needs no helper process besides the keeper.
pub fn run_helper_if_asked() -> Option<ExitCode> {
    None
}

/// Runs `work` at once, since there is no file broker to pause.
pub fn while_no_command_changes_files<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Returns weir's umask, as shown by a new file's permissions. Calling `umask` would briefly change
/// it for every thread.
pub fn own_umask() -> u32 {
    let file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o777)).tempfile();
    let metadata = file.and_then(|file| file.as_file().metadata());
    metadata.map_or(0, |found| !found.permissions().mode() & 0o777)
}
