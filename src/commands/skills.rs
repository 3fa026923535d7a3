//! `/skills` and `weir skills`.

use crate::{
    commands::table::SkillLookVerb,
    engine::{Conversation, Fired},
    error::Result,
    render::{Report, Tone},
    skills::Home,
};

/// Lists the skills, or shows one.
pub fn look(conversation: &Conversation, verb: &SkillLookVerb) -> Result<Report> {
    match verb {
        SkillLookVerb::List => Ok(list(conversation)),
        SkillLookVerb::Show { name } => show(conversation, name),
    }
}

pub fn list(conversation: &Conversation) -> Report {
    let skills = conversation.tools.skills().all;
    if skills.is_empty() {
        let example = conversation.engine.config().vars.folder().join("skills/NAME/SKILL.md");
        return Report::of(
            Tone::Plain,
            format!("There are no skills. Write one as {}.", example.display()),
        );
    }
    Report::default().table(skills.iter().map(|skill| {
        [(Tone::Strong, skill.name.clone()), (Tone::Plain, skill.description.replace('\n', " "))]
    }))
}

fn show(conversation: &Conversation, name: &str) -> Result<Report> {
    let skill = conversation.tools.skills().named(name)?;
    let mut facts = match &skill.home {
        Home::Config => format!(" · from {}", conversation.engine.config().source.path.display()),
        Home::Folder(path) | Home::File(path) => format!(" · from {}", path.display()),
        Home::Server(server) => format!(" · from the MCP server {server}"),
    };
    facts.extend(skill.emits.iter().map(|event| format!(" · emits {event}")));
    let title = Report::default().line([(Tone::Strong, skill.name.clone()), (Tone::Faint, facts)]);
    Ok(title.text(Tone::Plain, format!("{}\n\n{}", skill.description, skill.body)))
}

pub fn fired(Fired { events, posted }: &Fired) -> Report {
    let nobody = if posted.queued + posted.dropped == 0 {
        ", which no hook or automation waits for"
    } else {
        ""
    };
    Report::of(Tone::Faint, format!("Published {}{nobody}.", events.join(", ")))
}
