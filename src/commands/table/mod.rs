//! The table of every command, for the REPL and the command line alike.
//!
//! Both are parsed with it, and `/help`, the suggestions, `--help`, shell completions and the man
//! page are all made from it. A verb that both offer, such as `mcp test` or `policy allow`, is
//! declared once and carried out by one function.
//!
//! A doc comment on a variant or a field here is its help text. Types have ordinary comments,
//! because clap would show a doc comment as the help of the command that uses the type.

mod flags;
mod mcp;
mod policy;
mod tasks;

use clap::{Parser, Subcommand};

pub use flags::TurnFlags;
pub use mcp::{AddArgs, CommandLineMcpVerb, EnableArgs, McpArgs, McpVerb, RemoveArgs, ReplMcpVerb};
pub use policy::{OnOrOff, PolicyVerb, ReplPolicyVerb};
pub use tasks::{ReplTaskVerb, TaskArgs, TaskVerb, attempts};

/// Where a command was given. The command line has no session, so it saves every change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GivenIn {
    Repl,
    CommandLine,
}

impl GivenIn {
    /// Returns what the user types there before a verb of `mcp`.
    pub fn mcp_command(self) -> &'static str {
        if self == Self::Repl { "/mcp" } else { "weir mcp" }
    }
}

// The slash commands of the REPL.
#[derive(Debug, Parser)]
#[command(no_binary_name = true, disable_help_flag = true, disable_help_subcommand = true)]
pub enum ReplCommand {
    /// List models, switch, or set the reasoning effort
    Model {
        #[arg(value_name = "NAME")]
        first: Option<String>,
        #[arg(value_name = "EFFORT")]
        rest: Vec<String>,
        #[arg(long)]
        save: bool,
    },
    /// List the agents, or switch to one
    Agent { name: Option<String> },
    /// List the skills; /NAME uses one
    Skills {
        #[command(subcommand)]
        verb: Option<ReplSkillVerb>,
    },
    /// Only read and plan; /plan go carries it out
    Plan {
        #[arg(value_name = "TASK|off|go", allow_hyphen_values = true)]
        text: Option<String>,
    },
    /// Show what fills the context window
    Context,
    /// Replace the conversation with a summary
    Compact {
        #[arg(allow_hyphen_values = true)]
        focus: Option<String>,
    },
    /// Resume an earlier session
    Resume { id: Option<String> },
    /// Rewind the conversation and files to a message
    Rewind,
    /// Go on in a copy of the conversation
    Fork,
    /// Give the conversation a title
    Rename {
        #[arg(allow_hyphen_values = true)]
        title: String,
    },
    /// Write the conversation to a new Markdown file
    Export {
        #[arg(allow_hyphen_values = true)]
        file: Option<String>,
    },
    /// Ask a side question, which stays out of the conversation
    Btw {
        #[arg(allow_hyphen_values = true)]
        question: String,
    },
    /// Copy the last answer
    Copy,
    /// Have the model write an AGENTS.md
    Init,
    /// Show the last turn's changes, all of them, or git's
    Diff {
        #[arg(value_name = "all|git")]
        scope: Option<String>,
        #[arg(allow_hyphen_values = true)]
        path: Option<String>,
    },
    /// Have a subagent review those changes
    Review {
        #[arg(value_name = "all|git")]
        scope: Option<String>,
        #[arg(allow_hyphen_values = true)]
        focus: Option<String>,
    },
    /// Undo the last turn; `keep` keeps your own edits
    Undo {
        #[arg(value_name = "keep", value_parser = ["keep"])]
        keep: Option<String>,
    },
    /// Restore the changes that the last undo reverted
    Redo {
        #[arg(value_name = "keep", value_parser = ["keep"])]
        keep: Option<String>,
    },
    /// Add another folder to the workspace
    AddDir {
        #[arg(allow_hyphen_values = true)]
        dir: String,
    },
    /// Start a task on its own copy of the workspace
    Task {
        #[arg(value_name = "[--attempts N] PROMPT", allow_hyphen_values = true)]
        prompt: String,
    },
    /// List the tasks
    Tasks {
        #[command(subcommand)]
        verb: Option<ReplTaskVerb>,
    },
    /// List the background jobs
    Jobs {
        #[command(subcommand)]
        verb: Option<JobVerb>,
    },
    /// Show each MCP server's status, or one in full
    #[command(args_conflicts_with_subcommands = true)]
    Mcp {
        server: Option<String>,
        #[command(subcommand)]
        verb: Option<ReplMcpVerb>,
    },
    /// Show what runs without asking and where data goes
    Policy {
        #[command(subcommand)]
        verb: Option<ReplPolicyVerb>,
    },
    /// Start a new conversation
    Clear,
    /// List the commands, or the forms of one
    Help { name: Option<String> },
    /// Quit weir (or press Ctrl+D)
    #[command(alias = "exit")]
    Quit,
}

impl ReplCommand {
    /// Whether the command works on the last turn or replaces the session, and so cannot run during
    /// a turn.
    pub fn must_wait_for_the_turn(&self) -> bool {
        if let Self::Diff { scope, .. } = self {
            return scope.as_deref() == Some("all");
        }
        matches!(
            self,
            Self::Fork
                | Self::Undo { .. }
                | Self::Redo { .. }
                | Self::Clear
                | Self::Resume { .. }
                | Self::Rewind
                | Self::Tasks { verb: Some(ReplTaskVerb::Shared(TaskVerb::Apply { .. })) }
        )
    }
}

// The verbs of `/jobs`.
#[derive(Debug, Subcommand)]
pub enum JobVerb {
    /// Stop a background job
    Stop {
        #[arg(value_name = "N")]
        id: usize,
    },
    /// Let your browser reach a job's port
    Open { port: u16 },
}

