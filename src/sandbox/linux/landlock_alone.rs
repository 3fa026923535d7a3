//! The back end for systems with neither namespaces nor the broker. It can prove only that a command reads.

use std::{io, path::PathBuf, sync::Arc};

use super::{landlock::can_landlock, skeleton};
use crate::{
    egress::Caller,
    sandbox::{
        Child, Confined, Program, Streams, Surface,
        back_end::{BackEnd, Site},
        environment::set,
        layer::{Layer, key},
        settings::SettingsFiles,
    },
    sync::blocking,
};

pub struct LandlockAlone {
    layer: Layer,
    surface: Arc<Surface>,
    project: PathBuf,
}

impl LandlockAlone {
    pub async fn start(site: &Site) -> io::Result<Self> {
        if !can_landlock() {
            return Err(io::Error::other("it needs Linux 6.2 with Landlock"));
        }
        let for_setup = site.clone();
        let layer = blocking(move || for_setup.claim_layer(false)).await?;
        Ok(Self { layer, surface: site.surface.clone(), project: site.repository.clone() })
    }

    /// The real home cannot be covered, so tools are sent to a private one.
    fn relocate(&self, program: &mut Program) {
        let (real_home, home, env) =
            (self.surface.home().path(), self.layer.home(), &mut program.env);
        if env.iter().all(|(name, _)| name != "RUSTUP_HOME") {
            set(env, "RUSTUP_HOME", real_home.join(".rustup"));
        }
        set(env, "CARGO_HOME", home.join(".cargo"));
        set(
            env,
            "GIT_CONFIG_GLOBAL",
            self.layer.copies_of_settings().join(key(&real_home.join(".gitconfig"))),
        );
        set(env, "HOME", home);
    }
}

impl BackEnd for LandlockAlone {
    fn spawn(
        &self,
        mut program: Program,
        confined: &Confined,
        _: Caller,
        streams: Streams,
    ) -> io::Result<Child> {
        let scratch = tempfile::Builder::new().prefix("tmp-").tempdir_in(self.layer.folder())?;
        self.relocate(&mut program);
        program.set_variable("TMPDIR", scratch.path());
        let restriction = skeleton::landlock(
            &confined.view,
            confined.is_reader,
            &self.surface,
            SettingsFiles::around(&self.project, &self.surface),
            &self.layer,
            scratch.path(),
        );
        Ok(program.spawn_restricted(streams, Some(&restriction))?.owning(scratch))
    }
}
