//! Reading the YAML that users write, and changing one value of it without touching the rest.

pub mod block;
mod reader;
pub mod tree;

pub use reader::{Field, Findings, Table};
pub use tree::Node;
