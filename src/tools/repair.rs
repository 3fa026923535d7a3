//! Repairs the arguments of a built-in tool where a model's slip has only one meaning. Most slips
//! are the names and forms that other coding agents use.
//!
//! What is not plainly one of the tool's arguments stays as it is, so that the call fails with an
//! error that names it.

use std::path::Path;

use serde_json::{Value, json};

use super::builtin::Parameter;
use crate::types::JsonMap;

/// Each parameter with its other names, which are written as [`simplified`] returns them.
const OTHER_NAMES: [(&str, &str); 22] = [
    ("path", "filepath absolutepath file filename targetfile notebookpath dirpath directory dir"),
    ("offset", "startline lineoffset"),
    ("limit", "headlimit maxlines nlines maxresults totalmaxmatches"),
    ("content", "contents filetext text"),
    ("old", "oldstring oldtext oldstr"),
    ("new", "newstring newtext newstr"),
    ("all", "replaceall allowmultiple"),
    ("pattern", "query regex"),
    ("glob", "include includepattern filepattern globpattern pattern"),
    ("context", "c contextlines"),
    ("files_only", "namesonly fileswithmatches"),
    ("command", "cmd"),
    ("background", "runinbackground isbackground"),
    ("tty", "pty"),
    ("id", "jobid sessionid shellid bashid taskid"),
    ("input", "patch patchtext chars"),
    ("url", "uri"),
    ("steps", "todos plan"),
    ("prompt", "task message"),
    ("agent", "subagenttype agenttype"),
    ("name", "skill"),
    ("arguments", "args"),
];

/// Other agents' arguments that only explain a call, or choose how its output is presented.
const WITHOUT_EFFECT: &str = "description explanation justification instruction n format prompt yieldtimems maxoutputtokens login prefixrule";

/// Returns the arguments of a call to `tool` as its parameters want them. `start` is the folder in
/// which commands run.
pub fn repair(tool: &str, parameters: &[Parameter], given: &JsonMap, start: &Path) -> JsonMap {
    let names = Vec::from_iter(parameters.iter().map(|parameter| parameter.name));
    let mut call = Repair { arguments: with_own_names(&names, given), names };
    for parameter in parameters.iter().filter(|parameter| parameter.kind != "string") {
        if let Some(value) = call.arguments.get_mut(parameter.name) {
            *value = unquoted(value);
        }
    }
    match tool {
        "read_file" => call.repair_line_range(),
        "search" => call.repair_search(),
        "write_file" => call.repair_content(),
        "edit_file" => call.repair_edits(),
        "run_shell" => call.repair_command(start),
        "web_fetch" => drop(call.take("timeout", Value::as_f64)),
        "plan" => call.repair_steps(),
        "ask_user" => call.repair_question(),
        _ => {}
    }
    let Repair { mut arguments, names } = call;
    arguments.retain(|name, value| {
        names.contains(&name.as_str()) || !(value.is_null() || is_among(name, WITHOUT_EFFECT))
    });
    arguments
}

/// Returns `given` with each other name of a parameter in `names` replaced by the parameter's own.
/// A name stays if that would put a second value in the place of a different one.
pub fn with_own_names(names: &[&str], given: &JsonMap) -> JsonMap {
    let mut renamed = given.clone();
    for (name, value) in given.iter().filter(|(name, _)| !names.contains(&name.as_str())) {
        let is_meant = |own: &&&str| {
            simplified(own) == simplified(name)
                || OTHER_NAMES.iter().any(|(known, others)| known == *own && is_among(name, others))
        };
        if let Some(&own) = names.iter().find(is_meant)
            && renamed.get(own).is_none_or(|other| other.is_null() || other == value)
        {
            renamed.shift_remove(name);
            renamed.insert(own.into(), value.clone());
        }
    }
    renamed
}

/// Returns the form that `file_path`, `filePath` and `file-path` have in common.
fn simplified(name: &str) -> String {
    name.replace(['_', '-'], "").to_ascii_lowercase()
}

fn is_among(name: &str, simplified_names: &str) -> bool {
    let name = simplified(name);
    simplified_names.split(' ').any(|listed| listed == name)
}

/// Returns the JSON in a string, since models often quote numbers and Booleans.
fn unquoted(value: &Value) -> Value {
    let parse =
        |text: &str| text.parse().ok().or(text.to_lowercase().parse().ok().map(Value::Bool));
    match value.as_str().and_then(parse).unwrap_or_else(|| value.clone()) {
        // Some providers send every number with a decimal point.
        whole if whole.is_f64() && whole.as_f64().is_some_and(|n| n >= 0.0 && n.fract() == 0.0) => {
            (whole.as_f64().unwrap_or_default() as u64).into()
        }
        other => other,
    }
}

/// A call's arguments while they are being repaired.
struct Repair<'a> {
    arguments: JsonMap,
    /// The names of the tool's own parameters.
    names: Vec<&'a str>,
}

