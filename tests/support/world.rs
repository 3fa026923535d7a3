//! A scratch home and repository, and weir run in them with nothing of this machine's environment but PATH.

use std::{
    env, fs,
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Model, Step};

pub const MODEL_KEY: &str = "model-key-0123456789";

/// Names a copy of the binary, for a test that has been run again as another user.
pub const BINARY: &str = "WEIR_TEST_BINARY";

pub fn binary() -> PathBuf {
    env::var_os(BINARY).map_or_else(|| env!("CARGO_BIN_EXE_weir").into(), Into::into)
}

pub struct World {
    pub model: Model,
    pub top: PathBuf,
    pub work: PathBuf,
    pub env: Vec<(String, String)>,
    _scratch: TempDir,
}

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new(script: impl IntoIterator<Item = Step>) -> Self {
        Self::within(tempfile::tempdir().unwrap(), script)
    }

    /// Outside `/tmp`, which the sandbox treats as no user's home is treated.
    pub fn lived_in(script: impl IntoIterator<Item = Step>) -> Self {
        Self::within(tempfile::tempdir_in("/var/tmp").unwrap(), script)
    }

    fn within(scratch: TempDir, script: impl IntoIterator<Item = Step>) -> Self {
        let top = scratch.path().canonicalize().unwrap();
        let [home, work, own] = ["home", "proj", "weir"].map(|name| top.join(name));
        fs::create_dir_all(work.join(".git")).unwrap();
        fs::create_dir_all(&home).unwrap();
        let model = Model::new(script);
        let env = [
            ("HOME", home.to_str().unwrap()),
            ("WEIR_HOME", own.to_str().unwrap()),
            ("PATH", &env::var("PATH").unwrap()),
            ("TERM", "xterm-256color"),
            ("MODEL_KEY", MODEL_KEY),
            // A process that can be told from every other test's, whatever its id in the sandbox.
            ("SLEEP", &format!("sleep 600.{}", model.site.host.rsplit(':').next().unwrap())),
            // So that a run with no config never looks for a model anywhere else.
            ("OLLAMA_HOST", &model.site.host),
        ];
        let world = Self {
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            model,
            top,
            work,
            _scratch: scratch,
        };
        world.configure(json!({}));
        world
    }

    /// The scripted model, and these sections.
    pub fn configure(&self, mut config: Value) -> &Self {
        config["model"] = "test/scripted".into();
        config["providers"]["test"]["url"] = self.model.site.url("/v1").into();
        config["providers"]["test"]["api_key"] = "${MODEL_KEY}".into();
        self.write("../weir/config.yaml", serde_yaml::to_string(&config).unwrap())
    }

    pub fn serve(&self, servers: Value) -> &Self {
        self.configure(json!({"mcp": {"servers": servers}}))
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// A real repository, and a user for it.
    pub fn with_git(self) -> Self {
        self.write("../home/.gitconfig", "[user]\nname = Test User\nemail = user@example.test\n")
            .git(&["init", "-q"]);
        self
    }

    pub fn git(&self, args: &[&str]) -> &Self {
        Run::from(self.program("git", args).output().unwrap()).exits(0);
        self
    }

    /// Commands can run `$PROBE`, since the sandbox shows what is on the PATH.
    pub fn with_probe(self) -> Self {
        let path = format!(
            "{}:{}",
            env::var("PATH").unwrap(),
            super::servers::binary().parent().unwrap().display()
        );
        self.with_env("PATH", &path).with_env("PROBE", "test-server probe")
    }

    /// How many processes are running `$SLEEP`.
    pub fn sleepers(&self) -> usize {
        let wanted =
            self.env.iter().find(|(name, _)| name == "SLEEP").unwrap().1.replace(' ', "\0") + "\0";
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter(|process| {
                fs::read(process.path().join("cmdline")).is_ok_and(|line| line == wanted.as_bytes())
            })
            .count()
    }

    /// Each path of the workspace with its mode and content, less `.git` and `target`.
    pub fn tree(&self) -> Vec<String> {
        let mut walk = ignore::WalkBuilder::new(&self.work);
        walk.standard_filters(false)
            .sort_by_file_path(Path::cmp)
            .filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != "target");
        let describe = |entry: ignore::DirEntry| {
            let (path, about) = (entry.path(), entry.path().symlink_metadata().unwrap());
            let content = (about.is_file() && about.len() < 1000)
                .then(|| fs::read(path).unwrap().escape_ascii().to_string());
            let length = about.is_file().then_some(about.len());
            format!(
                "{:?} {:o} {length:?} {content:?} {:?}",
                path.strip_prefix(&self.work).unwrap(),
                about.mode(),
                fs::read_link(path).ok()
            )
        };
        walk.build().map(Result::unwrap).map(describe).collect()
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.work.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn write_script(&self, path: impl AsRef<Path>, commands: &str) -> &Self {
        self.write(&path, format!("#!/bin/sh\n{commands}\n"));
        fs::set_permissions(self.work.join(path), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.work.join(path);
        match fs::read(&path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    /// For a file that may not have been made, or not yet.
    pub fn read_or_empty(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.work.join(path)).unwrap_or_default()).into_owned()
    }

    pub fn has(&self, path: &str) -> bool {
        self.work.join(path).symlink_metadata().is_ok()
    }

    /// Every file under this folder of weir's state.
    pub fn state_files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = ignore::WalkBuilder::new(self.top.join("weir").join(folder))
            .standard_filters(false)
            .build()
            .flatten();
        entries
            .map(ignore::DirEntry::into_path)
            .filter(|path| path.is_file() && !path.is_symlink())
            .collect()
    }

    pub fn program(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).env_clear().envs(self.env.clone()).current_dir(&self.work);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.program_beside_weir(binary(), args)
    }

    /// In the same container, if weir is in one.
    pub fn program_beside_weir(&self, program: PathBuf, args: &[&str]) -> Command {
        let words = super::systems::words_for(program);
        let words = Vec::from_iter(words.iter().map(|word| word.to_str().unwrap()));
        self.program(words[0], &[&words[1..], args].concat())
    }

    pub fn weir(&self, args: &[&str]) -> Run {
        self.command(args).output().unwrap().into()
    }

    /// Trusts the project as a script would, and returns the list that weir showed first.
    #[track_caller]
    pub fn trust(&self) -> String {
        let listing = self.weir(&["trust"]).exits(3).stdout;
        let digest = listing.split_whitespace().last().unwrap();
        self.weir(&["trust", "--accept", digest]).exits(0);
        listing
    }

    /// `weir -p --json go`, with these flags.
    pub fn run(&self, flags: &[&str]) -> Run {
        Run::of(self.start(flags))
    }

    pub fn start(&self, flags: &[&str]) -> Child {
        self.command(&[&["-p", "--json", "go"], flags].concat()).spawn().unwrap()
    }

    pub fn piped(&self, args: &[&str], input: impl AsRef<[u8]>) -> Run {
        let mut child = self.command(args).stdin(Stdio::piped()).spawn().unwrap();
        drop(child.stdin.take().unwrap().write_all(input.as_ref()));
        Run::of(child)
    }

    /// The processes that have written `pid N` to a file.
    pub fn pids(&self, path: &str) -> Vec<i32> {
        self.read_or_empty(path)
            .lines()
            .filter_map(|line| line.strip_prefix("pid ")?.parse().ok())
            .collect()
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Run {
    pub fn of(child: Child) -> Self {
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON: {}\n{}", self.stdout, self.stderr))
    }

    pub fn outcomes(&self) -> Vec<String> {
        self.json()["calls"]
            .as_array()
            .unwrap()
            .iter()
            .map(|call| call["outcome"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The status of each ledger entry on a channel.
    pub fn egress(&self, channel: &str) -> Vec<String> {
        let entries = self.json()["egress"].as_array().unwrap().clone();
        entries
            .iter()
            .filter(|entry| entry["channel"] == channel)
            .map(|entry| entry["status"].as_str().unwrap().to_owned())
            .collect()
    }
}
