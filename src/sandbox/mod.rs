//! Every child process, confined or not. Only the user's browser is meant to outlive weir.

mod areas;
mod browser;
mod child;
mod editor;
mod environment;
mod git;
mod jobs;
mod keeper;
mod known_places;
mod layer;
#[cfg(target_os = "linux")]
mod linux;
mod machine;
mod overwrite;
mod plan;
mod ports;
mod programs;
mod routing;
mod settings;
mod shell;
mod skeleton;
mod software;
mod supervisor;
mod surface;
#[cfg(not(target_os = "linux"))]
mod unsupported;
mod variables;
mod view;
mod watch;

use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

pub use areas::path_within;
pub use browser::browse;
pub use child::{Child, Program, Streams};
pub use editor::edit;
pub use git::{git, git_with};
pub use jobs::{Job, Jobs};
#[cfg(target_os = "linux")]
use linux as system;
pub use overwrite::{make_node, overwrite_to_the_end};
pub use programs::{
    SearchPath, distrust, distrust_earlier_workspaces, find_program, remember_distrusted,
    resolve_unless_diverted,
};
pub use routing::is_usual_loopback;
pub use settings::{SettingsCopies, SettingsCopy, git_settings};
pub use shell::{End, Running, drain, shell};
pub use supervisor::{Halt, Incident, Limit, Operation, Replacement, Sought, Supervisor};
pub use surface::{Sort, Surface};
pub use system::{broker::while_no_command_changes_files, can_cut_off, own_umask};
#[cfg(not(target_os = "linux"))]
use unsupported as system;
pub use variables::{is_harmless_variable, without_secrets};
pub use view::{Guard, View};
pub use watch::{ForeignWrites, Watch, Writers, is_open_for_writing, stays_open_for_writing};

use crate::{
    config::Limits,
    egress::{Caller, Egress, Pass, Proxy},
    policy::Strength,
    sync::blocking,
};
use layer::Layer;
use plan::{Backing, Overlay, Restriction};
use routing::{Directory, Router};
use system::{Holder, broker};

pub struct Sandbox {
    means: Means,
    /// Why it is less than full.
    shortfall: Option<String>,
}

enum Means {
    Namespaces(Enclosure),
    Landlock { layer: Layer, surface: Arc<Surface> },
    Nothing,
}

/// A private network, `/tmp` and home, which the commands of one session share.
struct Enclosure {
    holder: Arc<Holder>,
    layer: Layer,
    surface: Arc<Surface>,
    proxy: Proxy,
    /// The ports of the host that have been brought in.
    brought_in: Mutex<HashSet<u16>>,
    /// Absent where this system cannot run the file broker, and for an MCP server.
    brokers: Option<Brokers>,
}

/// What the commands that have a broker share.
struct Brokers {
    commons: Arc<broker::Commons>,
    directory: Arc<Directory>,
    overlays: Vec<(Overlay, Backing)>,
    /// Each stays brought in, since its mount leaves an empty place behind that would pass for the file itself.
    entries_of_host_tmp: Mutex<HashSet<PathBuf>>,
}

/// The terms for one process.
#[derive(Default)]
pub struct Confined {
    pub view: View,
    /// With one, a broker makes all its changes. Without, only mounts or Landlock hold it.
    pub supervisor: Option<Arc<dyn Supervisor>>,
    pub is_reader: bool,
    pub limits: Limits,
    /// It has more access than the commands before it had unasked, so it must run nothing that they left behind.
    pub is_elevated: bool,
}

impl Sandbox {
    pub fn absent(why: impl Into<String>) -> Self {
        Self { means: Means::Nothing, shortfall: Some(why.into()) }
    }

    /// Sets up the most that this system offers. What processes write to their home goes under
    /// `layers`, and `repository` is where the user's git identity is looked up.
    pub async fn start(
        surface: Arc<Surface>,
        layers: PathBuf,
        repository: PathBuf,
        egress: &Egress,
    ) -> Self {
        let no_broker = match Enclosure::start(&surface, &layers, None, egress).await {
            Ok(enclosure) => return Self { means: Means::Namespaces(enclosure), shortfall: None },
            Err(error) => error,
        };
        let mut sandbox = Self::start_without_broker(surface, layers, repository, egress).await;
        sandbox.shortfall.get_or_insert(no_broker.to_string());
        sandbox
    }

