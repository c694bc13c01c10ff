//! A cluster with no directory: a head serves the accounts in its `site.d`, and a node follows it.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::{command, mount_empty, run};

const ACCOUNTS: &str = include_str!("../../../../demo/cluster/accounts.toml");
const HEAD: &str = include_str!("../../../../demo/cluster/head.toml");
const NODE: &str = include_str!("../../../../demo/cluster/node.toml");
const ACCOUNTS_FILE: &str = "/etc/nsswarm/site.d/accounts.toml";
const DAEMON_FOLDERS: [&str; 2] = ["/run/nsswarm", "/var/lib/nsswarm"];
const NEWCOMER: &str = "\n[users.noor]\nuid = 30003\ngid = 30000\n";

pub fn show() -> Result<()> {
    println!("\n# A small cluster needs no directory. Its head has the accounts in files.");
    println!("$ cat {ACCOUNTS_FILE}\n{ACCOUNTS}");
    for folder in DAEMON_FOLDERS {
        fs::remove_dir_all(folder)?;
        fs::create_dir(folder)?;
    }
    fs::create_dir_all("/etc/nsswarm/site.d")?;
    for (path, text) in [
        (ACCOUNTS_FILE, ACCOUNTS),
        ("head.toml", HEAD),
        ("node.toml", NODE),
    ] {
        fs::write(path, text)?;
    }
    let made = command("nsswarm keygen --out fleet.key").output()?;
    ensure!(
        made.status.success(),
        "keygen: {}",
        String::from_utf8_lossy(&made.stderr)
    );

    println!("$ nsswarm run --config head.toml &   # on the head");
    println!("$ nsswarm run --config node.toml &   # on a node, where the next commands run");
    let mut head = start("unshare --mount nsswarm-demo --head", "head.log")?;
    let mut node = start("nsswarm run --config node.toml", "node.log")?;
    run("nsswarm wait --timeout 30s")
        .with_context(|| fs::read_to_string("head.log").unwrap_or_default())?;
    run("id mei")?;
    run("getent group climate")?;

    println!("\n# An edit on the head reaches the node by itself.");
    println!("$ printf '{}' >>{ACCOUNTS_FILE}", NEWCOMER.escape_default());
    let began = Instant::now();
    fs::write(ACCOUNTS_FILE, format!("{ACCOUNTS}{NEWCOMER}"))?;
    while !command("id noor").output()?.status.success() {
        ensure!(
            began.elapsed() < Duration::from_secs(60),
            "the new user has not arrived"
        );
        thread::sleep(Duration::from_millis(10));
    }
    println!("# It took {} ms.", began.elapsed().as_millis());
    run("id noor")?;
    run("nsswarm changes")?;
    for daemon in [&mut head, &mut node] {
        daemon.kill()?;
        daemon.wait()?;
    }
    Ok(())
}

fn start(line: &str, log: &str) -> Result<Child> {
    Ok(command(line)
        .stdout(Stdio::null())
        .stderr(fs::File::create(log)?)
        .spawn()?)
}

/// Becomes the head's daemon, in a mount namespace of its own.
pub fn run_head() -> Result<()> {
    DAEMON_FOLDERS.into_iter().try_for_each(mount_empty)?;
    Err(command("nsswarm run --config head.toml").exec().into())
}
