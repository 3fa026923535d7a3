//! Checks for a trifecta: tools that run without asking and that, by their tags, together bring in
//! outside content, read sensitive data and send data out.

use crate::{
    config::{Config, ServerConfig, Tag},
    policy::{
        self, CallFacts, CallTarget, ContractFacts, ConversationFacts, Decision, McpServerFacts,
        Policy, RuleTarget,
    },
    types::{NamePattern, ToolName},
};

/// Replaces the `*` of a pattern to make an example tool name. No server has listed its tools yet,
/// so this unlikely name represents all the tools that the pattern matches.
const WILDCARD_STAND_IN: &str = "-0-";

/// Returns a description of the problem, if the tools that would run without asking have all three
/// tags between them.
pub fn find_trifecta(config: &Config, policy: &Policy) -> Option<String> {
    let servers =
        config.servers.iter().filter(|server| server.enabled && !server.tools.tags.is_empty());
    let tools: Vec<_> =
        servers.flat_map(|server| auto_approved_tools(server, config, policy)).collect();
    let example = |tag: Tag| {
        let (name, _) = tools.iter().find(|(_, tags)| tags.contains(&tag))?;
        Some(format!("{tag} ({})", name.replace(WILDCARD_STAND_IN, "*")))
    };
    let examples: Vec<String> = Tag::ALL.into_iter().map(example).collect::<Option<_>>()?;
    (!policy.allow_trifecta).then(|| {
        format!(
            "tools that would run without asking make a trifecta: {}. A prompt injection could use them to send your data out.\n\
              Raise the tier of one, disable it, or accept the risk with --allow-trifecta or `policy.allow_trifecta`.",
            examples.join(", ")
        )
    })
}

/// Returns example tools that would run without asking, with their tags. There is one example for
/// each pattern in the config and the rules, and for each contract.
fn auto_approved_tools(
    server: &ServerConfig,
    config: &Config,
    policy: &Policy,
) -> Vec<(ToolName, Vec<Tag>)> {
    let example = |pattern: &NamePattern| pattern.to_string().replace('*', WILDCARD_STAND_IN);
    let prefix = ToolName::prefix_of(&server.namespace);
    let of_rules = policy.rules.iter().filter_map(|rule| match &rule.target {
        RuleTarget::Tool(pattern) => example(pattern).strip_prefix(&prefix).map(String::from),
        _ => None,
    });
    let namespaces: Vec<&str> =
        config.servers.iter().map(|server| server.namespace.as_str()).collect();
    let facts = McpServerFacts {
        name: server.name.clone(),
        namespace: server.namespace.clone(),
        identity: server.identity(),
        is_tracked: false,
    };
    let runs = |(name, called_as): (String, Option<&'static str>)| {
        let tool = ToolName::of_mcp_tool(&server.namespace, &name, &namespaces);
        let tags = server.tools.tags(&name);
        let target = CallTarget::Mcp {
            server: facts.clone(),
            host: server.host(),
            tags: tags.clone(),
            aliases: Vec::new(),
            contract: ContractFacts { called_as, ..ContractFacts::default() },
        };
        let call = CallFacts {
            role: &crate::policy::Role::default(),
            tool: &tool,
            tier: server.tools.tier(&name),
            target: &target,
            secret: None,
            actor: policy::Actor::Model,
            is_configured: false,
        };
        let is_enabled = server.tools.permits(&name)
            && !config.disabled_tools.iter().any(|pattern| pattern.matches(&tool));
        (is_enabled
            && policy::decide(policy, &ConversationFacts::default(), &call) == Decision::Run)
            .then_some((tool, tags))
    };
    let direct = server.tools.patterns().map(example).chain(of_rules).map(|name| (name, None));
    let served =
        server.contracts.iter().map(|contract| (contract.tool.clone(), Some(contract.kind.name)));
    direct.chain(served).filter_map(runs).collect()
}
