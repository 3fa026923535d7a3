//! `/skills` and `weir skills`.

use super::{Report, Tone};
use crate::{
    config::Config,
    error::{Error, Result},
    text,
};

/// `words` follow the command's name.
pub fn skills(config: &Config, words: &[&str]) -> Result<Report> {
    match words {
        [] | ["list"] => Ok(list(config)),
        ["show", name] => show(config, name),
        _ => Err(Error::usage("usage: skills [list | show NAME]")),
    }
}

fn list(config: &Config) -> Report {
    if config.skills.all.is_empty() {
        let example = config.vars.folder().join("skills/NAME/SKILL.md");
        return Report::of(
            Tone::Plain,
            format!("There are no skills. Write one as {}.", example.display()),
        );
    }
    Report::default().table(config.skills.all.iter().map(|skill| {
        [(Tone::Strong, skill.name.clone()), (Tone::Plain, skill.description.replace('\n', " "))]
    }))
}

fn show(config: &Config, name: &str) -> Result<Report> {
    let skill = config.skills.find(name).ok_or_else(|| {
        let known: Vec<&str> = config.skills.all.iter().map(|skill| skill.name.as_str()).collect();
        let advice = if known.is_empty() {
            "there are none".into()
        } else {
            text::did_you_mean(name, &known)
        };
        Error::usage(format!("there is no skill `{name}`; {advice}"))
    })?;
    let place = skill.folder.as_ref().unwrap_or(&config.source.path).display();
    let title = Report::default()
        .line([(Tone::Strong, skill.name.clone()), (Tone::Faint, format!(" · from {place}"))]);
    Ok(title.text(Tone::Plain, format!("{}\n\n{}", skill.description, skill.body)))
}
