//! Every child process, confined or not. Only the user's browser is meant to outlive weir.

mod areas;
mod browser;
mod child;
mod editor;
mod environment;
mod git;
mod jobs;
mod keeper;
mod layer;
#[cfg(target_os = "linux")]
mod linux;
mod overwrite;
mod plan;
mod ports;
mod programs;
mod shell;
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
};
pub use shell::{End, Running, drain, shell};
pub use supervisor::{Halt, Operation, Supervisor};
pub use surface::{Surface, Visibility};
pub use system::can_cut_off;
#[cfg(not(target_os = "linux"))]
use unsupported as system;
pub use variables::without_secrets;
pub use view::{Guard, View};
pub use watch::{ForeignWrites, Watch, Writers, is_open_for_writing};

use crate::{
    egress::{Caller, Egress, Proxy},
    policy::Strength,
    sync::blocking,
};
use layer::Layer;
use plan::Restriction;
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
    /// Absent where this system cannot run the file broker.
    brokers: Option<Arc<broker::Commons>>,
}

/// The terms for one process.
#[derive(Default)]
pub struct Confined {
    pub view: View,
    /// With one, a broker makes all its changes. Without, only mounts or Landlock hold it.
    pub supervisor: Option<Arc<dyn Supervisor>>,
    pub is_reader: bool,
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
        let for_setup = surface.clone();
        let prepared = blocking(move || {
            let layer = Layer::claim(&layers, &for_setup, &repository)?;
            io::Result::Ok((Holder::start(&layer.stage(&for_setup)), layer))
        });
        let (holder, layer) = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) => {
                return Self::absent(format!("its private folder cannot be made: {error}"));
            }
        };
        let listening = holder.map(Arc::new).and_then(|holder| {
            Ok((Proxy::serve(ports::listen(&holder, 0)?, egress.clone())?, holder))
        });
        let (why, layer, surface) = match listening {
            Err(error) => (error, layer, surface),
            Ok((proxy, holder)) => {
                let (brought_in, brokers) = (Mutex::default(), Some(Arc::default()));
                let mut enclosure =
                    Enclosure { holder, layer, surface, proxy, brought_in, brokers };
                let Err(no_broker) = enclosure.try_out().await else {
                    return Self { means: Means::Namespaces(enclosure), shortfall: None };
                };
                enclosure.brokers = None;
                let Err(error) = enclosure.try_out().await else {
                    let shortfall = Some(no_broker.to_string());
                    return Self { means: Means::Namespaces(enclosure), shortfall };
                };
                (error, enclosure.layer, enclosure.surface)
            }
        };
        if !system::can_landlock() {
            return Self::absent(why.to_string());
        }
        Self { means: Means::Landlock { layer, surface }, shortfall: Some(why.to_string()) }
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
                let pass = enclosure.proxy.admit(caller);
                environment::enclose(&mut program.env, enclosure.surface.home(), &pass.url());
                if confined.is_elevated {
                    environment::put_first_on_path(&mut program.env, plan::PINNED_PROGRAMS);
                }
                Ok(enclosure.spawn(program, confined, streams)?.owning(pass))
            }
            // A sandbox that was started again may have come up weaker than the one that the gate counted on.
            Means::Landlock { .. } if confined.supervisor.is_some() => {
                Err(io::Error::other("there is no broker"))
            }
            Means::Landlock { layer, surface } => {
                let scratch = layer.scratch()?;
                environment::relocate(
                    &mut program.env,
                    surface.home(),
                    &layer.home(),
                    scratch.path(),
                );
                let restriction = plan::landlock(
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

    /// Lets the private layers see what has been installed on the host since they were mounted.
    pub fn refresh(&self) {
        if let Means::Namespaces(enclosure) = &self.means {
            enclosure.holder.refresh();
        }
    }
}

impl Enclosure {
    fn spawn(&self, program: Program, confined: &Confined, streams: Streams) -> io::Result<Child> {
        let (plan, areas) = plan::command(program, confined, &self.surface, &self.layer);
        let Some(supervisor) = confined.supervisor.clone() else {
            return Child::confined(self.holder.spawn(&plan, streams, None)?);
        };
        let commons = self.brokers.clone().ok_or_else(|| io::Error::other("there is no broker"))?;
        let (handover, for_init) = std::os::unix::net::UnixStream::pair()?;
        let child = Child::confined(self.holder.spawn(&plan, streams, Some(for_init))?)?;
        Ok(child.owning(broker::start(handover, areas, commons, supervisor)?))
    }

    /// Runs a command that does nothing.
    async fn try_out(&self) -> io::Result<()> {
        let mut probe = shell(":", Path::new("/"), &[])?;
        probe.env.retain(|(name, _)| name == "PATH");
        let supervisor = self.brokers.as_ref().map(|_| Arc::new(supervisor::NoChanges) as _);
        let confined = Confined { supervisor, ..Confined::default() };
        match self.spawn(probe, &confined, Streams::collecting()?.0)?.wait().await? {
            0 => Ok(()),
            code => Err(io::Error::other(format!("bash exits with {code} in it"))),
        }
    }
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
