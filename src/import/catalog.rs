//! The servers that `weir mcp add` knows by name.

use crate::yaml::{Node, tree};

pub struct Suggestion {
    pub name: String,
    pub about: String,
    pub entry: Node,
}

pub fn catalog() -> Vec<Suggestion> {
    let tree = tree::parse(include_str!("../../assets/catalog.yaml")).expect("the catalog is YAML");
    let suggestion = |(name, node): &(String, Node)| {
        let about = node.get(&["about"])?.text()?.into();
        Some(Suggestion { name: name.clone(), about, entry: node.get(&["entry"])?.clone() })
    };
    tree.entries().iter().filter_map(suggestion).collect()
}
