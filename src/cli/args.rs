//! The command line.

use std::path::PathBuf;

use clap::Parser;

use crate::{
    commands::table::{CommandLineCommand, SkillVerb, TurnFlags},
    config::{McpFlags, Source},
    engine::{Options, Resume, Setup},
    error::Result,
    frontend::headless::Format,
    store::Dirs,
};

pub const EXIT_CODES: &str = "Exit codes of -p:
  0 answered    1 failed    2 wrong usage or config    3 answered, but something was denied
  4 stopped at a limit      6 a required server is missing      130 interrupted";

/// A terminal coding agent whose built-in and MCP tools all pass one gate.
#[derive(Debug, Parser)]
#[command(name = "weir", version, after_help = EXIT_CODES, args_override_self = true)]
pub struct Args {
    /// The task to start with
    pub prompt: Option<String>,

    /// Run one turn with no REPL; whatever would ask is denied
    #[arg(short = 'p', long = "print")]
    pub headless: bool,

    /// Print one JSON object instead of the answer
    #[arg(long, requires = "headless")]
    json: bool,

    /// Print JSON Lines while it runs; the last is that object
    #[arg(long, requires = "headless")]
    events: bool,

    /// Do not read piped input
    #[arg(long, requires = "headless")]
    pub no_stdin: bool,

    /// The agent to use, from `agents` in the config
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,

    /// Use or start this machine's Ollama, and offer to pull a model
    #[arg(long)]
    local: bool,

    /// Go on with this workspace's latest session
    #[arg(short = 'c', long = "continue", conflicts_with = "resume")]
    continues: bool,

    /// Go on with this session, or with no id pick one
    #[arg(short, long, value_name = "ID")]
    resume: Option<Option<String>>,

    /// Plain lines with nothing redrawn, for screen readers; TERM=dumb does the same
    #[arg(long, conflicts_with = "headless")]
    pub plain: bool,

    #[command(flatten)]
    turn: TurnFlags,

    /// Use this MCP server too; repeatable
    #[arg(long, value_name = "NAME=URL")]
    mcp: Vec<String>,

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

    /// The config file, instead of $WEIR_CONFIG or the usual one
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,

    #[command(subcommand)]
    pub command: Option<CommandLineCommand>,
}

impl Args {
    pub fn setup(&self) -> Result<Setup> {
        let flags = McpFlags { servers: self.mcp.clone(), tags: self.mcp_tags.clone() };
        Setup::load(&self.start, self.config.clone(), flags)
    }

    pub fn config_source(&self) -> Result<Source> {
        Source::locate(self.config.clone(), McpFlags::default(), &Dirs::locate()?)
    }

    pub fn format(&self) -> Format {
        match &self.command {
            _ if self.events => Format::Events,
            Some(CommandLineCommand::Mcp(mcp)) if mcp.json => Format::Json,
            Some(CommandLineCommand::Sessions(sessions)) if sessions.json => Format::Json,
            Some(
                CommandLineCommand::Serve { json: true, .. }
                | CommandLineCommand::Skills { verb: Some(SkillVerb::Fire { json: true, .. }) },
            ) => Format::Json,
            _ if self.json => Format::Json,
            _ => Format::Answer,
        }
    }

    pub fn options(&self) -> Options {
        self.turn.over(Options {
            agent: self.agent.clone(),
            local: self.local,
            resume: match &self.resume {
                Some(id) => id.clone().map_or(Resume::Picked, Resume::Id),
                None if self.continues => Resume::Latest,
                None => Resume::Nothing,
            },
            ..Options::default()
        })
    }
}
