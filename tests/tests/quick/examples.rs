//! Every configuration that the documentation shows must be one that nsswarm takes.

use std::fs;
use std::path::{Path, PathBuf};

use nsswarm_core::config::Config;
use nsswarm_lab::product::source;

/// Completes an example that shows only other tables, or only parts of this one.
const SOURCE: &str = "[source]\nkind = 'ldap'\nservers = ['ldap://a']\nbase = 'dc=a'\nschema = 'ad'\nid_mapping = true\n";

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .flat_map(|entry| files_under(&entry.path()))
            .collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// A whole .toml file; in any other, each block marked `toml` and each here-document with a
/// `[source]`. The number is the line before the first.
fn examples(path: &Path) -> Vec<(usize, String)> {
    let text =
        fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    if path
        .extension()
        .is_some_and(|extension| extension == "toml")
    {
        return vec![(0, text)];
    }
    let (mut lines, mut found) = (text.lines().map(str::trim).zip(1..), Vec::new());
    while let Some((line, number)) = lines.next() {
        let here_document = line
            .split_once("<<")
            .and_then(|(_, rest)| rest.split_whitespace().next());
        let end = match here_document {
            Some(word) => word.trim_matches(['\'', '"', '-']),
            None if line == "```toml" => "```",
            None => {
                assert_ne!(
                    line,
                    "[source]",
                    "{}:{number}: mark this block as toml",
                    path.display()
                );
                continue;
            }
        };
        let body: String = lines
            .by_ref()
            .take_while(|(line, _)| *line != end)
            .flat_map(|(line, _)| [line, "\n"])
            .collect();
        if here_document.is_none() || body.contains("[source]") {
            found.push((number, body));
        }
    }
    found
}

/// An example is a configuration, a part of one, or a file for site.d.
fn check(example: &str) -> anyhow::Result<()> {
    let has_table = |start: &str| example.lines().any(|line| line.starts_with(start));
    if ["[users.", "[groups.", "[overrides.", "[group_overrides."]
        .into_iter()
        .any(has_table)
    {
        return nsswarm_core::config::site::SiteFile::decode(example.as_bytes()).map(drop);
    }
    let has_source = has_table("[source]") || has_table("[[source]]");
    Config::parse(&format!(
        "{example}{}",
        if has_source { "" } else { SOURCE }
    ))
    .map(drop)
}

#[test]
fn every_configuration_example_is_valid() {
    let (mut count, mut faults) = (0, Vec::new());
    for path in ["README.md", "docs", "packaging", "demo"]
        .into_iter()
        .flat_map(|top| files_under(&source(top)))
    {
        // The test of the Ansible role runs what its template gives.
        if path.extension().is_some_and(|extension| extension == "j2") {
            continue;
        }
        for (line, example) in examples(&path) {
            count += 1;
            if let Err(error) = check(&example) {
                faults.push(format!(
                    "{}, counting from line {line}: {error:#}",
                    path.display()
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(count >= 5, "only {count} examples were found");
}
