//! `nsswarm explain`.

mod facts;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use self::facts::{Explanation, Membership};

/// Show where a user's entry came from, the path to each group and the verdict at login, or why the name is not served
///
/// Exits 0 if the directory's entry is served under the name, else 1.
#[derive(clap::Args)]
pub struct Args {
    name: OsString,
    /// The name is a group's
    #[arg(long)]
    group: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let explanation = facts::explain(args.name.as_bytes(), args.group)?;
    if args.json {
        say!("{}", serde_json::to_string_pretty(&explanation)?);
    } else {
        print(&explanation)?;
    }
    Ok(ExitCode::from(u8::from(!explanation.served)))
}

fn print(explanation: &Explanation) -> anyhow::Result<()> {
    say!("{:11} {}", explanation.kind, explanation.name);
    if let Some(cause) = &explanation.why_not {
        say!("not served  {cause}");
    }
    if let Some(entry) = &explanation.entry {
        say!("entry       {entry}");
    }
    if let Some(origin) = &explanation.origin {
        say!("origin      {origin}");
    }
    for group in &explanation.groups {
        let name = group.name.as_deref().unwrap_or("no such group");
        say!(
            "group       {name} ({}){}",
            group.gid,
            how(group, &explanation.name)
        );
    }
    if !explanation.members.is_empty() {
        say!("members     {}", explanation.members.join(", "));
    }
    if let Some(login) = &explanation.login {
        let verdict = if login.admitted {
            "admitted"
        } else {
            "refused"
        };
        say!("login       {verdict}: {}", login.reason);
    }
    for note in &explanation.notes {
        say!("note        {note}");
    }
    Ok(())
}

fn how(group: &Membership, user: &str) -> String {
    if group.primary {
        ": the primary group".into()
    } else if group.path.is_empty() {
        String::new()
    } else {
        format!(": {user} -> {}", group.path.join(" -> "))
    }
}
