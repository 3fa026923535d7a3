//! The back end for systems with neither namespaces nor the broker.

use std::{io, path::PathBuf, sync::Arc};

use super::{landlock::can_landlock, without_broker};
use crate::{
    egress::ProxyCaller,
    sandbox::{
        Child, ChildStreams, MachineLayout, Program, SandboxOptions,
        back_end::{BackEnd, BackEndSetup},
        environment::set,
        layer::{PrivateLayer, name_for},
        settings::SettingsFiles,
    },
    sync::blocking,
};

/// A partial sandbox, which can guarantee only that a `read` command changes nothing.
pub struct LandlockAlone {
    layer: PrivateLayer,
    layout: Arc<MachineLayout>,
    project: PathBuf,
}

impl LandlockAlone {
    /// Checks that the kernel has Landlock, and claims a private layer.
    pub async fn start(setup: &BackEndSetup) -> io::Result<Self> {
        if !can_landlock() {
            return Err(io::Error::other("the fallback sandbox needs Linux 6.2 with Landlock"));
        }
        let for_setup = setup.clone();
        let layer = blocking(move || for_setup.claim_layer(false)).await?;
        Ok(Self { layer, layout: setup.layout.clone(), project: setup.repository.clone() })
    }

    /// Points the program's environment at a private home folder, since nothing can be mounted over
    /// the real one.
    fn use_private_home(&self, program: &mut Program) {
        let real_home = self.layout.home().path();
        let home = self.layer.home();
        let env = &mut program.env;
        if env.iter().all(|(name, _)| name != "RUSTUP_HOME") {
            set(env, "RUSTUP_HOME", real_home.join(".rustup"));
        }
        set(env, "CARGO_HOME", home.join(".cargo"));
        let git_config = self.layer.settings_folder().join(name_for(&real_home.join(".gitconfig")));
        set(env, "GIT_CONFIG_GLOBAL", git_config);
        set(env, "HOME", home);
    }
}

impl BackEnd for LandlockAlone {
    fn spawn(
        &self,
        mut program: Program,
        options: &SandboxOptions,
        _: ProxyCaller,
        streams: ChildStreams,
    ) -> io::Result<Child> {
        let scratch = tempfile::Builder::new().prefix("tmp-").tempdir_in(self.layer.folder())?;
        self.use_private_home(&mut program);
        program.set_variable("TMPDIR", scratch.path());
        let restriction = without_broker::plan_landlock(
            &options.view,
            options.is_read_only,
            &self.layout,
            SettingsFiles::find(&self.project, &self.layout),
            &self.layer,
            scratch.path(),
        );
        Ok(program.spawn_restricted(streams, Some(&restriction))?.with_resource(scratch))
    }
}
