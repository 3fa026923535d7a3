//! The verbs of `/mcp` and `weir mcp`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{TurnFlags, flags::GateFlags};

// The arguments of `weir mcp`.
#[derive(Debug, Args)]
pub struct McpArgs {
    /// Print JSON, and ask nothing
    #[arg(long, global = true)]
    pub json: bool,

    #[command(subcommand)]
    pub verb: Option<CommandLineMcpVerb>,
}

// The verbs that `/mcp` and `weir mcp` share.
#[derive(Debug, Subcommand)]
pub enum McpVerb {
    /// Connect to each server, and show its status
    List,
    /// Show a server's tools, with their risk tiers
    Tools { server: Option<String> },
    /// Show the events that a server can send
    Events { server: String },
    /// Test a fresh connection, and save nothing
    Test { server: Option<String> },
    /// Read and accept what a server tells the model
    Review {
        server: Option<String>,
        /// Only these tools or prompts
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Accept exactly the text that was printed with this digest
        #[arg(long, value_name = "DIGEST", requires = "server")]
        accept: Option<String>,
    },
    /// Offer a server or some of its tools to the model
    Enable(EnableArgs),
    /// Stop offering a server or some of its tools
    Disable(EnableArgs),
    /// Log in to a server that uses OAuth
    Login {
        server: String,
        /// Only print the address to open
        #[arg(long)]
        no_browser: bool,
    },
    /// Log out, and revoke the tokens
    Logout { server: String },
}

// The arguments of `enable` and `disable`.
#[derive(Debug, Args)]
pub struct EnableArgs {
    pub server: String,
    #[arg(value_name = "TOOL")]
    pub tools: Vec<String>,
    #[arg(long, hide = true)]
    pub save: bool,
}

// The verbs of `/mcp`.
#[derive(Debug, Subcommand)]
pub enum ReplMcpVerb {
    /// Reload the config
    Reload,
    #[command(flatten)]
    Shared(McpVerb),
    /// Test a server and add it; with no name, list the catalog
    Add(Box<AddArgs>),
    /// Remove a server, with its pins, rules and secrets
    Remove(RemoveArgs),
}

// The verbs of `weir mcp`.
#[derive(Debug, Subcommand)]
pub enum CommandLineMcpVerb {
    #[command(flatten)]
    Shared(McpVerb),
    /// Call a tool, through the approval gate
    Call {
        /// SERVER TOOL or mcp_SERVER_TOOL, and then NAME=VALUE… or one JSON object
        #[arg(required = true, value_name = "WORD")]
        words: Vec<String>,
        #[command(flatten)]
        gate: GateFlags,
    },
    /// Test a server and add it to the config; with no name, list the catalog
    Add(AddArgs),
    /// Remove a server from the config, with its pins, rules and secrets
    Remove(RemoveArgs),
    /// Copy servers from Claude, Cursor, VS Code or Codex, without starting them
    Import {
        /// A file, or claude, cursor, vscode or codex; by default all four
        from: Vec<PathBuf>,
        /// Only say what would be added
        #[arg(long)]
        dry_run: bool,
    },
    /// Store or replace a server's secret, which is read from the terminal or stdin
    Secret { server: String, name: String },
    /// Run as an MCP server on stdio, with a tool for each agent
    Serve(TurnFlags),
}

// The arguments of `mcp remove`.
#[derive(Debug, Args)]
pub struct RemoveArgs {
    pub server: String,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

// The arguments of `mcp add`.
#[derive(Debug, Args)]
pub struct AddArgs {
    /// The server's name, which makes its tools mcp_NAME_…; alone, it picks a server from the
    /// catalog
    pub name: Option<String>,
    /// A URL, a name from the catalog, or after -- a command and its arguments
    pub target: Vec<String>,
    /// The same as giving the URL after the name
    #[arg(long, conflicts_with = "target")]
    pub url: Option<String>,
    /// stdio, http or sse
    #[arg(short, long)]
    pub transport: Option<String>,
    /// An environment variable for the command; a credential is stored outside the config
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// A header for the URL; a credential is stored outside the config
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    pub header: Vec<String>,
    /// Read this secret from the terminal or stdin; it fills ${NAME}, or becomes an environment
    /// variable or the bearer token
    #[arg(long, value_name = "NAME")]
    pub secret: Vec<String>,
    /// The tier of its tools; by default they are destructive, so weir asks first
    #[arg(long, value_name = "TIER")]
    pub risk: Option<String>,
    /// Tags for its tools: untrusted_input, sensitive, egress
    #[arg(long, value_name = "TAG,TAG", value_delimiter = ',')]
    pub tags: Vec<String>,
    /// The folder that the command starts in; by default an empty one
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<String>,
    /// Add it without testing the connection
    #[arg(long)]
    pub no_test: bool,
}
