//! Finding the commands that a skill embeds, and putting the user's arguments in them as text.

use std::{ops::Range, path::Path, sync::LazyLock};

use regex::Regex;
use tree_sitter::{Node, Parser};

use super::{Skill, SkillArguments, SkillLocation};
use crate::{
    error::{Error, Result},
    text,
};

const NUMERIC_TESTS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

/// What surrounds a placeholder in a command, which decides how text is written there.
enum ShellContext<'a> {
    Unquoted,
    Quoted(char),
    HereDocument,
    /// A here-document in which the shell expands nothing.
    LiteralHereDocument {
        end_marker: &'a str,
    },
    /// A place where the shell evaluates even the value of a variable.
    Arithmetic,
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
                ShellContext::Arithmetic if text::is_plain_word(&whole) => whole,
                ShellContext::Arithmetic => {
                    return Err(self.refusal(&whole, "the command needs a number there"));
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
        let text_of = |node: Node<'_>| &script[node.byte_range()];
        let is_numeric_test =
            |operator| NUMERIC_TESTS.contains(&text_of(operator)) && is_in_double_brackets(node);
        match node.kind() {
            "command" | "command_substitution" | "do_group" => break,
            "arithmetic_expansion" | "subscript" | "c_style_for_statement" => {
                return ShellContext::Arithmetic;
            }
            "compound_statement" if text_of(node).starts_with("((") => {
                return ShellContext::Arithmetic;
            }
            "binary_expression"
                if node.child_by_field_name("operator").is_some_and(is_numeric_test) =>
            {
                return ShellContext::Arithmetic;
            }
            "heredoc_body" => return context_of_here_document(node, script),
            "string" => context = ShellContext::Quoted('"'),
            "raw_string" | "ansi_c_string" => context = ShellContext::Quoted('\''),
            _ => {}
        }
    }
    context
}

fn is_in_double_brackets(node: Node<'_>) -> bool {
    std::iter::successors(Some(node), Node::parent)
        .any(|outer| outer.child(0).is_some_and(|first| first.kind() == "[["))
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
