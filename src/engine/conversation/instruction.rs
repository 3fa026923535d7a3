//! Looks up the instruction of an agent that takes it from an MCP server.

use super::Conversation;
use crate::{
    config::{AgentConfig, Instruction},
    error::{Error, ErrorKind, Result},
    policy::Role,
};

impl Conversation {
    /// Returns `role` with its agent's instruction as text. A turn keeps that text to its end, whatever
    /// becomes of the server. It fails if there is none, since the agent must not run without it.
    pub async fn with_instruction(&self, role: &Role) -> Result<Role> {
        let AgentConfig { name, instruction, .. } = &*role.agent;
        let Instruction::Resource { server, uri } = instruction else { return Ok(role.clone()) };
        let text = self.pinned_instruction(role, server, uri).await.map_err(|why| {
            let problem =
                format!("the agent {name} cannot run without its instruction, {instruction}");
            Error::new(ErrorKind::MissingServer, problem).because(why)
        })?;
        let agent = AgentConfig { instruction: Instruction::Text(text), ..(*role.agent).clone() };
        Ok(Role { agent: agent.into(), parent: role.parent.clone() })
    }

    async fn pinned_instruction(&self, role: &Role, name: &str, uri: &str) -> Result<String> {
        let server = self.project.hub.servers().into_iter().find(|server| server.name == name);
        let server = server.ok_or_else(|| Error::failed("the config no longer has that server"))?;
        let refusal =
            self.engine.policy().reason_to_block_resources(role, &server.config().aliases);
        if let Some(reason) = refusal {
            return Err(Error::failed(reason.to_string()));
        }
        server.agent_instruction(uri).await
    }
}
