//! The command line.

use std::{env, num::NonZeroUsize, path::PathBuf};

use clap::{
    CommandFactory, Parser, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
    error::ContextKind,
};

use super::{
    mcp_args::{McpArgs, Verb},
    sessions::SessionArgs,
    skills::SkillVerb,
};
use crate::{
    config::{Effort, HostPattern, McpFlags, ModelName, NamePattern, Source, Threshold},
    error::{Error, Result},
    event::Tier,
    headless::Format,
    runtime::{Options, Resume, Setup},
    store::Dirs,
    text,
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
    pub command: Option<Command>,
}

#[derive(Debug, clap::Args)]
pub struct TurnFlags {
    /// The model to use, such as ollama/qwen3
    #[arg(short, long, value_name = "PROVIDER/MODEL")]
    model: Option<ModelName>,

    /// How long the model thinks: none, low, medium, high, xhigh or max
    #[arg(long, value_name = "EFFORT")]
    effort: Option<Effort>,

    /// Start in plan mode, in which only read-only calls run
    #[arg(long)]
    plan: bool,

    #[command(flatten)]
    gate: GateFlags,

    /// Let a tool tagged egress run after outside content and sensitive data
    #[arg(long)]
    allow_trifecta: bool,

    /// Let web_fetch and commands reach this host: docs.rs, '*.example.com', localhost:8000; repeatable
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<HostPattern>,

    /// Make another folder part of the workspace; repeatable
    #[arg(long, value_name = "DIR")]
    add_dir: Vec<PathBuf>,

    /// Run commands unconfined, which makes each destructive and untracked
    #[arg(long)]
    no_sandbox: bool,

    /// How many model replies one turn may take; by default 200
    #[arg(long, value_name = "N")]
    max_steps: Option<NonZeroUsize>,
}

#[derive(Debug, clap::Args)]
pub struct GateFlags {
    /// The highest tier that runs unasked
    #[arg(long, value_name = "TIER", value_parser = tiers(), ignore_case = true)]
    auto_approve: Option<Threshold>,

    /// The same as --auto-approve destructive
    #[arg(long, conflicts_with = "auto_approve")]
    yolo: bool,

    /// Run this tool unasked: a name or prefix*; repeatable
    #[arg(long, value_name = "PATTERN")]
    allow_tool: Vec<NamePattern>,

