//! Reading the YAML that users write, and changing one value of it without touching the rest.

mod edit;
mod reader;
pub mod tree;

pub use edit::with_value;
pub use reader::{Diagnostics, Field, Table};
pub use tree::Node;