impl Repair<'_> {
    /// Removes another agent's argument that has one of these names, if `read` understands it.
    fn take<T>(&mut self, others: &str, read: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let (name, value) = self.arguments.iter().find_map(|(name, value)| {
            let is_meant = !self.names.contains(&name.as_str()) && is_among(name, others);
            let understood = || read(value).or_else(|| read(&unquoted(value)));
            Some((name.clone(), is_meant.then(understood)??))
        })?;
        self.arguments.shift_remove(&name);
        Some(value)
    }

    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.arguments.insert(name.into(), value.into());
    }

    fn get(&self, name: &str) -> &Value {
        self.arguments.get(name).unwrap_or(&Value::Null)
    }

    fn repair_line_range(&mut self) {
        let first = self.get("offset").as_u64().unwrap_or(1).max(1);
        if let Some(more) = self.take("endline", |last| last.as_u64()?.checked_sub(first)) {
            self.set("limit", more + 1);
        }
    }

    fn repair_search(&mut self) {
        while let Some(lines) = self.take("a b after before", Value::as_u64) {
            self.set("context", lines.max(self.get("context").as_u64().unwrap_or(0)));
        }
        let is_files_only = |mode: &Value| match mode.as_str()? {
            "content" => Some(false),
            "files_with_matches" | "count" => Some(true),
            _ => None,
        };
        if let Some(is_files_only) = self.take("outputmode", is_files_only) {
            self.set("files_only", is_files_only);
        }
        self.take("multiline", |is_set| (is_set == false).then_some(()));
        let Some(mut pattern) = self.get("pattern").as_str().map(String::from) else { return };
        if self.take("literal fixedstrings", Value::as_bool) == Some(true) {
            pattern = regex::escape(&pattern);
        }
        let ignores_case = self.take("i ignorecase caseinsensitive", Value::as_bool);
        if self.take("casesensitive", Value::as_bool) == Some(false) || ignores_case == Some(true) {
            pattern.insert_str(0, "(?i)");
        }
        self.set("pattern", pattern);
    }

    fn repair_content(&mut self) {
        let path = Path::new(self.get("path").as_str().unwrap_or_default());
        let extension = path.extension().and_then(|ending| ending.to_str()).unwrap_or_default();
        let text = match (self.get("content"), extension) {
            (Value::Array(records), "jsonl" | "ndjson") if records.iter().all(Value::is_object) => {
                records.iter().map(|record| format!("{record}\n")).collect()
            }
            (record @ Value::Object(_), "jsonl" | "ndjson") => format!("{record}\n"),
            // In any other file, a list could as well be its lines.
            (json @ Value::Object(_), _) | (json @ Value::Array(_), "json") => {
                format!("{json:#}\n")
            }
            (word @ (Value::Number(_) | Value::Bool(_)), _) => word.to_string(),
            _ => return,
        };
        self.set("content", text);
    }

    fn repair_edits(&mut self) {
        self.take("expectedreplacements", |count| (count == 1).then_some(()));
        let Some(Value::Array(edits)) = self.arguments.get_mut("edits") else { return };
        for edit in edits.iter_mut().filter_map(Value::as_object_mut) {
            *edit = with_own_names(&["old", "new", "all"], edit);
        }
        if let [Value::Object(only)] = &edits.clone()[..]
            && only.keys().all(|name| self.get(name).is_null())
        {
            self.arguments.shift_remove("edits");
            self.arguments.extend(only.clone());
        }
    }

    fn repair_command(&mut self, start: &Path) {
        if let Some(milliseconds) = self.take("timeoutms", Value::as_u64) {
            self.set("timeout", milliseconds.div_ceil(1000));
        }
        self.take("sandboxpermissions", |wanted| (wanted == "use_default").then_some(()));
        let mut command = match self.get("command") {
            Value::String(command) => command.clone(),
            Value::Array(words) => {
                match words.iter().map(Value::as_str).collect::<Option<Vec<_>>>().as_deref() {
                    Some(["bash" | "sh" | "/bin/bash" | "/bin/sh", "-c" | "-lc", script]) => {
                        (*script).into()
                    }
                    Some(words) => Vec::from_iter(words.iter().copied().map(shell_word)).join(" "),
                    None => return,
                }
            }
            _ => return,
        };
        let folder =
            self.take("workdir cwd dirpath directory", |folder| folder.as_str().map(String::from));
        if let Some(folder) = folder.filter(|folder| start.join(folder) != start)
            && !command.trim().is_empty()
        {
            // After `&&`, only the first command of a list would depend on the folder.
            let is_list = command.replace("&&", "").contains([';', '&', '|', '\n']);
            let then = if is_list { " || exit\n" } else { " && " };
            let options_end = if folder.starts_with('-') { "./" } else { "" };
            command = format!("cd {options_end}{}{then}{command}", shell_word(&folder));
        }
        self.set("command", command);
    }

    fn repair_steps(&mut self) {
        let line = |step: &Value| {
            let text =
                ["content", "step", "description"].iter().find_map(|key| step[key].as_str())?;
            let mark = match step["status"].as_str() {
                Some("completed") => 'x',
                Some("in_progress") => '>',
                _ => ' ',
            };
            Some(format!("[{mark}] {text}"))
        };
        let steps = self.get("steps").as_array();
        if let Some(lines) = steps.and_then(|all| all.iter().map(line).collect::<Option<Vec<_>>>())
        {
            self.set("steps", lines.join("\n"));
        }
    }

    fn repair_question(&mut self) {
        let only = |questions: &Value| match &questions.as_array()?[..] {
            [only] if only["question"].is_string() => Some(only.clone()),
            _ => None,
        };
        if let Some(only) = self.take("questions", only) {
            self.set("question", only["question"].clone());
            self.set("options", only["options"].clone());
        }
        if let Some(Value::Array(options)) = self.arguments.get_mut("options") {
            for option in options.iter_mut().filter(|option| option["label"].is_string()) {
                *option = json!(option["label"]);
            }
        }
    }
}

/// Quotes `word` so that a shell reads it as one word with no special meaning.
fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,+@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
