//! Each module imports only from those that `src/lib.rs` lists after it.

use std::{fs, path::Path};

use regex::Regex;

/// Returns the first name of each path that starts with `crate::`, also within braces.
fn modules_named_in(source: &str) -> Vec<String> {
    let mut modules = Vec::new();
    let token = Regex::new(r"\w+|[{},]").unwrap();
    for after_crate in source.split("crate::").skip(1) {
        let mut depth = 0;
        let mut is_at_start_of_a_path = true;
        for token in token.find_iter(after_crate).map(|found| found.as_str()) {
            match token {
                "{" => depth += 1,
                "}" => depth -= 1,
                "," => is_at_start_of_a_path = depth == 1,
                name if std::mem::take(&mut is_at_start_of_a_path) => modules.push(name.into()),
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
    }
    modules
}

#[test]
fn every_path_of_a_nested_import_is_found() {
    let source = "use crate::{a::{X, y::Z}, b};\nfn f() { crate::c::g(d, e) }";
    assert_eq!(modules_named_in(source), ["a", "b", "c"]);
}

#[test]
fn no_module_imports_from_a_layer_above_it() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let library = fs::read_to_string(sources.join("lib.rs")).unwrap();
    let declaration = Regex::new(r"mod (\w+);").unwrap();
    let layers =
        Vec::from_iter(declaration.captures_iter(&library).map(|found| found[1].to_owned()));
    let depth_of = |module: &str| layers.iter().position(|layer| layer == module);

    let mut imports = 0;
    let mut faults = Vec::new();
    for file in ignore::Walk::new(&sources).map(|entry| entry.unwrap().into_path()) {
        let inner = file.strip_prefix(&sources).unwrap();
        let module = inner.iter().next().and_then(|top| Path::new(top).file_stem()?.to_str());
        let Some(own_depth) = module.and_then(depth_of).filter(|_| file.is_file()) else {
            continue;
        };
        for imported in modules_named_in(&fs::read_to_string(&file).unwrap()) {
            imports += 1;
            if depth_of(&imported).is_none_or(|depth| depth < own_depth) {
                faults.push(format!("{} imports from {imported}", inner.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(imports > 500, "only {imports} imports were found");
}
