//! The file tools, and which paths they can access.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
};

use crate::support::*;

fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({"path": path}))
}

fn write(path: &str) -> (&'static str, Value) {
    ("write_file", json!({"path": path, "content": "new\n"}))
}

fn edit(path: &str) -> (&'static str, Value) {
    ("edit_file", json!({"path": path, "old": "old", "new": "new\nmore"}))
}

#[test]
fn an_edit_keeps_everything_but_the_text_it_changes() {
    let world = World::new([calls(&[
        edit("windows"),
        edit("script"),
        edit("link"),
        edit("twin"),
        write("deep/er/file"),
    ])]);
    world
        .write("windows", b"\xEF\xBB\xBFcaf\xE9\r\nold\r\nend")
        .write("script", "old")
        .write("target", "old")
        .write("original", "old");
    fs::set_permissions(world.work.join("script"), Permissions::from_mode(0o755)).unwrap();
    symlink("target", world.work.join("link")).unwrap();
    fs::hard_link(world.work.join("original"), world.work.join("twin")).unwrap();
    let under_umask = world
        .program("sh", &["-c", "umask 027; exec \"$0\" -p --yolo go", env!("CARGO_BIN_EXE_weir")])
        .output();
    world::Run::from(under_umask.unwrap()).exits(0);

    let mode = |path| world.work.join(path).metadata().unwrap().mode() & 0o777;
    assert_eq!(
        fs::read(world.work.join("windows")).unwrap(),
        b"\xEF\xBB\xBFcaf\xE9\r\nnew\r\nmore\r\nend"
    );
    assert_eq!((mode("script"), mode("deep/er/file")), (0o755, 0o640));
    assert!(world.work.join("link").is_symlink());
    assert_eq!([world.read("target"), world.read("original")], ["new\nmore"; 2]);
}

#[test]
fn a_large_file_is_read_in_pages() {
    let page =
        ("read_file", json!({"path": "lines", "offset": "3", "limit": 2, "description": "a page"}));
    let world = World::new([calls(&[page, read("wide"), read("huge")])]);
    write_huge_file(&world);
    world.write("lines", "1\n2\n3\r\n4\n5\n").write("wide", "é".repeat(2_500_000) + "\nnext\n");
    world.run(&["--yolo"]).exits(0);

    let results = world.model.results();
    assert_eq!(results[0], "3\t3\n4\t4\n[Lines 3 to 4. The file goes on at offset 5.]");
    assert_eq!(
        results[1],
        format!(
            "1\t{}[… 4,996,000 more bytes in this line]\n2\tnext\n[Line 1 goes on at offset 1, column 4001.]",
            "é".repeat(2000)
        )
    );
    assert_has(&results[2], "goes on at offset 2001");
}

