//! The part of `weir doctor` that tries this project's toolchains inside the sandbox.

use std::{collections::BTreeSet, io, path::Path, sync::Arc};

use crate::{
    egress::Caller,
    policy::PathRules,
    render::{Report, Tone},
    sandbox::{self, End, Running, Sandbox, SearchPath},
    text,
    types::Access,
    workspace::{Checkpoints, Refusal, Terms},
};

/// A name, the files that show that a project uses it, and a command that makes it read its settings and libraries.
const TOOLCHAINS: [(&str, &[&str], &str); 14] = [
    ("git", &[".git"], "git config --list >/dev/null && git --version"),
    ("cargo", &["Cargo.toml"], "cargo --version && rustc --print sysroot"),
    ("go", &["go.mod"], "go version && go list fmt"),
    ("node", &["package.json"], "node --version"),
    ("npm", &["package-lock.json"], "npm config get registry"),
    ("pnpm", &["pnpm-lock.yaml"], "pnpm --version"),
    ("yarn", &["yarn.lock"], "yarn --version"),
    ("python", &["pyproject.toml", "requirements.txt", "setup.py"], "python3 -c 'import json'"),
    (".venv", &[".venv/pyvenv.cfg"], ".venv/bin/python -c 'import json'"),
    ("uv", &["uv.lock"], "uv python find --offline"),
    ("java", &["build.gradle", "build.gradle.kts", "pom.xml"], "java -version"),
    ("maven", &["pom.xml"], "mvn --version"),
    ("ruby", &["Gemfile"], "ruby -e 'require \"json\"'"),
    (
        "cc",
        &["CMakeLists.txt", "Makefile", "meson.build"],
        "echo '#include <stdio.h>' | cc -E - >/dev/null",
    ),
];

/// `checkpoints` are of the real workspace, and keep their records in a scratch folder.
pub(super) async fn try_toolchains(
    sandbox: &Sandbox,
    checkpoints: &Arc<Checkpoints>,
    rules: &PathRules,
) -> io::Result<Report> {
    let workspace = checkpoints.workspace();
    let mut report = Report::default();
    for (name, signs, command) in TOOLCHAINS {
        let has = |sign: &&str| {
            [workspace.start(), workspace.root()].iter().any(|top| top.join(sign).exists())
        };
        if !signs.iter().any(has) {
            continue;
        }
        let terms = Terms::new(Access::Read, rules.clone());
        let (confined, supervisor) = checkpoints.confine_a_trial(terms, sandbox.strength())?;
        let mut program = sandbox::shell(command, workspace.start(), &[])?;
        sandbox::without_secrets(&mut program.env, &[]);
        let mut running = Running::start(None, 1000, |streams| {
            sandbox.spawn(program, &confined, Caller::of_a_trial(), streams)
        })?;
        let end = running.finish_trial().await?;
        if let Some(states) =
            supervisor.as_ref().and_then(|supervisor| supervisor.take_first_states())
        {
            checkpoints.roll_back(states)?;
        }
        let mut withheld = BTreeSet::new();
        for (refusal, paths) in supervisor.iter().flat_map(|supervisor| supervisor.refusals()) {
            if matches!(
                refusal,
                Refusal::OutsideRead
                    | Refusal::Secret
                    | Refusal::Denied
                    | Refusal::NotYetExecutable
            ) {
                withheld.extend(paths.iter().map(|path| workspace.show_briefly(path)));
            }
        }
        let (tone, finding) = if let Some(first) = withheld.first() {
            let paths = text::some_of(&Vec::from_iter(withheld.iter().cloned()));
            (
                Tone::Warn,
                format!(
                    "differs: it is kept from {paths}. `weir policy allow read {first}` lets it in"
                ),
            )
        } else if end == End::Exited(0) {
            (Tone::Good, "works".into())
        } else if works_outside(command).await? {
            let output = running.output();
            (
                Tone::Warn,
                format!(
                    "fails here and works outside the project: {}",
                    output.lines().last().unwrap_or_default()
                ),
            )
        } else if end == End::Exited(127) {
            (Tone::Plain, "is not there, since it is not on your PATH".into())
        } else {
            (Tone::Plain, "does not run, here or outside".into())
        };
        report = report.line([(Tone::Plain, format!("{name} in the sandbox ")), (tone, finding)]);
    }
    Ok(report)
}

/// Away from the project, whose files could have a toolchain run whatever a command has put there.
async fn works_outside(command: &str) -> io::Result<bool> {
    let mut program = sandbox::shell(command, Path::new("/"), &[])?;
    program.set_variable("PATH", SearchPath::of_user().trusted);
    let mut running = Running::start(None, 1000, |streams| program.spawn(streams))?;
    Ok(running.finish_trial().await? == End::Exited(0))
}
