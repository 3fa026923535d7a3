//! The top-level command-line arguments. The subcommands are in `commands::table`.

use std::path::{Path, PathBuf};

use clap::Parser;

use crate::{
    commands::table::{CommandLineCommand, ConfigCommand, SkillVerb, TurnFlags, attempts},
    config::{AutoApprove, ConfigSource, EditorServer, McpFlags},
    engine::{EngineOptions, ResumeChoice, Setup},
    error::{Error, Result},
    frontend::headless::OutputFormat,
    store::{self, Dirs},
};

/// The list of exit codes in `--help` and the man page.
pub const EXIT_CODES: &str = "Exit codes of -p:
  0 answered    1 failed    2 wrong usage or config    3 answered, but something was denied
  4 stopped at a limit    5 the check still fails    6 a required server is missing
  130 interrupted";

/// A terminal coding agent whose built-in and MCP tools all pass one approval gate.
#[derive(Debug, Parser)]
#[command(name = "weir", version, after_help = EXIT_CODES, args_override_self = true)]
pub struct Args {
    /// The task to start with
    pub prompt: Option<String>,

    /// Run one turn without the REPL; calls that need approval are denied
    #[arg(short = 'p', long = "print")]
    pub headless: bool,

    /// Print one JSON object instead of the answer
    #[arg(long, requires = "headless")]
    json: bool,

    /// Print events as JSON Lines while it runs; the last line is the --json object
    #[arg(long, requires = "headless")]
    events: bool,

    /// Do not read piped input
    #[arg(long, requires = "headless")]
    pub no_stdin: bool,

    /// Read the prompt from this file
    #[arg(long, value_name = "FILE", requires = "headless", conflicts_with = "prompt")]
    pub prompt_file: Option<PathBuf>,

    /// Make the answer JSON that matches the JSON Schema in this file
    #[arg(long, value_name = "FILE", requires = "headless")]
    pub output_schema: Option<PathBuf>,

    /// For a container that is thrown away: no sandbox, every tier runs, the file tools reach any
    /// path, and jobs outlive the run
    #[arg(long, requires = "headless", conflicts_with_all = ["worktree", "attempts"])]
    throwaway: bool,

    /// The agent to use, from `agents` in the config
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,

    /// Run the Setup hooks that are written for Claude Code, at the first message
    #[arg(long)]
    init: bool,

    /// The same as --init, for the hooks that match maintenance
    #[arg(long, conflicts_with = "init")]
    maintenance: bool,

    /// Use or start this machine's Ollama, and offer to pull a model
    #[arg(long)]
    local: bool,

    /// Resume this workspace's latest session
    #[arg(short = 'c', long = "continue", conflicts_with = "resume")]
    continues: bool,

    /// Resume this session, or pick one if no id is given
    #[arg(short, long, value_name = "ID")]
    resume: Option<Option<String>>,

    /// Print plain lines and redraw nothing, for screen readers; TERM=dumb does the same
    #[arg(long, conflicts_with = "headless")]
    pub plain: bool,

    /// Work on a copy of the workspace, as a task that `weir tasks` can apply
    #[arg(short, long, value_name = "NAME")]
    pub worktree: Option<Option<String>>,

    /// Run the prompt in this many tasks; with -p, apply the smallest change that passes the check
    #[arg(long, value_name = "N", value_parser = attempts)]
    #[arg(conflicts_with_all = ["worktree", "continues", "resume", "events", "output_schema", "add_dir"])]
    pub attempts: Option<usize>,

    #[command(flatten)]
    turn: TurnFlags,

    /// Use this MCP server too; repeatable
    #[arg(long, value_name = "NAME=URL")]
    mcp: Vec<String>,

    /// Use the MCP servers in this file too, written as in .mcp.json; repeatable
    #[arg(long, value_name = "FILE")]
    mcp_config: Vec<PathBuf>,

    /// Tag a server's tools: untrusted_input, sensitive, egress; repeatable
    #[arg(long, value_name = "NAME=TAG,TAG")]
    mcp_tags: Vec<String>,

    /// Start in this folder
    #[arg(
        short = 'C',
        value_name = "DIR",
        default_value = ".",
        hide_default_value = true,
        global = true
    )]
    start: PathBuf,

    /// Use this config file instead of $WEIR_CONFIG or the default one
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,

    #[command(subcommand)]
    pub command: Option<CommandLineCommand>,
}

