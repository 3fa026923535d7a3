//! Whether the config's tags let outside content, sensitive data and a way out meet with nobody asked.

use crate::{
    config::{Config, Server, Tag},
    policy::{self, CallFacts, Decision, Intake, McpServer, Policy, Reach, Target},
    types::{NamePattern, ToolName},
};

/// No server has been asked yet, so a name like no other stands for the tools that a prefix covers.
const ANY_ENDING: &str = "-0-";

/// What is wrong, if the tools that would run unasked carry all three tags.
pub fn trifecta(config: &Config, policy: &Policy) -> Option<String> {
    let servers =
        config.servers.iter().filter(|server| server.enabled && !server.tools.tags.is_empty());
    let unasked: Vec<_> =
        servers.flat_map(|server| unasked_tools(server, config, policy)).collect();
    let example = |tag: Tag| {
        let (name, _) = unasked.iter().find(|(_, tags)| tags.contains(&tag))?;
        Some(format!("{tag} ({})", name.replace(ANY_ENDING, "*")))
    };
    let examples: Vec<String> = Tag::ALL.into_iter().map(example).collect::<Option<_>>()?;
    (!policy.allow_trifecta).then(|| {
        format!(
            "tools that would run unasked make a trifecta: {}. Text from outside could have sensitive data sent away.\n\
             Raise the tier of one, leave it out, or accept that with --allow-trifecta or `policy.allow_trifecta`.",
            examples.join(", ")
        )
    })
}

/// One name for each way that the patterns of the config and of the rules can treat a tool.
fn unasked_tools(server: &Server, config: &Config, policy: &Policy) -> Vec<(ToolName, Vec<Tag>)> {
    let example = |pattern: &NamePattern| pattern.to_string().replace('*', ANY_ENDING);
    let prefix = ToolName::prefix_of(&server.ns);
    let of_rules = policy.rules.iter().filter_map(|rule| match &rule.target {
        Target::Tool(pattern) => example(pattern).strip_prefix(&prefix).map(String::from),
        _ => None,
    });
    let namespaces: Vec<&str> = config.servers.iter().map(|server| server.ns.as_str()).collect();
    let facts = McpServer {
        name: server.name.clone(),
        ns: server.ns.clone(),
        identity: server.identity(),
        is_tracked: false,
    };
    let runs = |own: String| {
        let (tool, tags) =
            (ToolName::of_mcp_tool(&server.ns, &own, &namespaces), server.tools.tags(&own));
        let reach = Reach::Mcp {
            server: facts.clone(),
            host: server.host(),
            tags: tags.clone(),
            aliases: Vec::new(),
        };
        let call = CallFacts {
            role: &crate::policy::Role::default(),
            tool: &tool,
            tier: server.tools.tier(&own),
            reach: &reach,
            secret: None,
            actor: policy::Actor::Model,
            is_configured: false,
        };
        let is_there = server.tools.permits(&own)
            && !config.disabled_tools.iter().any(|pattern| pattern.matches(&tool));
        (is_there && policy::decide(policy, &Intake::default(), &call) == Decision::Run)
            .then_some((tool, tags))
    };
    server.tools.patterns().map(example).chain(of_rules).filter_map(runs).collect()
}