// The verbs of `/skills`.
#[derive(Debug, Subcommand)]
pub enum ReplSkillVerb {
    #[command(flatten)]
    Shared(SharedSkillVerb),
    /// Publish its events, which start automations
    Fire {
        name: String,
        #[arg(allow_hyphen_values = true)]
        payload: Option<String>,
    },
}

// The verbs that `/skills` and `weir skills` share, which change nothing.
#[derive(Debug, Subcommand)]
pub enum SharedSkillVerb {
    /// List each skill's name and description
    List,
    /// Show a skill's text, and where it is from
    Show { name: String },
}

// The verbs of `weir skills`.
#[derive(Debug, Subcommand)]
pub enum SkillVerb {
    #[command(flatten)]
    Shared(SharedSkillVerb),
    /// Print a skill with its arguments filled in, without running anything
    Run {
        name: String,
        /// The words that take the place of $ARGUMENTS, $0, $1 and so on
        #[arg(value_name = "ARGS", trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Publish a skill's events, and run the hooks and automations that wait for them
    Fire {
        name: String,
        /// JSON or text that goes with the events; - reads stdin
        payload: Option<String>,
        /// Print a JSON object for each automation's turn
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        flags: Box<TurnFlags>,
    },
}

// The subcommands of `weir`.
#[derive(Debug, Subcommand)]
pub enum CommandLineCommand {
    /// Work with the config file
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Log in to ChatGPT to use your Plus or Pro plan, or to another provider that has a login
    Login(LoginArgs),
    /// Log out of a provider, and revoke the tokens
    Logout {
        /// By default, every provider
        provider: Option<String>,
    },
    /// Bring over your setup from Claude Code and Codex
    Import {
        /// Do it without asking
        #[arg(short, long)]
        yes: bool,
    },
    /// List, add, test, review and call MCP servers
    Mcp(Box<McpArgs>),
    /// List, show, export and delete sessions
    Sessions(SessionArgs),
    /// Show or change the saved policy
    Policy {
        #[command(subcommand)]
        verb: Option<PolicyVerb>,
    },
    /// List, show, fill in and fire skills
    Skills {
        #[command(subcommand)]
        verb: Option<SkillVerb>,
    },
    /// Serve an editor over the Agent Client Protocol, on stdin and stdout
    Acp {
        #[command(flatten)]
        flags: Box<TurnFlags>,
    },
    /// Run one of your automations by its name
    Run(Box<RunArgs>),
    /// Run automations without a terminal, and fire skills on HTTP requests to localhost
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
    /// List, show, apply and drop the tasks of this workspace
    Tasks(TaskArgs),
    /// Undo the last turn's changes to files
    Undo {
        /// Restore the changes that the last undo reverted
        #[arg(long)]
        redo: bool,
        /// Overwrite files that have changed since the turn
        #[arg(long, conflicts_with = "keep")]
        force: bool,
        /// Keep files that have changed since the turn, and restore the rest
        #[arg(long)]
        keep: bool,
    },
    /// Trust the current content of this repository's own config and skills
    Trust {
        /// Trust it without asking, if this is still the digest that `weir trust` printed
        #[arg(long, value_name = "DIGEST", conflicts_with = "revoke")]
        accept: Option<String>,
        /// Stop trusting it
        #[arg(long)]
        revoke: bool,
    },
    /// Delete old checkpoints and private layers, in all projects, to fit the storage budget
    Gc {
        /// Remove all that no running weir is using; those turns can no longer be undone
        #[arg(long)]
        all: bool,
    },
    /// Test what the sandbox enforces on this machine, and show the size of weir's state
    Doctor,
    /// Show the ledger of network traffic, across sessions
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

// The arguments of `weir run`.
#[derive(Debug, clap::Args)]
pub struct RunArgs {
    /// The automation's `name` in the config
    pub name: String,

    /// JSON or text that it gets as the event's payload; - reads stdin
    pub payload: Option<String>,

    /// Print the result as a JSON object
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub flags: TurnFlags,
}

// The arguments of `weir login`.
#[derive(Debug, clap::Args)]
pub struct LoginArgs {
    /// chatgpt, or a provider in your config whose `auth` is oauth2
    #[arg(default_value = crate::config::CHATGPT.name)]
    pub provider: String,

    /// Only print the address to open
    #[arg(long)]
    pub no_browser: bool,

    /// Use another ChatGPT account or workspace than last time
    #[arg(long)]
    pub new_account: bool,
}

// The verbs of `weir config`.
#[derive(Debug, Subcommand)]
pub enum ConfigCommand {
    /// Report every error, without connecting to anything or starting anything
    Check,
    /// Write a config in which every key is explained, and none is set
    Init,
    /// Print the settings in effect, and the file that each comes from
    Show {
        /// Print one JSON object, with every setting of each server
        #[arg(long)]
        json: bool,
    },
}

// The arguments of `weir sessions`.
#[derive(Debug, clap::Args)]
pub struct SessionArgs {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,

    /// List the sessions of every workspace
    #[arg(long, global = true)]
    pub all: bool,

    #[command(subcommand)]
    pub verb: Option<SessionVerb>,
}

// The verbs of `weir sessions`.
#[derive(Debug, Subcommand)]
pub enum SessionVerb {
    /// List this workspace's sessions, the latest first
    List,
    /// Show a session's messages, with a line for each call
    Show { id: String },
    /// Print a session as Markdown, with each call's result
    Export {
        id: String,
        /// Print JSON in the Agent Trajectory Interchange Format, which Harbor reads
        #[arg(long)]
        atif: bool,
    },
    /// Delete sessions, with their saved results
    Delete {
        #[arg(required = true)]
        ids: Vec<String>,
    },
}