    /// The same for processes that have no supervisor.
    pub async fn start_without_broker(
        surface: Arc<Surface>,
        layers: PathBuf,
        repository: PathBuf,
        egress: &Egress,
    ) -> Self {
        let why = match Enclosure::start(&surface, &layers, Some(repository.clone()), egress).await
        {
            Ok(enclosure) => return Self { means: Means::Namespaces(enclosure), shortfall: None },
            Err(error) => error.to_string(),
        };
        if !system::can_landlock() {
            return Self::absent(why);
        }
        let prepare = move || {
            let layer = claim_layer(&layers, &surface, Some(&repository))?;
            Ok(Means::Landlock { layer, surface })
        };
        match blocking(prepare).await {
            Ok(means) => Self { means, shortfall: Some(why) },
            Err(error) => Self::absent(error.to_string()),
        }
    }

    /// Where the host stores the `/tmp` of confined commands, if they share one that it can reach.
    pub fn temporary_folder(&self) -> Option<PathBuf> {
        let Means::Namespaces(enclosure) = &self.means else { return None };
        enclosure.brokers.as_ref().map(|_| enclosure.layer.temporary_folder())
    }

    /// Only a full one has the file broker.
    pub fn strength(&self) -> Strength {
        match &self.means {
            Means::Namespaces(enclosure) if enclosure.brokers.is_some() => Strength::Full,
            Means::Namespaces(_) | Means::Landlock { .. } => Strength::Partial,
            Means::Nothing => Strength::Absent,
        }
    }

    pub fn has_namespaces(&self) -> bool {
        matches!(self.means, Means::Namespaces(_))
    }

    /// Whether its helper process has been killed, so that a new sandbox must take its place.
    pub fn has_died(&self) -> bool {
        matches!(&self.means, Means::Namespaces(enclosure) if !enclosure.holder.is_running())
    }

    pub fn shortfall(&self) -> Option<&str> {
        self.shortfall.as_deref()
    }

    pub fn spawn(
        &self,
        mut program: Program,
        confined: &Confined,
        caller: Caller,
        streams: Streams,
    ) -> io::Result<Child> {
        match &self.means {
            Means::Namespaces(enclosure) => {
                let pass = Arc::new(enclosure.proxy.admit(caller));
                environment::enclose(
                    &mut program.env,
                    enclosure.surface.home().path(),
                    &pass.url(),
                );
                // With a broker, Node needs no proxy, and it warns of this variable.
                if enclosure.brokers.is_none() {
                    program.set_variable("NODE_USE_ENV_PROXY", "1");
                }
                if confined.is_elevated {
                    environment::put_first_on_path(&mut program.env, plan::PINNED_PROGRAMS);
                }
                Ok(enclosure.spawn(program, confined, Some(&pass), streams)?.owning(pass))
            }
            // A sandbox that was started again may have come up weaker than the one that the gate counted on.
            Means::Landlock { .. } if confined.supervisor.is_some() => {
                Err(io::Error::other("there is no broker"))
            }
            Means::Landlock { layer, surface } => {
                let scratch = layer.scratch()?;
                environment::relocate(
                    &mut program.env,
                    surface.home().path(),
                    &layer.home(),
                    scratch.path(),
                );
                let restriction = skeleton::landlock(
                    &confined.view,
                    confined.is_reader,
                    surface,
                    layer,
                    scratch.path(),
                );
                Ok(program.spawn_restricted(streams, Some(&restriction))?.owning(scratch))
            }
            Means::Nothing => Err(io::Error::other("there is no sandbox")),
        }
    }
}

