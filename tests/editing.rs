//! What edits accept of text that a model copied from a result, and what they refuse to write.

use std::fs;

use crate::support::*;

/// Makes one call on the file `name`, and returns the result and the file's content afterwards.
fn after(
    name: &str,
    before: impl AsRef<[u8]>,
    tool: &str,
    mut arguments: Value,
) -> (String, Vec<u8>) {
    arguments["path"] = name.into();
    let world = World::new([call(tool, arguments)]);
    world.write(name, before).run(QUIET).exits(0);
    (world.model.results().remove(0), fs::read(world.work.join(name)).unwrap())
}

#[test]
fn line_numbers_that_were_copied_into_an_edit_are_ignored() {
    let edit = json!({"old": "2\t\tb\n3\tc", "new": "2\t\tB\nextra\n3\tc"});
    assert_eq!(after("a", "a\n\tb\nc\n", "edit_file", edit).1, b"a\n\tB\nextra\nc\n");
}

#[test]
fn numbers_in_a_table_are_never_taken_for_line_numbers() {
    let (result, content) =
        after("a", "4\tfoo\n", "edit_file", json!({"old": "3\tfoo", "new": "3\tbar"}));
    assert_has(result, "The number and tab that read_file puts");
    assert_eq!(content, b"4\tfoo\n");
}

#[test]
fn a_file_is_not_overwritten_with_its_numbered_lines() {
    let (result, content) = after("a", "a\nb\n", "write_file", json!({"content": "1\ta\n2\tB\n"}));
    assert_has(result, "read_file's line numbers");
    assert_eq!(content, b"a\nb\n");
}

#[test]
fn new_lines_that_only_may_be_numbered_are_written_with_a_warning() {
    let (result, content) = after("a", "x\n", "write_file", json!({"content": "1\ta\n2\tb\n"}));
    assert_has(result, "If those are read_file's line numbers");
    assert_eq!(content, b"1\ta\n2\tb\n");
}

#[test]
fn a_cut_mark_that_was_copied_from_a_result_is_not_written() {
    let copy_result = || {
        Step::then(|request| {
            let result = &request["messages"].as_array().unwrap().last().unwrap()["content"];
            call("write_file", json!({"path": "copy", "content": result}))
        })
    };
    let world = World::new([
        call("read_file", json!({"path": "wide"})),
        copy_result(),
        call("read_file", json!({"path": "long"})),
        copy_result(),
        call("search", json!({"pattern": "word"})),
        copy_result(),
    ]);
    world.write("wide", "word ".repeat(1000)).write("long", "x\n".repeat(3000));
    assert_eq!(world.run(QUIET).exits(0).outcomes(), ["ok", "failed"].repeat(3));
    assert_has(&world.model.results()[1], "stands for text that weir left out");
    assert!(!world.has("copy"));
}

#[test]
fn an_edit_of_a_file_with_carriage_returns_keeps_them() {
    let edit = json!({"old": "a\nb", "new": "a\nnew\nb"});
    assert_eq!(after("a", "a\rb\r", "edit_file", edit).1, b"a\rnew\rb\r");
}

#[test]
fn an_edit_that_would_split_a_shift_jis_character_is_refused() {
    let before = b"path = \"a\\b\"\nmsg = \"\x95\x5C\"\n";
    let (result, content) =
        after("a", before, "edit_file", json!({"old": "\\", "new": "/", "all": true}));
    assert_has(result, "line 2 could split a character");
    assert_eq!(content, before);
}

#[test]
fn rewriting_a_file_keeps_the_bytes_that_were_shown_as_replacement_characters() {
    let write = json!({"content": "caf\u{FFFD}\r\nnew\r\n"});
    assert_eq!(after("a", b"caf\xE9\r\nold\r\n", "write_file", write).1, b"caf\xE9\r\nnew\r\n");
}

const NOTEBOOK: &str = r#"{
 "cells": [
  {
   "cell_type": "code",
   "source": [
    "x = 1\n",
    "print(\"a\")"
   ]
  }
 ],
 "metadata": {"scale": 1.50}
}
"#;

#[test]
fn a_cell_is_edited_as_it_was_shown_and_the_rest_of_the_json_stays() {
    let edit = json!({"old": "x = 1\nprint(\"a\")", "new": "x = 1\ny = '\\n'\nprint(\"b\")"});
    let expected =
        NOTEBOOK.replace(r#""print(\"a\")""#, "\"y = '\\\\n'\\n\",\n    \"print(\\\"b\\\")\"");
    assert_eq!(
        String::from_utf8(after("a.ipynb", NOTEBOOK, "edit_file", edit).1).unwrap(),
        expected
    );
}

#[test]
fn a_notebooks_json_can_still_be_edited() {
    let (_, content) = after("a.ipynb", NOTEBOOK, "edit_file", json!({"old": "1.50", "new": "2"}));
    assert_eq!(content, NOTEBOOK.replace("1.50", "2").as_bytes());
}

#[test]
fn a_notebook_is_not_overwritten_with_its_text() {
    let write = json!({"content": "[cell 1: code]\nx = 2\n"});
    let (result, content) = after("a.ipynb", NOTEBOOK, "write_file", write);
    assert_has(result, "valid notebook");
    assert_eq!(content, NOTEBOOK.as_bytes());
}
