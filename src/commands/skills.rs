//! `/skills` and `weir skills`.

use crate::{
    commands::table::SharedSkillVerb,
    engine::{Conversation, FiredSkill},
    error::Result,
    render::{Report, Tone},
    skills::SkillLocation,
    text,
};

/// Lists the skills, or shows one.
pub fn list_or_show(conversation: &Conversation, verb: &SharedSkillVerb) -> Result<Report> {
    match verb {
        SharedSkillVerb::List => Ok(list(conversation)),
        SharedSkillVerb::Show { name } => show(conversation, name),
    }
}

/// Lists each skill's name and description.
pub fn list(conversation: &Conversation) -> Report {
    let skills = conversation.tools.skills().all;
    if skills.is_empty() {
        let example = conversation.engine.config().vars.folder().join("skills/NAME/SKILL.md");
        return Report::plain(format!("There are no skills. Write one as {}.", example.display()));
    }
    Report::default().table(skills.iter().map(|skill| {
        [(Tone::Strong, skill.name.clone()), (Tone::Plain, skill.description.replace('\n', " "))]
    }))
}

fn show(conversation: &Conversation, name: &str) -> Result<Report> {
    let skill = conversation.tools.skills().named(name)?;
    let mut facts = match &skill.location {
        SkillLocation::Config => {
            format!(" · from {}", conversation.engine.config().source.path.display())
        }
        SkillLocation::Folder(path) | SkillLocation::File(path) => {
            format!(" · from {}", path.display())
        }
        SkillLocation::Server(server) => format!(" · from the MCP server {server}"),
    };
    facts.extend(skill.emits.iter().map(|event| format!(" · emits {event}")));
    let title = Report::default().line([(Tone::Strong, skill.name.clone()), (Tone::Faint, facts)]);
    Ok(title.text(Tone::Plain, format!("{}\n\n{}", skill.description, skill.body)))
}

/// Returns a skill's body with `arguments` filled in. The commands that it embeds are not run.
pub fn fill_in(conversation: &Conversation, name: &str, arguments: &[String]) -> Result<String> {
    let skill = conversation.tools.skills().named(name)?;
    let body = skill.body_filled_with_words(arguments, conversation.project.workspace.root());
    Ok(text::printable(&body.replace("\r\n", "\n")) + "\n")
}

/// Reports the events that firing a skill has published.
pub fn describe_fired(FiredSkill { events, posted }: &FiredSkill) -> Report {
    let has_listener = posted.queued + posted.dropped > 0;
    let remark = if has_listener { "" } else { ", which no hook or automation waits for" };
    Report::faint(format!("Published {}{remark}.", events.join(", ")))
}
