//! The events that tell hooks and automations what became of a source of skills.

use serde_json::{Value, json};

use super::{McpOffer, Server};
use crate::{
    error::Error,
    hooks::{HookEvent, Topic},
};

impl Server {
    /// Publishes `skills.discovered`, unless `earlier` had the same skills.
    pub(super) fn publish_discovered_skills(&self, offer: &McpOffer, earlier: Option<&McpOffer>) {
        let names = |offer: &McpOffer| Value::from_iter(offer.skills.iter().map(|one| &*one.name));
        if earlier.map(names) != Some(names(offer)) {
            let fields = json!({"server": self.name, "skills": names(offer)});
            self.publish_about_skills(Topic::SkillsDiscovered, fields);
        }
    }

    /// Publishes `skills.source.unavailable`.
    pub(super) fn publish_unavailable_skills(&self, why: &Error) {
        // The lines after the first are the server's own stderr.
        let fields = json!({"server": self.name, "why": why.clone().first_line().to_string()});
        self.publish_about_skills(Topic::SkillSourceUnavailable, fields);
    }

    fn publish_about_skills(&self, topic: Topic, fields: Value) {
        if !self.config().uses.skills.is_empty() {
            self.context.automation_queue.post(HookEvent::new(topic, &self.name, fields).into());
        }
    }
}
