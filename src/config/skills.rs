//! The `skills` section.

use super::ServerConfig;
use crate::{
    skills::{Skill, SkillLocation, SkillSource, Skills, read_emits},
    types::NamePattern,
    yaml::{Field, Table},
};

/// Reads the `skills` section. Skills in folders are added afterwards.
pub(super) fn read(section: Option<Field<'_>>, servers: &[ServerConfig]) -> Skills {
    let mut table = Table::of(section);
    let max_loaded = table.read("max_loaded", Field::count).unwrap_or(8);
    let max_bytes = table.read("max_bytes", Field::count).unwrap_or(131_072);
    let sources = table.read_each("sources", |entry| read_source(entry, servers, max_bytes));
    let mut skills = Skills { all: Vec::new(), sources, max_loaded, max_bytes };
    for field in table.take("define").iter().flat_map(Field::items) {
        let mut record = field.table();
        let [name, description, body] = ["name", "description", "body"]
            .map(|key| record.read(key, Field::text).unwrap_or_default());
        let mut skill = Skill::new(name, description, body, SkillLocation::Config);
        skill.emits = read_emits(&mut record);
        record.finish();
        match skill.validate(max_bytes) {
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

fn read_source(
    entry: &Field<'_>,
    servers: &[ServerConfig],
    max_bytes: usize,
) -> Option<SkillSource> {
    let mut table = entry.table();
    let server = table.take("server").or_else(|| entry.fail("needs a `server`"));
    let modes = [("auto", (true, true)), ("prompts", (true, false)), ("resources", (false, true))];
    let (takes_prompts, takes_resources) =
        table.read("discover", |field| field.one_of(&modes)).unwrap_or(modes[0].1);
    let patterns = |field: &Field<'_>| field.one_or_more().iter().map(Field::parse).collect();
    let filter = table.read("filter", patterns).unwrap_or(vec![NamePattern::ALL]);
    table.finish();
    let name = server.as_ref()?.text()?;
    // Only a warning, since the server may have been removed, or come from a flag.
    if servers.iter().all(|server| server.name != name) {
        server?.warn(super::server::no_such_server(name, servers));
    }
    Some(SkillSource { server: name.into(), takes_prompts, takes_resources, filter, max_bytes })
}
