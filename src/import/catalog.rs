//! The servers that `weir mcp add` knows by name.

use crate::yaml::{Node, tree};

/// One server of the catalog, with a description and its entry for the config.
pub struct CatalogEntry {
    pub name: String,
    pub about: String,
    pub entry: Node,
    /// For a search server, the config's `search` without its `server`.
    pub search: Option<Node>,
}

/// Returns the servers in `assets/catalog.yaml`.
pub fn catalog() -> Vec<CatalogEntry> {
    let tree = tree::parse(include_str!("../../assets/catalog.yaml")).expect("the catalog is YAML");
    let suggestion = |(name, node): &(String, Node)| {
        let about = node.get(&["about"])?.text()?.into();
        let entry = node.get(&["entry"])?.clone();
        Some(CatalogEntry {
            name: name.clone(),
            about,
            entry,
            search: node.get(&["search"]).cloned(),
        })
    };
    tree.entries().iter().filter_map(suggestion).collect()
}
