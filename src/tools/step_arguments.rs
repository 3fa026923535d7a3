//! Checks the arguments that workflows give to built-in tools, when the config is loaded.

use super::{
    builtin::{Builtin, Parameter},
    edit::{EditFile, WriteFile},
    patch::ApplyPatch,
    read::{ListFiles, ReadFile, Search},
    web::WebFetch,
};
use crate::{
    config::Config,
    error::{Error, Result},
    hooks::{AutomationAction, StepAction, StepTool, ToolStep},
    text,
};

/// The config's own reader checks `run_shell`, of which a step may use only a part.
const PARAMETERS_OF_TOOLS: [(&str, &[Parameter]); 7] = [
    (ReadFile::NAME, ReadFile::PARAMETERS),
    (ListFiles::NAME, ListFiles::PARAMETERS),
    (Search::NAME, Search::PARAMETERS),
    (WriteFile::NAME, WriteFile::PARAMETERS),
    (EditFile::NAME, EditFile::PARAMETERS),
    (ApplyPatch::NAME, ApplyPatch::PARAMETERS),
    (WebFetch::NAME, WebFetch::PARAMETERS),
];

/// Fails if a step gives a built-in tool an argument that it does not have, or omits a required one.
pub fn check_step_arguments(config: &Config) -> Result<()> {
    for (automation_index, automation) in config.automations.iter().enumerate() {
        let AutomationAction::Steps(steps) = &automation.action else { continue };
        for (step_index, step) in steps.iter().enumerate() {
            if let StepAction::Tool(step) = &step.action
                && let Some(problem) = find_problem(step)
            {
                let file = config.source.path.display();
                let key = format!("automations[{automation_index}].steps[{step_index}].arguments");
                return Err(Error::usage(format!("{file}: {key}: {problem}")));
            }
        }
    }
    Ok(())
}

fn find_problem(step: &ToolStep) -> Option<String> {
    let StepTool::Named(tool) = &step.tool else { return None };
    let (_, parameters) = PARAMETERS_OF_TOOLS.iter().find(|(name, _)| tool == name)?;
    let known = Vec::from_iter(parameters.iter().map(|parameter| parameter.name));
    let given = Vec::from_iter(step.arguments.iter().map(|(name, _)| name.as_str()));
    if let Some(unknown) = given.iter().find(|name| !known.contains(name)) {
        return Some(format!("{tool} has no `{unknown}`; {}", text::did_you_mean(unknown, &known)));
    }
    let missing = parameters.iter().find(|one| one.is_required && !given.contains(&one.name))?;
    Some(format!("{tool} needs `{}`", missing.name))
}