    /// Let nothing leave this machine
    #[arg(long)]
    airgap: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Work with the config file
    #[command(subcommand)]
    Config(ConfigCommand),
    /// List, add, test, review and call MCP servers
    Mcp(Box<McpArgs>),
    /// List, show, export and delete sessions
    Sessions(SessionArgs),
    /// Show or change the saved policy: allow, deny, rules, revoke, risk, airgap
    Policy {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// List, show and fire skills
    Skills {
        #[command(subcommand)]
        verb: Option<SkillVerb>,
    },
    /// Run automations with no terminal, and fire skills on a POST to loopback
    Serve {
        /// The port to listen on; 0 takes a free one
        #[arg(long, default_value = "9347")]
        port: u16,
        /// Print a JSON object for each automation's turn
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        flags: TurnFlags,
    },
    /// Take back the last turn's changes to files
    Undo {
        /// Take back the last undo instead
        #[arg(long)]
        redo: bool,
        /// Overwrite files that have changed since
        #[arg(long, conflicts_with = "keep")]
        force: bool,
        /// Keep files that have changed since, and restore the rest
        #[arg(long)]
        keep: bool,
    },
    /// Put this repository's own config into effect, as it stands now
    Trust {
        /// Take that back
        #[arg(long)]
        revoke: bool,
    },
    /// Test what the sandbox enforces on this machine
    Doctor,
    /// Show what has left this machine, across sessions
    Egress {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        /// Only the last N entries
        #[arg(short = 'n', long, value_name = "N")]
        last: Option<usize>,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

#[derive(Debug, Subcommand)]
pub enum ConfigCommand {
    /// Report every mistake; dials nothing and starts nothing
    Check,
    /// Write a config in which every key is explained, and none is set
    Init,
    /// Print what the policy, each server and each agent end up with, and from which file
    Show,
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
            Some(Command::Mcp(mcp)) if mcp.json => Format::Json,
            Some(Command::Sessions(sessions)) if sessions.json => Format::Json,
            Some(
                Command::Serve { json: true, .. }
                | Command::Skills { verb: Some(SkillVerb::Fire { json: true, .. }) },
            ) => Format::Json,
            _ if self.json => Format::Json,
            _ => Format::Answer,
        }
    }

    /// For a prompt of one word that was meant as a command, and should not go to the model.
    pub fn mistaken_command(&self) -> Option<Error> {
        let word = self.prompt.as_deref().filter(|_| env::args_os().all(|arg| arg != "--"))?;
        let weir = Self::command();
        let names = Vec::from_iter(weir.get_subcommands().map(clap::Command::get_name));
        let meant = if word == "resume" { "--resume" } else { text::slip_of(word, &names)? };
        Some(
            Error::usage(format!("did you mean `weir {meant}`?"))
                .hint(format!("To send that word to the model, write `weir -- {word}`.")),
        )
    }

    /// Whether it picks an agent or a session for a command whose turns each have their own.
    pub fn picks_in_vain(&self) -> bool {
        let runs_errands = match &self.command {
            Some(Command::Mcp(mcp)) => matches!(mcp.verb, Some(Verb::Serve(_))),
            command => matches!(
                command,
                Some(
                    Command::Serve { .. } | Command::Skills { verb: Some(SkillVerb::Fire { .. }) }
                )
            ),
        };
        runs_errands && (self.agent.is_some() || self.continues || self.resume.is_some())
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

// These may stand before a command's name and after it, and the later ones win.
impl TurnFlags {
    pub fn over(&self, earlier: Options) -> Options {
        self.gate.over(Options {
            model: self.model.clone().or(earlier.model),
            effort: self.effort.or(earlier.effort),
            plans: self.plan || earlier.plans,
            allow_trifecta: self.allow_trifecta || earlier.allow_trifecta,
            allow_hosts: [earlier.allow_hosts, self.allow_host.clone()].concat(),
            add_folders: [earlier.add_folders, self.add_dir.clone()].concat(),
            no_sandbox: self.no_sandbox || earlier.no_sandbox,
            max_steps: self.max_steps.or(earlier.max_steps),
            ..earlier
        })
    }
}

impl GateFlags {
    pub fn over(&self, earlier: Options) -> Options {
        Options {
            auto_approve: self
                .auto_approve
                .or(self.yolo.then_some(Threshold::OPEN))
                .or(earlier.auto_approve),
            airgap: self.airgap || earlier.airgap,
            allow_tools: [earlier.allow_tools, self.allow_tool.clone()].concat(),
            ..earlier
        }
    }
}

/// clap's message, with weir's own word for what other agents call otherwise.
pub fn explain(error: &clap::Error) -> Error {
    let said = error.to_string();
    let stray = error
        .get(ContextKind::InvalidArg)
        .or(error.get(ContextKind::InvalidSubcommand))
        .map(ToString::to_string)
        .unwrap_or_default();
    let fix = match &*stray {
        "--output-format" => "Use --json or --events, with -p.",
        "--dangerously-skip-permissions" | "--full-auto" => {
            "Use --auto-approve side_effecting, or --yolo."
        }
        "--allowedTools" | "--allowed-tools" => "Use --allow-tool.",
        _ if env::args_os().nth(1).is_some_and(|first| first == "exec") => "Use weir -p PROMPT.",
        word if !word.is_empty() && !word.starts_with(['-', '<']) && said.contains("[PROMPT]") => {
            "Put quotes round a prompt of several words."
        }
        _ => return Error::usage(said.trim_start_matches("error: ").trim_end()),
    };
    Error::usage(said.trim_start_matches("error: ").lines().next().unwrap_or_default()).hint(fix)
}

fn tiers() -> impl TypedValueParser<Value = Threshold> {
    PossibleValuesParser::new(["none"].into_iter().chain(Tier::ALL.map(Tier::name)))
        .try_map(|word| word.parse::<Threshold>())
}
