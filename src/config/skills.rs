//! The `skills` section.

use super::Server;
use crate::{
    skills::{Home, Skill, SkillSource, Skills, emits},
    types::NamePattern,
    yaml::{Field, Table},
};

pub(super) fn read(section: Option<Field<'_>>, servers: &[Server]) -> Skills {
    let mut table = Table::of(section);
    let max_loaded = table.read("max_loaded", Field::count).unwrap_or(8);
    let max_bytes = table.read("max_bytes", Field::count).unwrap_or(32_768);
    let sources = table
        .take("sources")
        .iter()
        .flat_map(Field::items)
        .filter_map(|entry| read_source(&entry, servers, max_bytes))
        .collect();
    let mut skills = Skills { all: Vec::new(), sources, max_loaded, max_bytes };
    for field in table.take("define").iter().flat_map(Field::items) {
        let mut record = field.table();
        let [name, description, body] = ["name", "description", "body"]
            .map(|key| record.read(key, Field::text).unwrap_or_default());
        let skill = Skill {
            emits: emits(&mut record),
            ..Skill::new(name, description, body, Home::Config)
        };
        record.finish();
        match skill.checked(max_bytes) {
            Ok(skill) if skills.find(&skill.name).is_some() => {
                field.reject("its name is given twice; rename one")
            }
            Ok(skill) => skills.all.push(skill.into()),
            Err(problem) => field.reject(problem),
        }
    }
    table.finish();
    skills
}

fn read_source(entry: &Field<'_>, servers: &[Server], max_bytes: usize) -> Option<SkillSource> {
    let mut table = entry.table();
    let server = table.take("server").or_else(|| entry.mistake("needs a `server`"));
    let ways = [("auto", (true, true)), ("prompts", (true, false)), ("resources", (false, true))];
    let (takes_prompts, takes_resources) =
        table.read("discover", |field| field.word(&ways)).unwrap_or(ways[0].1);
    let patterns = |field: &Field<'_>| field.one_or_more().iter().map(Field::parse).collect();
    let filter = table.read("filter", patterns).unwrap_or(vec![NamePattern::ALL]);
    table.finish();
    let name = server.as_ref()?.text()?;
    // Only a warning, since the server may have been removed, or come from a flag.
    if servers.iter().all(|server| server.name != name) {
        server?.warn(format!("there is no server `{name}` in the config"));
    }
    Some(SkillSource { server: name.into(), takes_prompts, takes_resources, filter, max_bytes })
}
