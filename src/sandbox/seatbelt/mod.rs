//! Confinement on macOS, by Seatbelt. On any other system that is not Linux it fails to start.
//!
//! There is no broker, so all that a command may do is settled when it starts.

mod profile;
mod rules;

use std::{
    fs::File,
    io,
    net::{Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use tempfile::TempDir;
use tokio::net::TcpListener;

use super::{
    Child, Confined, Program, Streams, Surface,
    back_end::{BackEnd, Site},
    caches::{self, counterpart},
    environment,
    layer::{Layer, key},
};
use crate::{
    egress::{Caller, Proxy},
    policy::Strength,
    store,
    sync::blocking,
};
use profile::Profile;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
const PORTS_TO_TRY: usize = 20;

/// A keeper applies none here, since `sandbox-exec` does that.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Restriction {}

/// The back ends of this system.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Seatbelt,
    /// The same, for a system on which only a command that reads is shown to be held.
    SeatbeltForReading,
}

struct Seatbelt {
    layer: Layer,
    surface: Arc<Surface>,
    project: PathBuf,
    proxy: Proxy,
    /// The profile cannot tell the two loopback addresses apart, so nobody else may have the proxy's port on the other.
    _other_loopback: Option<TcpListener>,
    /// It is short, since the path of a socket must be.
    temporary_folder: TempDir,
}

impl Kind {
    /// The best first.
    pub const FOR_COMMANDS: &[Self] = &[Self::Seatbelt, Self::SeatbeltForReading];
    pub const FOR_SERVERS: &[Self] = &[Self::Seatbelt];

    /// What it claims that it can enforce.
    pub fn strength(self) -> Strength {
        match self {
            Self::Seatbelt => Strength::Fixed,
            Self::SeatbeltForReading => Strength::Partial,
        }
    }

    /// What sets it apart for a user.
    pub fn peculiarity(self) -> Option<&'static str> {
        Some(
            "It is Seatbelt, so a command cannot ask while it runs, or listen on a port, and undo asks before it takes a command's change back.",
        )
    }

    pub(super) async fn start(self, site: &Site) -> io::Result<Box<dyn BackEnd>> {
        if !can_cut_off() {
            return Err(io::Error::other("weir can confine commands only on Linux and macOS"));
        }
        let for_setup = site.clone();
        let prepare = move || {
            let layer = for_setup.claim_layer(false)?;
            layer.pin_git()?;
            place_settings(&layer)?;
            let tmp = Path::new("/tmp").canonicalize()?;
            Ok((layer, tempfile::Builder::new().prefix("weir-").tempdir_in(tmp)?))
        };
        let (layer, temporary_folder) = blocking(prepare).await?;
        let (listener, _other_loopback) = listen_on_both_loopbacks().await?;
        let (proxy, surface) = (Proxy::serve(listener, site.egress.clone())?, site.surface.clone());
        let project = site.repository.clone();
        Ok(Box::new(Seatbelt { layer, surface, project, proxy, _other_loopback, temporary_folder }))
    }
}

impl BackEnd for Seatbelt {
    fn spawn(
        &self,
        mut program: Program,
        confined: &Confined,
        caller: Caller,
        streams: Streams,
    ) -> io::Result<Child> {
        let (pass, home) = (self.proxy.admit(caller), self.surface.home());
        // Nothing can take back what a reader writes, so what it builds is cached only until it ends.
        let throwaway = tempfile::tempdir_in(self.temporary_folder.path())?;
        let mirror = self.layer.mirror(confined.is_elevated);
        let mut private = vec![self.temporary_folder.path().to_owned()];
        private.extend((!confined.is_reader).then(|| mirror.clone()));

        environment::enclose(&mut program.env, home.path(), &private[0], &pass.url());
        environment::send_node_to_proxy(&mut program.env);
        for cache in caches::find(home) {
            let is_lasting = !confined.is_reader || !cache.folder.starts_with(home.place(".cache"));
            cache.send_to(if is_lasting { &mirror } else { throwaway.path() }, &mut program);
        }
        self.point_at_copies_of_settings(&mut program);
        let for_xcrun = if confined.is_reader { throwaway.path() } else { &mirror };
        program.set_variable("xcrun_db", cache_of_xcrun_in(for_xcrun));
        if confined.has_own_home {
            program.set_variable("RUSTUP_HOME", home.place(".rustup"));
            program.set_variable("HOME", counterpart(&mirror, home.path()));
        }
        if confined.is_elevated {
            environment::put_first_on_path(&mut program.env, &self.layer.pinned_programs());
        }
        let readable = vec![mirror, self.layer.copies_of_settings(), self.layer.pinned_programs()];
        let mut rules = rules::of(&confined.view, &self.surface, &self.project, private, readable);
        rules.proxy_port = Some(self.proxy.port());
        rules.socket_folder = Some(self.temporary_folder.path().into());
        Ok(under(&Profile::new(&rules), &program).spawn(streams)?.owning((pass, throwaway)))
    }