impl Enclosure {
    /// `repository` is given for one with no broker, whose processes get a copy of the git settings that hold there.
    async fn start(
        surface: &Arc<Surface>,
        layers: &Path,
        repository: Option<PathBuf>,
        egress: &Egress,
    ) -> io::Result<Self> {
        let has_broker = repository.is_none();
        let (for_setup, layers) = (surface.clone(), layers.to_owned());
        let prepare = move || {
            let layer = claim_layer(&layers, &for_setup, repository.as_deref())?;
            let overlays = if has_broker {
                machine::overlays(&for_setup)
            } else {
                skeleton::overlays(&for_setup)
            };
            let (holder, backings) = Holder::start(&layer.stage(&for_setup, overlays.clone()))?;
            Ok((Arc::new(holder), layer, overlays.into_iter().zip(backings).collect()))
        };
        let (holder, layer, overlays) = blocking(prepare).await?;
        let any_port = (std::net::Ipv4Addr::LOCALHOST, 0).into();
        let proxy = Proxy::serve(ports::listen(&holder, any_port)?, egress.clone())?;
        let mut brokers = None;
        if has_broker {
            let commons = Arc::new(broker::Commons::new(layer.temporary_folder()));
            brokers = Some(Brokers {
                commons,
                directory: Directory::serve(&holder)?.into(),
                overlays,
                entries_of_host_tmp: Mutex::default(),
            });
        }
        let (surface, brought_in) = (surface.clone(), Mutex::default());
        let enclosure = Self { holder, layer, surface, proxy, brought_in, brokers };
        enclosure.try_out().await.map(|()| enclosure)
    }

    fn spawn(
        &self,
        program: Program,
        confined: &Confined,
        pass: Option<&Arc<Pass>>,
        streams: Streams,
    ) -> io::Result<Child> {
        let (surface, layer) = (&self.surface, &self.layer);
        let (brokers, supervisor) = match (&self.brokers, confined.supervisor.clone()) {
            (Some(brokers), Some(supervisor)) => (brokers, supervisor),
            (None, None) => {
                let plan = skeleton::command(program, confined, surface, layer);
                return Child::confined(self.holder.spawn(&plan, streams, None)?);
            }
            // A sandbox that was started again may not have come up as the one that the gate counted on.
            _ => return Err(io::Error::other("the sandbox has changed; run the command again")),
        };
        let (plan, areas) = machine::command(program, confined, surface, layer, brokers);
        let router = Router {
            holder: self.holder.clone(),
            directory: brokers.directory.clone(),
            pass: pass.map(Arc::downgrade).unwrap_or_default(),
            runtime: tokio::runtime::Handle::current(),
        };
        let (handover, for_init) = std::os::unix::net::UnixStream::pair()?;
        let child = Child::confined(self.holder.spawn(&plan, streams, Some(for_init))?)?;
        let commons = brokers.commons.clone();
        Ok(child.owning(broker::start(
            handover,
            areas,
            commons,
            supervisor,
            router,
            confined.limits,
        )?))
    }

    /// Runs a command that does nothing.
    async fn try_out(&self) -> io::Result<()> {
        let mut probe = shell(":", Path::new("/"), &[])?;
        probe.env.retain(|(name, _)| name == "PATH");
        let supervisor = self.brokers.as_ref().map(|_| Arc::new(supervisor::NoChanges) as _);
        let confined = Confined { supervisor, ..Confined::default() };
        match self.spawn(probe, &confined, None, Streams::collecting()?.0)?.wait().await? {
            0 => Ok(()),
            code => Err(io::Error::other(format!("bash exits with {code} in it"))),
        }
    }
}

fn claim_layer(layers: &Path, surface: &Surface, repository: Option<&Path>) -> io::Result<Layer> {
    let claim = || {
        let mut layer = Layer::claim(layers)?;
        if let Some(repository) = repository {
            layer.furnish(surface, repository)?;
        }
        io::Result::Ok(layer)
    };
    claim().map_err(|error| io::Error::other(format!("its private folder cannot be made: {error}")))
}

impl Program {
    /// Unconfined, but unable to open any socket.
    pub fn spawn_cut_off(mut self, streams: Streams) -> io::Result<Child> {
        // A launcher would otherwise wait for its registry before it tried its cache.
        self.env.extend([
            ("npm_config_offline".into(), "true".into()),
            ("UV_OFFLINE".into(), "1".into()),
        ]);
        self.spawn_restricted(streams, Some(&Restriction::NoSockets))
    }
}

/// If this process was started as one of weir's helpers, does that job and returns its exit code.
pub fn run_helper_if_asked() -> Option<std::process::ExitCode> {
    keeper::run_if_asked().or_else(system::run_holder_if_asked)
}
