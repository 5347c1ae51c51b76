//! The top-level modules form layers, so no two of them can depend on each other.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each module may use only those of earlier layers.
const LAYERS: [&[&str]; 11] = [
    &["error", "progress"],
    &["assets", "disk", "hash"],
    &["task", "evidence", "store"],
    &["data", "metrics", "engine"],
    &["decide", "model"],
    &["prompt"],
    &["llm", "baseline"],
    &["run"],
    &["rank"],
    &["report"],
    &["cli"],
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|e| *e == "rs").map(|_| path.to_owned())),
    }
}

#[test]
fn a_module_uses_only_the_layers_before_its_own() {
    let layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let paths = Regex::new(r"(crate::|(?:super::)+)(\{[^;]*\}|\w+)").unwrap();
    let first_names = Regex::new(r"(?:^|^\{|,)\s*([a-z_]+)").unwrap();
    let mut uses = 0;
    for file in sources(&root) {
        let inside = file.strip_prefix(&root).unwrap().with_extension("");
        let parts: Vec<_> = inside.iter().filter(|part| *part != "mod").collect();
        let module = parts[0].to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let code = code.collect::<Vec<_>>().join("\n");
        let from_root = |start: &str| start == "crate::" || start.len() / 7 >= parts.len();
        for path in paths.captures_iter(&code).filter(|path| from_root(&path[1])) {
            for name in first_names.captures_iter(&path[2]).map(|name| name[1].to_owned()) {
                assert_ne!(name, "system", "{file:?} uses the public names of several layers");
                if let Some(used) = layer(&name).filter(|_| name != module) {
                    assert!(used < own, "{file:?} uses {name}");
                    uses += 1;
                }
            }
        }
    }
    assert!(uses > 200, "only {uses} uses were found");
}
