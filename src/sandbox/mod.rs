//! Every child process. None is confined yet, but none outlives weir.

mod child;
mod git;
pub mod keeper;
mod shell;

pub use child::{Child, Program};
pub use git::git;
pub use shell::{End, Shell};
