//! Starts `weir acp`.

use std::path::Path;

use super::{args::Args, exit::Exit, run_with_signals};
use crate::{
    commands::table::TurnFlags,
    engine::ResumeChoice,
    error::{Error, Result},
    frontend::acp,
};

/// Serves an editor. The flags apply to each of its sessions.
pub fn run(flags: &TurnFlags, args: &Args) -> Result<Exit> {
    let options = args.options();
    if options.local || options.resume != ResumeChoice::Nothing {
        return Err(Error::usage("--local, -c and --resume do not work with weir acp")
            .hint("Name the model with -m, and resume sessions in the editor."));
    }
    let load_setup = |folder: &Path, servers| {
        Ok((args.load_setup_in(folder, servers)?, flags.apply_to(args.options())))
    };
    run_with_signals(async |signals| {
        acp::run(&load_setup, signals).await;
        Ok(Exit::Success)
    })
}
