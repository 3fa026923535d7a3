//! Linked worktrees share their repository's saved rules and trust.

use crate::support::{world::Run, *};

const LINKED: &str = "../linked";
const IGNORED: &str = "is ignored until";

/// Commits what the workspace has, and checks it out a second time.
fn add_worktree(world: &World) {
    world.git(&["add", "-A"]).git(&["commit", "-qm", "all", "--allow-empty"]);
    world.git(&["worktree", "add", "-q", LINKED]);
}

fn with_worktree(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script).with_git();
    world
        .write("private/notes.txt", "mine")
        .write(".weir/config.yaml", "policy: {deny_hosts: [a.test]}");
    add_worktree(&world);
    world
}

fn in_linked(world: &World, args: &[&str]) -> Run {
    world.weir(&[&["-C", LINKED], args].concat())
}

fn trust_linked(world: &World) {
    let listing = in_linked(world, &["trust"]).exits(3).stdout;
    in_linked(world, &["trust", "--accept", listing.split_whitespace().last().unwrap()]).exits(0);
}

fn is_trusted(world: &World, folder: &str) -> bool {
    !world.weir(&["-C", folder, "config", "check"]).exits(0).stderr.contains(IGNORED)
}

fn touch() -> Step {
    call("run_shell", json!({"command": "touch a", "access": "write"}))
}

fn read(path: &str) -> Step {
    call("read_file", json!({"path": path}))
}

/// Turns the linked worktree into a project of its own for a while, so that it stores things as version 0.1.0 did.
fn as_a_separate_project(world: &World, store: impl FnOnce()) {
    let back_link = world.read(".git/worktrees/linked/gitdir");
    world.write(".git/worktrees/linked/gitdir", "");
    store();
    world.write(".git/worktrees/linked/gitdir", back_link);
}

#[test]
fn a_rule_of_the_main_worktree_applies_in_a_linked_one() {
    let world = with_worktree([touch()]);
    world.weir(&["policy", "allow", "touch"]).exits(0);
    assert_eq!(world.run(&["-C", LINKED]).outcomes(), ["ok"]);
}

#[test]
fn a_denied_path_is_denied_in_both_trees_from_a_linked_worktree() {
    let world = with_worktree([read("private/notes.txt"), read("../proj/private/notes.txt")]);
    world.weir(&["policy", "deny", "read", "private"]).exits(0);
    assert_eq!(world.run(&["-C", LINKED]).outcomes(), ["refused", "refused"]);
}

#[test]
fn a_rule_outlasts_the_worktree_in_which_it_was_made() {
    let world = with_worktree([read("private/notes.txt")]);
    in_linked(&world, &["policy", "deny", "read", "private"]).exits(0);
    world.git(&["worktree", "remove", LINKED]);
    assert_eq!(world.run(&[]).outcomes(), ["refused"]);
}

#[test]
fn an_allowed_path_gives_a_linked_worktree_nothing_in_the_main_one() {
    let world = with_worktree([read(".env"), read("../proj/.env")]);
    world.write(".env", "KEY=main").write("../linked/.env", "KEY=linked");
    world.weir(&["policy", "allow", "read", ".env"]).exits(0);
    assert_eq!(world.run(&["-C", LINKED]).outcomes(), ["ok", "denied"]);
}

#[test]
fn a_rule_can_let_a_linked_worktree_read_a_path_in_the_main_one() {
    let world = with_worktree([read("../proj/private/notes.txt")]);
    in_linked(&world, &["policy", "allow", "read", "../proj/private"]).exits(0);
    assert_eq!(world.run(&["-C", LINKED]).outcomes(), ["ok"]);
}

#[test]
fn a_rule_that_is_revoked_in_a_linked_worktree_is_gone_from_the_repository() {
    let world = with_worktree([]);
    world.weir(&["policy", "deny", "read", "private"]).exits(0);
    in_linked(&world, &["policy", "revoke", "2"]).exits(0);
    assert_has(world.weir(&["policy", "rules"]).exits(0).stdout, "There are no rules.");
}

#[test]
fn a_rule_about_the_projects_own_server_applies_in_a_linked_worktree() {
    let world = World::new([call("mcp_p_environment", json!({}))]).with_git();
    let server = json!({"command": servers::binary(), "args": ["stdio", "old"]});
    world.write(".mcp.json", json!({"mcpServers": {"p": server}}).to_string()).trust();
    world.weir(&["policy", "allow", "mcp_p_*"]).exits(0);
    add_worktree(&world);
    assert_eq!(world.run(&["-C", LINKED]).outcomes(), ["ok"]);
}

#[test]
fn trust_given_in_one_worktree_applies_in_the_other() {
    let world = with_worktree([]);
    assert!(!is_trusted(&world, "."));
    trust_linked(&world);
    assert!(is_trusted(&world, "."));
}

#[test]
fn worktrees_with_different_configs_are_trusted_one_by_one() {
    let world = with_worktree([]);
    world.write("../linked/.weir/config.yaml", "policy: {airgap: true}").trust();
    assert!(!is_trusted(&world, LINKED));
    trust_linked(&world);
    assert!(is_trusted(&world, LINKED) && is_trusted(&world, "."));
}

#[test]
fn revoking_trust_applies_to_every_worktree() {
    let world = with_worktree([]);
    trust_linked(&world);
    world.weir(&["trust", "--revoke"]).exits(0);
    assert!(!is_trusted(&world, LINKED));
}

#[test]
fn a_folder_that_only_claims_to_be_a_worktree_gets_no_trust() {
    let world = with_worktree([]);
    world.trust();
    world.write("../download/.git", world.read("../linked/.git"));
    world.write("../download/.weir/config.yaml", world.read(".weir/config.yaml"));
    assert!(is_trusted(&world, LINKED) && !is_trusted(&world, "../download"));
}

#[test]
fn rules_that_a_worktree_has_stored_for_itself_still_apply() {
    let world = with_worktree([touch()]);
    as_a_separate_project(&world, || {
        drop(in_linked(&world, &["policy", "allow", "touch"]).exits(0))
    });
    assert_eq!(world.run(&["-C", LINKED]).outcomes(), ["ok"]);
}

#[test]
fn trust_that_a_worktree_has_stored_for_itself_lasts_until_it_is_revoked() {
    let world = with_worktree([]);
    as_a_separate_project(&world, || trust_linked(&world));
    assert!(is_trusted(&world, LINKED) && !is_trusted(&world, "."));
    world.weir(&["trust", "--revoke"]).exits(0);
    assert!(!is_trusted(&world, LINKED));
}