    fn clear_away(&self) {
        drop(store::remove_tree(self.temporary_folder.path()));
    }
}

impl Seatbelt {
    fn point_at_copies_of_settings(&self, program: &mut Program) {
        let home = self.surface.home();
        let settings = [
            ("GIT_CONFIG_GLOBAL", ".gitconfig"),
            ("NPM_CONFIG_USERCONFIG", ".npmrc"),
            ("PIP_CONFIG_FILE", ".config/pip/pip.conf"),
            ("UV_CONFIG_FILE", ".config/uv/uv.toml"),
        ];
        for (variable, usual) in settings {
            let copy = self.layer.copies_of_settings().join(key(&home.place(usual)));
            if copy.exists() {
                program.set_variable(variable, copy);
            }
        }
        // Only the proxy can be reached, so it must carry what is for this machine too.
        program.env.retain(|(name, _)| !name.eq_ignore_ascii_case("no_proxy"));
        program.set_variable("TMPPREFIX", self.temporary_folder.path().join("zsh"));
    }
}

/// Apple's `git` and `cc` run whatever this cache names, so no command may share it with one that has more access.
///
/// It starts as a copy of the user's, since a lookup without it takes seconds.
fn cache_of_xcrun_in(folder: &Path) -> PathBuf {
    let cache = folder.join("xcrun_db");
    if let Ok(mut users) = File::open(std::env::temp_dir().join("xcrun_db"))
        && let Ok(mut copy) = File::create_new(&cache)
    {
        drop(io::copy(&mut users, &mut copy));
    }
    cache
}

/// Tools that are sent to a private cache look for their settings there too.
fn place_settings(layer: &Layer) -> io::Result<()> {
    for mirror in [layer.mirror(false), layer.mirror(true)] {
        store::create_private_dir(&mirror)?;
        for (place, copy) in &layer.settings {
            let link: PathBuf = counterpart(&mirror, place);
            // An earlier command could have left a link on the way.
            if !link.ancestors().any(Path::is_symlink)
                && let Some(folder) = link.parent()
            {
                drop(
                    std::fs::create_dir_all(folder)
                        .and_then(|()| std::os::unix::fs::symlink(copy, &link)),
                );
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

fn under(profile: &Profile, program: &Program) -> Program {
    let mut args = profile.arguments();
    args.extend([program.command.clone()].into_iter().chain(program.args.clone()));
    Program { command: SANDBOX_EXEC.into(), args, ..program.clone() }
}

pub fn spawn_cut_off(program: &Program, streams: Streams) -> io::Result<Child> {
    under(&profile::without_network(), program).spawn(streams)
}

pub fn can_cut_off() -> bool {
    Path::new(SANDBOX_EXEC).exists()
}

pub fn restrict(restriction: &Restriction) -> io::Result<()> {
    match *restriction {}
}

pub fn run_helper_if_asked() -> Option<ExitCode> {
    None
}

pub fn while_no_command_changes_files<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Asking would change it for every thread meanwhile, so a new file has to show it.
pub fn own_umask() -> u32 {
    use std::os::unix::fs::PermissionsExt;
    let file =
        tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o777)).tempfile();
    file.and_then(|file| file.as_file().metadata())
        .map_or(0, |found| !found.permissions().mode() & 0o777)
}
