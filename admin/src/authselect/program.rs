//! Runs the `authselect` program.

use std::process::{Command, Output};

use anyhow::{anyhow, ensure};

use super::{Files, NSSWITCH};

/// What a profile would generate. Nothing is written.
pub(crate) fn generate(profile: &str, features: &[String]) -> anyhow::Result<Files> {
    let output = format!("\n{}", run(&["test", profile], features)?);
    let mut files = Files::default();
    // Each file is printed after a line such as `File /etc/pam.d/system-auth:`.
    for part in output.split("\nFile /").skip(1) {
        let Some((path, text)) = part.split_once(':') else {
            continue;
        };
        let text = text.trim_ascii().to_owned() + "\n";
        let name = path.rsplit('/').next().unwrap_or(path);
        if name == NSSWITCH {
            files.nsswitch = text;
        } else if text.lines().any(is_account_line) {
            files.stacks.insert(name.to_owned(), text);
        }
    }
    ensure!(
        !files.nsswitch.is_empty(),
        "`authselect test {profile}` printed no {NSSWITCH}; see that it works when run by hand"
    );
    Ok(files)
}

fn is_account_line(line: &str) -> bool {
    let line = line.trim_start_matches([' ', '\t', '-']);
    line.starts_with("account")
}

/// Runs a command that must succeed, and returns its output.
pub(super) fn run(arguments: &[&str], features: &[String]) -> anyhow::Result<String> {
    let output = attempt(arguments, features)?;
    let command = arguments.join(" ");
    let stdout = String::from_utf8(output.stdout).map_err(|_| {
        anyhow!("`authselect {command}` printed text that is not UTF-8; save the profile's files as UTF-8")
    })?;
    if output.status.success() {
        return Ok(stdout);
    }
    let said = stdout + &String::from_utf8_lossy(&output.stderr);
    let said: Vec<_> = said.split_whitespace().collect();
    Err(anyhow!("`authselect {command}` failed: {}", said.join(" ")))
}

/// Runs a command that may fail.
pub(super) fn attempt(arguments: &[&str], features: &[String]) -> anyhow::Result<Output> {
    Command::new("authselect")
        .args(arguments)
        .args(features)
        // Its output is read, so it must not be translated.
        .env("LC_ALL", "C")
        .output()
        .map_err(|error| {
            anyhow!("cannot run authselect, which generates this host's nsswitch.conf: {error}; install it, or put it on PATH")
        })
}
