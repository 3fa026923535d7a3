//! Every child process, confined or not. Only the user's browser is meant to outlive weir.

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
mod surface;
#[cfg(not(target_os = "linux"))]
mod unsupported;
mod view;

use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

pub use browser::browse;
pub use child::{Child, Program, Streams};
pub use editor::edit;
pub use environment::without_secrets;
pub use git::git;
pub use jobs::{Job, Jobs};
#[cfg(target_os = "linux")]
use linux as system;
pub use overwrite::overwrite_to_the_end;
pub use programs::{
    SearchPath, distrust, distrust_earlier_workspaces, find_program, remember_distrusted,
};
pub use shell::{End, Running, drain, shell};
pub use surface::{Surface, Visibility};
pub use system::can_cut_off;
#[cfg(not(target_os = "linux"))]
use unsupported as system;
pub use view::{Guard, View};

use crate::{
    egress::{Caller, Egress, Proxy},
    policy::Strength,
    sync::blocking,
};
use layer::Layer;
use plan::Restriction;
use system::Holder;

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
}

/// The terms for one process.
pub struct Confined {
    pub view: View,
    /// Nothing that it writes lasts, not even in `/tmp`.
    pub is_reader: bool,
    /// It has more access than the commands before it had unasked, so it must run nothing that they left behind.
    pub is_elevated: bool,
    pub caller: Caller,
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
        let tried = async {
            let holder = Arc::new(holder?);
            let proxy = Proxy::serve(ports::listen(&holder, 0)?, egress.clone())?;
            let mut probe = shell(":", Path::new("/"), &[])?;
            probe.env.retain(|(name, _)| name == "PATH");
            let plan = plan::command(probe, View::default(), false, false, &surface, &layer)?;
            Child::confined(holder.spawn(&plan, Streams::collecting()?.0)?, None)?.wait().await?;
            io::Result::Ok((holder, proxy))
        };
        match tried.await {
            Ok((holder, proxy)) => Self {
                means: Means::Namespaces(Enclosure {
                    holder,
                    layer,
                    surface,
                    proxy,
                    brought_in: Mutex::default(),
                }),
                shortfall: None,
            },
            Err(error) if system::can_landlock() => Self {
                means: Means::Landlock { layer, surface },
                shortfall: Some(error.to_string()),
            },
            Err(error) => Self::absent(error.to_string()),
        }
    }

    pub fn strength(&self) -> Strength {
        match self.means {
            Means::Namespaces(_) => Strength::Full,
            Means::Landlock { .. } => Strength::Partial,
            Means::Nothing => Strength::Absent,
        }
    }

    pub fn shortfall(&self) -> Option<&str> {
        self.shortfall.as_deref()
    }

    pub fn spawn(
        &self,
        mut program: Program,
        confined: Confined,
        streams: Streams,
    ) -> io::Result<Child> {
        let Confined { view, is_reader, is_elevated, caller } = confined;
        match &self.means {
            Means::Namespaces(enclosure) => {
                let pass = enclosure.proxy.admit(caller);
                environment::enclose(&mut program.env, enclosure.surface.home(), &pass.url());
                if is_elevated {
                    environment::put_first_on_path(&mut program.env, plan::PINNED_PROGRAMS);
                }
                let plan = plan::command(
                    program,
                    view,
                    is_reader,
                    is_elevated,
                    &enclosure.surface,
                    &enclosure.layer,
                )?;
                Child::confined(enclosure.holder.spawn(&plan, streams)?, Some(pass))
            }
            Means::Landlock { layer, surface } => {
                let scratch = layer.scratch()?;
                environment::relocate(
                    &mut program.env,
                    surface.home(),
                    &layer.home(),
                    scratch.path(),
                );
                let restriction = plan::landlock(&view, is_reader, surface, layer, scratch.path());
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