fn write_huge_file(world: &World) {
    world.write("huge", "line\n".repeat(20_000));
    fs::File::options()
        .write(true)
        .open(world.work.join("huge"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
}

#[test]
fn a_file_that_a_tool_cannot_handle_is_rejected_with_the_cause() {
    let (attempts, causes): (Vec<_>, Vec<_>) = [
        (edit("huge"), "16 MiB limit"),
        (read("fifo"), "not a regular file"),
        (edit("fifo"), "not a regular file"),
        (read("binary"), "binary"),
        (read("."), "use list_files"),
    ]
    .into_iter()
    .unzip();
    let world = World::new([calls(&attempts)]);
    write_huge_file(world.write("binary", b"\x7fELF\0\0"));
    assert!(world.program("mkfifo", &["fifo"]).status().unwrap().success());
    assert_eq!(world.run(&["--yolo"]).exits(0).outcomes(), ["failed"; 5]);
    for (result, cause) in world.model.results().iter().zip(causes) {
        assert_has(result, cause);
    }
}

/// Returns the results of these calls in a tree with ignored files, a secret file and a link that
/// leads outside the workspace.
fn results_in_a_mixed_tree(tool_calls: &[(&str, Value)]) -> Vec<String> {
    let world = World::new([calls(tool_calls)]);
    world
        .write(".gitignore", "target\nmade.rs")
        .write("target/b.rs", "needle")
        .write("made.rs", "needle")
        .write(".git/HEAD", "needle");
    world
        .write("src/a.rs", "hay\r\nneedle\r\n")
        .write(".env", "needle")
        .write(".env.example", "needle")
        .write("../outside/c", "needle");
    symlink("../outside", world.work.join("out")).unwrap();
    world.run(&[]).exits(0);
    world.model.results()
}

#[test]
fn listing_skips_what_git_ignores() {
    let results = results_in_a_mixed_tree(&[
        ("list_files", json!({})),
        ("list_files", json!({"glob": "*.rs"})),
    ]);
    assert_eq!(results, [".env\n.env.example\n.gitignore\nout\nsrc/a.rs", "src/a.rs"]);
}

#[test]
fn searching_skips_ignored_secret_and_outside_files() {
    let results = results_in_a_mixed_tree(&[
        ("search", json!({"pattern": "needle"})),
        ("search", json!({"pattern": "(?i)NEEDLE$", "glob": "*.rs"})),
        ("search", json!({"pattern": "absent"})),
    ]);
    assert_eq!(
        results,
        [
            ".env.example:1:needle\nsrc/a.rs:2:needle\n[2 matching lines in 2 files.]",
            "src/a.rs:2:needle\n[1 matching line in 1 file.]",
            "[No matching lines.]"
        ]
    );
}

#[test]
fn an_invalid_search_pattern_is_explained() {
    let results = results_in_a_mixed_tree(&[("search", json!({"pattern": "("}))]);
    assert_has(&results[0], "unclosed group");
}

#[test]
fn outside_and_secret_files_need_approval_even_with_yolo() {
    let attempts = [
        read("../proj2/file"),
        read("link"),
        read("~/notes"),
        read(".env"),
        ("search", json!({"pattern": "p", "path": ".."})),
        write("dangling"),
        write("absent/../../proj2/made"),
        ("edit_file", json!({"path": "../proj2/file", "old": "privet", "new": ""})),
    ];
    let world = World::new([calls(&attempts)]);
    world
        .write("../proj2/file", "private")
        .write("../home/notes", "private")
        .write(".env", "A=private");
    symlink("../proj2/file", world.work.join("link")).unwrap();
    symlink("../proj2/made", world.work.join("dangling")).unwrap();
    let run = world.run(&["--yolo", "--allow-tool", "*"]).exits(3);
    assert_eq!(run.outcomes(), ["denied"; 8]);
    assert_has(
        run.json()["calls"][1]["reason"].as_str().unwrap(),
        "proj2/file is outside the workspace",
    );
    assert_lacks(world.model.everything_sent(), "private");
    assert!(!world.has("../proj2/made"));
}

#[test]
fn protected_paths_are_blocked() {
    let paths = [
        ".git/hooks/pre-commit",
        ".git/config",
        "sub/.git/config",
        ".GIT/config",
        "into-git/config",
        ".weir/config.yaml",
        ".mcp.json",
        "../weir/config.yaml",
        "../weir/.env",
        "../weir/ledger/x",
        "token.txt",
        "~/.gitconfig",
        "githooks/pre-push",
        "shared.gitconfig",
    ];
    let attempts: Vec<_> = paths
        .into_iter()
        .map(write)
        .chain([read("../weir/.env"), read("token.txt"), write(".gitignore")])
        .collect();
    let world = World::new([calls(&attempts)]);
    world.write("token.txt", "t").serve(json!({"t": {"enabled": false, "command": "x", "env": {"T": format!("${{file:{}/token.txt}}", world.work.display())}}}));
    symlink(".git", world.work.join("into-git")).unwrap();
    fs::create_dir_all(world.work.join(".git/refs"))
        .and_then(|()| fs::create_dir(world.work.join(".git/objects")))
        .unwrap();
    let git_config = "[core]\nhooksPath = githooks\nfsmonitor = touch ran\n[include]\npath = ../shared.gitconfig\n";
    world.write(".git/HEAD", "ref: refs/heads/main\n").write(".git/config", git_config);
    assert_eq!(
        world.run(&["--yolo"]).exits(3).outcomes(),
        [vec!["refused"; 16], vec!["ok"]].concat()
    );
    assert_eq!(world.read(".git/config"), git_config);
    assert!(!world.has("ran") && !world.has(".weir") && !world.has("githooks"));
}

#[test]
fn the_home_folder_is_never_a_workspace() {
    let world =
        World::new([calls(&[read("notes"), ("run_shell", json!({"command": "touch ran"}))])]);
    let run = world.write("../home/notes", "private").run(&["-C", "../home", "--yolo"]).exits(3);
    assert_has(&run.stderr, "no workspace");
    assert_eq!(run.outcomes(), ["denied"; 2]);
}

#[test]
fn in_a_subfolder_relative_paths_start_there_and_can_reach_the_whole_repository() {
    let world = World::new([calls(&[read("here"), read("../above")])]);
    world.write("sub/here", "1").write("above", "2").run(&["-C", "sub"]).exits(0);
    assert_eq!(world.model.results(), ["1\t1", "1\t2"]);
}
