//! Reading the YAML that users write, and changing one value of it without touching the rest.

mod edit;
mod front_matter;
mod reader;
pub mod tree;

pub use edit::with_value;
pub use front_matter::split_front_matter;
pub use reader::{Diagnostics, Field, Table};
pub use tree::Node;
