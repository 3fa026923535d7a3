//! Tool contracts: the keys `search`, `knowledge` and `tools.overrides`.

use super::{ArgumentMapping, ServerConfig};
use crate::{text, yaml::Field};

/// A tool that weir defines for the model, and that any server's tool can serve.
#[derive(Debug)]
pub struct ContractKind {
    pub name: &'static str,
    pub description: &'static str,
    /// The first one is a call's subject.
    pub parameters: &'static [ContractParameter],
    /// The server's tool that serves it, unless the config names another.
    default_tool: Option<&'static str>,
}

/// One parameter of a contract. `kind` is its JSON Schema type.
#[derive(Debug)]
pub struct ContractParameter {
    pub name: &'static str,
    pub kind: &'static str,
    pub description: &'static str,
    pub is_required: bool,
}

const fn required_text(name: &'static str, description: &'static str) -> ContractParameter {
    ContractParameter { name, kind: "string", description, is_required: true }
}

const SEARCH_PARAMETERS: &[ContractParameter] = &[
    required_text("query", "What to look for"),
    ContractParameter {
        name: "limit",
        kind: "integer",
        description: "The most results to return",
        is_required: false,
    },
];

const WEB_SEARCH: ContractKind = ContractKind {
    name: "web_search",
    description: "Search the web.",
    parameters: SEARCH_PARAMETERS,
    default_tool: Some("search.query"),
};

const WEB_FETCH: ContractKind = ContractKind {
    name: "web_fetch",
    description: "Fetch a web page as text.",
    parameters: &[required_text("url", "An http or https URL")],
    default_tool: None,
};

const KNOWLEDGE: [&ContractKind; 3] = [
    &ContractKind {
        name: "knowledge_search",
        description: "Search the user's knowledge base.",
        parameters: SEARCH_PARAMETERS,
        default_tool: Some("knowledge.search"),
    },
    &ContractKind {
        name: "knowledge_get",
        description: "Read one document of the user's knowledge base.",
        parameters: &[required_text("id", "Its id or URI, from a search or a list")],
        default_tool: Some("knowledge.get"),
    },
    &ContractKind {
        name: "knowledge_list",
        description: "List the documents of the user's knowledge base.",
        parameters: &[ContractParameter {
            is_required: false,
            ..required_text("prefix", "Only those whose id starts with this")
        }],
        default_tool: Some("knowledge.list"),
    },
];

impl ContractKind {
    /// Whether the tool `name` exists only where a server serves it.
    pub fn needs_server(name: &str) -> bool {
        KNOWLEDGE.iter().chain([&&WEB_SEARCH]).any(|kind| kind.name == name)
    }

    /// Every contract that weir has.
    pub const ALL: [&Self; 5] = [&WEB_SEARCH, &WEB_FETCH, KNOWLEDGE[0], KNOWLEDGE[1], KNOWLEDGE[2]];

    /// Returns the contract that the model calls `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|kind| kind.name == name)
    }

    /// Whether it fetches the page at its `url`, so that the rules about hosts apply.
    pub fn fetches_a_page(&self) -> bool {
        self.name == WEB_FETCH.name
    }

    /// Whether it is the contract of the key `search`.
    pub fn is_web_search(&self) -> bool {
        self.name == WEB_SEARCH.name
    }
}

/// A contract that one server serves.
#[derive(Debug, Clone)]
pub struct Contract {
    pub kind: &'static ContractKind,
    /// The server's own name for the tool that serves it.
    pub tool: String,
    pub arguments: ArgumentMapping,
}

/// Reads the three keys, and gives each contract to the server that serves it. An override replaces
/// what `search` or `knowledge` says of the same contract.
pub(super) fn read(
    search: Option<Field<'_>>,
    knowledge: Option<Field<'_>>,
    overrides: Option<Field<'_>>,
    servers: &mut [ServerConfig],
) {
    if let Some(entry) = search {
        read_one(&WEB_SEARCH, &entry, servers);
    }
    if let Some(entry) = knowledge {
        let mut table = entry.table();
        let server = find_server(&entry, table.take("server"), servers);
        for field in ["tool", "arguments"].into_iter().filter_map(|key| table.take(key)) {
            field.reject("set it for each tool, as in `tools.overrides.knowledge_search`");
        }
        table.finish();
        if let Some(index) = server {
            for kind in KNOWLEDGE {
                let tool = kind.default_tool.unwrap_or_default().into();
                let arguments = ArgumentMapping::ByName;
                servers[index].contracts.push(Contract { kind, tool, arguments });
            }
        }
    }
    for (name, entry) in overrides.iter().flat_map(Field::entries) {
        match ContractKind::named(name) {
            Some(kind) => read_one(kind, &entry, servers),
            None => {
                let advice = text::did_you_mean(name, &ContractKind::ALL.map(|kind| kind.name));
                entry.reject(format!("a server cannot serve `{name}`; {advice}"));
            }
        }
    }
}

/// Reads `{server, tool, arguments}`.
fn read_one(kind: &'static ContractKind, entry: &Field<'_>, servers: &mut [ServerConfig]) {
    let mut table = entry.table();
    let server = find_server(entry, table.take("server"), servers);
    let tool = match table.take("tool") {
        Some(field) => field.text().and_then(|tool| {
            if tool.trim().is_empty() || tool.contains('*') {
                return field.fail("write the server's own name for one tool");
            }
            Some(tool)
        }),
        None => {
            kind.default_tool.or_else(|| entry.fail("add `tool`, which names the server's tool"))
        }
    };
    let arguments = ArgumentMapping::read(table.take("arguments"), kind);
    table.finish();
    let (Some(index), Some(tool)) = (server, tool) else { return };
    for server in servers.iter_mut() {
        server.contracts.retain(|earlier| earlier.kind.name != kind.name);
    }
    let server = &mut servers[index];
    if !server.tools.permits(tool) {
        let (contract, server) = (kind.name, &server.name);
        entry.warn(format!(
            "there is no {contract}, since `allow` or `exclude` of {server} hides {tool}"
        ));
    }
    server.contracts.push(Contract { kind, tool: tool.into(), arguments });
}

/// Returns the index of the server that `name` names. Only the user's own servers count, so that a
/// project cannot supply one.
fn find_server(
    entry: &Field<'_>,
    name: Option<Field<'_>>,
    servers: &[ServerConfig],
) -> Option<usize> {
    let field = name.or_else(|| entry.fail("add `server`, which names one of `mcp.servers`"))?;
    let wanted = field.text()?;
    let position = servers.iter().position(|server| server.name == wanted);
    position.or_else(|| field.fail(super::server::no_such_server(wanted, servers)))
}
