//! Finding the commands that a skill embeds, and putting the user's arguments in them as text.

use std::{ops::Range, path::Path, sync::LazyLock};

use regex::Regex;
use tree_sitter::{Node, Parser};

use super::{Skill, SkillArguments, SkillLocation};
use crate::{
    error::{Error, Result},
    text,
};

/// What surrounds a placeholder in a command, which decides how text is written there.
enum ShellContext<'a> {
    Unquoted,
    Quoted(char),
    HereDocument,
    /// A here-document in which the shell expands nothing.
    LiteralHereDocument {
        end_marker: &'a str,
    },
}

impl Skill {
    /// Returns each command that the body has as `` !`command` `` or in a block opened by ` ```! `,
    /// as it is written.
    pub fn embedded_commands(&self) -> Vec<&str> {
        static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?ms)(?:^|[ \t])!`([^`\n]+)`|^ *```![ \t]*\n(.+?)\n *```")
                .expect("the pattern is valid")
        });
        // A server's text is outside content, which must not choose commands.
        if matches!(self.location, SkillLocation::Server(_)) || !self.body.contains('!') {
            return Vec::new();
        }
        let found = COMMAND.captures_iter(&self.body);
        found.filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str())).collect()
    }

    /// Returns those commands with the arguments in them. Fails if the shell could not be made to
    /// take an argument as text.
    pub fn filled_commands(&self, arguments: SkillArguments<'_>) -> Result<Vec<String>> {
        let words = arguments.typed.map(text::split_quoted_words);
        let fill = |command| self.fill_command(command, words.as_deref(), arguments.project);
        self.embedded_commands().into_iter().map(fill).collect()
    }

    fn fill_command(&self, command: &str, typed: Option<&[String]>, root: &Path) -> Result<String> {
        let placeholders = self.placeholders_in(command, typed, root);
        let all_words = Vec::from_iter(placeholders.iter().map(|(_, words)| words.join(" ")));
        if could_run_as_arithmetic(&all_words.concat(), command) {
            return Err(self.refusal(&all_words.join(" "), "the shell could evaluate it there"));
        }
        // The parser would take a placeholder for one of the shell's own variables.
        let mut outline = command.to_owned();
        for (range, _) in &placeholders {
            outline.replace_range(range.clone(), &"x".repeat(range.len()));
        }
        let mut parser = Parser::new();
        let language = parser.set_language(&tree_sitter_bash::LANGUAGE.into());
        let tree = language.ok().and_then(|()| parser.parse(&outline, None));

        let (mut filled, mut copied_up_to) = (String::new(), 0);
        let mut variables = Variables::default();
        for (range, words) in placeholders {
            filled += &command[copied_up_to..range.start];
            copied_up_to = range.end;
            let context = tree.as_ref().map(|tree| context_of(tree.root_node(), &range, &outline));
            let is_simple = has_simple_quoting(&outline[..range.start]);
            let mut quote = |word: &String| {
                if is_simple || text::is_plain_word(word) {
                    text::shell_quoted(word)
                } else {
                    format!("\"{}\"", variables.holding(word))
                }
            };
            let whole = words.join(" ");
            filled += &match context.unwrap_or(ShellContext::Unquoted) {
                ShellContext::Unquoted => Vec::from_iter(words.iter().map(quote)).join(" "),
                ShellContext::Quoted(mark) => format!("{mark}{}{mark}", quote(&whole)),
                ShellContext::HereDocument => variables.holding(&whole),
                ShellContext::LiteralHereDocument { end_marker }
                    if !whole.contains('\n') && whole.trim() != end_marker =>
                {
                    whole
                }
                ShellContext::LiteralHereDocument { .. } => {
                    return Err(self.refusal(&whole, "it could end a here-document there"));
                }
            };
        }
        Ok(variables.assignments.concat() + &filled + &command[copied_up_to..])
    }

    fn refusal(&self, argument: &str, why: &str) -> Error {
        let (name, argument) = (&self.name, text::clip(argument, 100));
        Error::usage(format!("`{argument}` cannot go in a command of the skill {name}: {why}"))
    }
}

/// The shell variables that carry arguments. A variable's value is not read as code, even where the
/// parser has mistaken what surrounds it.
#[derive(Default)]
struct Variables {
    assignments: Vec<String>,
}

impl Variables {
    /// Adds a variable with this value, and returns the reference to it.
    fn holding(&mut self, value: &str) -> String {
        let name = format!("skill_argument_{}", self.assignments.len());
        self.assignments.push(format!("{name}={}\n", text::shell_quoted(value)));
        format!("${{{name}}}")
    }
}

/// Whether `command` does arithmetic anywhere, and `text` has an array's index with a substitution in
/// it. bash runs that even in the value of a variable.
fn could_run_as_arithmetic(text: &str, command: &str) -> bool {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let arithmetic =
            r"\(\(|\[|\$\{[^}]*[:!]|(?-u:\b)(?:let|declare|typeset|local|read|unset) | -v ";
        [r"(?s)\[.*(?:\$[({]|`|[<>]\()", arithmetic]
            .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    text.contains('[') && PATTERNS[0].is_match(text) && PATTERNS[1].is_match(command)
}

/// Whether this start of a command has nothing that a parser could read differently from bash.
fn has_simple_quoting(start: &str) -> bool {
    static UNCLEAR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\n#`]|<<|\(\(|\$[^A-Za-z0-9_(]|case ").expect("the pattern is valid")
    });
    !UNCLEAR.is_match(start)
}

fn context_of<'a>(root: Node<'_>, range: &Range<usize>, script: &'a str) -> ShellContext<'a> {
    let innermost = root.descendant_for_byte_range(range.start, range.end);
    let mut context = ShellContext::Unquoted;
    for node in std::iter::successors(innermost, Node::parent) {
        match node.kind() {
            "command" | "command_substitution" => break,
            "heredoc_body" => return context_of_here_document(node, script),
            "string" => context = ShellContext::Quoted('"'),
            "raw_string" | "ansi_c_string" => context = ShellContext::Quoted('\''),
            _ => {}
        }
    }
    context
}

fn context_of_here_document<'a>(body: Node<'_>, script: &'a str) -> ShellContext<'a> {
    let mut earlier = std::iter::successors(Some(body), Node::prev_sibling);
    let start = earlier.find(|node| node.kind() == "heredoc_start");
    let marker = start.map_or("", |start| &script[start.byte_range()]);
    if marker.contains(['\'', '"', '\\']) {
        ShellContext::LiteralHereDocument { end_marker: marker.trim_matches(['\'', '"', '\\']) }
    } else {
        ShellContext::HereDocument
    }
}
