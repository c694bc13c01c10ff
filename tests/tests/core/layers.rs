//! The daemon's parts import each other in one direction only, which is the order of a table in the manual.

use std::fs;
use std::path::{Path, PathBuf};

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(folder) => folder
            .flat_map(|entry| rust_files(&entry.unwrap().path()))
            .collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => {
            vec![path.to_owned()]
        }
        Err(_) => Vec::new(),
    }
}

/// The parts that a file names through `crate::`, outside its tests.
fn imports(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut parts = Vec::new();
    for after in code.split("crate::").skip(1) {
        let paths = match after.strip_prefix('{') {
            Some(list) => list.split('}').next().unwrap().split(',').collect(),
            None => vec![after],
        };
        for path in paths {
            parts.push(
                path.trim()
                    .chars()
                    .take_while(|letter| letter.is_alphanumeric() || *letter == '_')
                    .collect(),
            );
        }
    }
    parts
}

#[test]
fn a_part_imports_only_the_parts_that_the_manual_lists_before_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let manual = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table = manual
        .split("| part | job |")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap();
    let first_cells = table.lines().filter_map(|row| row.split('|').nth(1));
    let parts: Vec<&str> = first_cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    let names: Vec<&str> = parts
        .iter()
        .map(|part| part.trim_end_matches(".rs").trim_end_matches('/'))
        .collect();

    let source = root.join("daemon/src");
    let mut checked = 0;
    for (place, part) in parts.iter().enumerate() {
        for file in rust_files(&source.join(part)) {
            checked += 1;
            if file
                .strip_prefix(&source)
                .unwrap()
                .to_str()
                .unwrap()
                .contains("tests")
            {
                continue;
            }
            for import in imports(&file).iter().filter(|import| !import.is_empty()) {
                assert!(
                    names[..=place].contains(&import.as_str()),
                    "{} imports {import}",
                    file.display()
                );
            }
        }
    }
    // Only lib.rs and main.rs are in no part.
    assert_eq!(checked + 2, rust_files(&source).len());
}