impl Args {
    /// Parses the command line. An argument that starts with a dash is the prompt if it has several
    /// words and is no flag, as a Markdown list is. A single such word stays an error, since it is
    /// most likely a misspelt flag.
    pub fn from_command_line() -> Result<Self, clap::Error> {
        let mut words = Vec::from_iter(std::env::args_os());
        let error = match Self::try_parse_from(&words) {
            Err(error) if error.use_stderr() => error,
            parsed => return parsed,
        };
        let is_a_sentence = |word: &std::ffi::OsString| {
            let word = word.to_string_lossy();
            word.split_once(char::is_whitespace)
                .is_some_and(|(first, _)| first.starts_with('-') && !first.contains('='))
        };
        for position in
            (1..words.len()).filter(|&position| is_a_sentence(&words[position])).collect::<Vec<_>>()
        {
            let sentence = words.remove(position);
            if let Ok(args) = Self::try_parse_from(words.iter().chain([&"--".into(), &sentence]))
                && args.command.is_none()
            {
                return Ok(args);
            }
            words.insert(position, sentence);
        }
        Err(error)
    }

    /// Takes a sentence that directly follows `--worktree` as the prompt, since it can be no name.
    pub fn with_prompt_after_worktree(mut self) -> Self {
        if let (Some(name), None) = (&mut self.worktree, &self.prompt) {
            self.prompt = name.take_if(|name| name.contains(char::is_whitespace));
        }
        self
    }

    /// Loads the config and finds the workspace.
    pub fn load_setup(&self) -> Result<Setup> {
        self.load_setup_in(&self.start, Vec::new())
    }

    /// Does the same for a session that an editor opens in `start`, with its own MCP servers.
    pub fn load_setup_in(&self, start: &Path, of_editor: Vec<EditorServer>) -> Result<Setup> {
        let flags = McpFlags {
            servers: self.mcp.clone(),
            files: self.mcp_config.clone(),
            tags: self.mcp_tags.clone(),
            of_editor,
        };
        Setup::load(start, self.config.clone(), flags)
    }

    /// Returns the prompt of a headless run, from the command line or from `--prompt-file`.
    pub fn headless_prompt(&self) -> Result<Option<String>> {
        let Some(path) = &self.prompt_file else { return Ok(self.prompt.clone()) };
        let problem = match store::read_exact_text(path)? {
            None => "does not exist",
            Some(prompt) if prompt.trim().is_empty() => "is empty",
            Some(prompt) => return Ok(Some(prompt)),
        };
        Err(Error::usage(format!("the prompt file {} {problem}", path.display())))
    }

    /// Locates the config file without reading it.
    pub fn config_source(&self) -> Result<ConfigSource> {
        ConfigSource::locate(self.config.clone(), McpFlags::default(), &Dirs::locate()?)
    }

    /// Returns the output format that was requested, before or after the subcommand.
    pub fn output_format(&self) -> OutputFormat {
        match &self.command {
            _ if self.events => OutputFormat::Events,
            Some(CommandLineCommand::Config(ConfigCommand::Show { json: true })) => {
                OutputFormat::Json
            }
            Some(CommandLineCommand::Mcp(mcp)) if mcp.json => OutputFormat::Json,
            Some(CommandLineCommand::Sessions(sessions)) if sessions.json => OutputFormat::Json,
            Some(
                CommandLineCommand::Serve { json: true, .. }
                | CommandLineCommand::Skills { verb: Some(SkillVerb::Fire { json: true, .. }) },
            ) => OutputFormat::Json,
            Some(CommandLineCommand::Tasks(tasks)) if tasks.json => OutputFormat::Json,
            Some(CommandLineCommand::Run(run)) if run.json => OutputFormat::Json,
            _ if self.json => OutputFormat::Json,
            _ => OutputFormat::Answer,
        }
    }

    /// Returns the engine's options, as the flags before the subcommand set them.
    pub fn options(&self) -> EngineOptions {
        self.turn.apply_to(EngineOptions {
            agent: self.agent.clone(),
            local: self.local,
            is_throwaway: self.throwaway,
            no_sandbox: self.throwaway,
            auto_approve: self.throwaway.then_some(AutoApprove::OPEN),
            attempts: self.attempts,
            setup_trigger: self
                .init
                .then_some("init")
                .or(self.maintenance.then_some("maintenance")),
            resume: match &self.resume {
                Some(id) => id.clone().map_or(ResumeChoice::Picked, ResumeChoice::Id),
                None if self.continues => ResumeChoice::Latest,
                None => ResumeChoice::Nothing,
            },
            ..EngineOptions::default()
        })
    }
}
