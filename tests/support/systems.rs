//! Running weir as if on a system that offers less than this one.

use std::{cell::RefCell, env, path::PathBuf};

use super::servers;

pub const UBUNTU: &str = "ubuntu";
pub const DOCKER: &str = "docker";

/// Names the system for every test that does not choose its own.
const VARIABLE: &str = "WEIR_TEST_SYSTEM";

thread_local! {
    static TRAITS: RefCell<Option<String>> = RefCell::new(env::var(VARIABLE).ok());
}

/// `traits` are those of `test-server launch`.
pub fn on(traits: &str, test: impl FnOnce()) {
    eprintln!("on {traits}");
    let before = TRAITS.replace(Some(traits.into()));
    test();
    TRAITS.set(before);
}

pub fn without_namespaces(test: impl Fn()) {
    on(UBUNTU, &test);
    on(DOCKER, &test);
}

/// The words that start `program` on the chosen system.
pub fn words_for(program: PathBuf) -> Vec<PathBuf> {
    match TRAITS.with_borrow(Clone::clone) {
        Some(traits) => vec![servers::binary(), "launch".into(), traits.into(), program],
        None => vec![program],
    }
}
