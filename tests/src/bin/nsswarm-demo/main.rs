//! Shows nsswarm answering for the sample directory in `demo/`, through real glibc, with and
//! without its daemon. Then it shows a small cluster that has no directory at all.
//!
//! It runs in private namespaces and changes nothing on the host. Unlike the tests' sandbox, it
//! needs no servers and, where user namespaces are allowed, no root.

mod cluster;

use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::unistd::{Uid, User, geteuid};
use nsswarm_lab::product::{built_module, built_program};

const HOME: &str = "/run/demo";
const PASSWD: &str = include_str!("../../../../demo/passwd");
const GROUP: &str = include_str!("../../../../demo/group");
const CONFIG: &str = include_str!("../../../../demo/config.toml");
const LOOKUPS: [&str; 3] = ["getent passwd astro01", "getent group gpu", "id astro01"];

fn main() -> ExitCode {
    let result = match env::args().nth(1).as_deref() {
        Some("--inside") if std::process::id() == 1 => prepare()
            .and_then(|()| show())
            .and_then(|()| cluster::show()),
        Some("--head") => cluster::run_head(),
        Some("--time-lookups") => time_lookups(),
        None => enter(),
        Some(other) => Err(anyhow::anyhow!(
            "unexpected argument {other:?}; the demo takes none"
        )),
    };
    if let Err(error) = &result {
        eprintln!("nsswarm-demo: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

fn enter() -> Result<()> {
    let unshare = || {
        let mut unshare = Command::new("unshare");
        unshare.args((!geteuid().is_root()).then_some("--map-root-user"));
        unshare.args(["--mount", "--net", "--pid", "--fork", "--kill-child"]);
        unshare
    };
    let allowed = unshare()
        .arg("true")
        .status()
        .context("cannot run unshare; install util-linux")?
        .success();
    ensure!(
        allowed,
        "cannot make private namespaces; run the demo as root, or allow user namespaces"
    );
    ensure!(
        unshare()
            .arg(env::current_exe()?)
            .arg("--inside")
            .status()?
            .success(),
        "the demo did not finish"
    );
    Ok(())
}

fn prepare() -> Result<()> {
    // Read first: the build folder may lie under one that is about to be hidden.
    let read = |path: std::path::PathBuf| {
        fs::read(&path)
            .with_context(|| format!("cannot read {}; `make demo` builds it", path.display()))
    };
    let programs = [
        ("nsswarm", read(built_program())?),
        ("libnss_warm.so.2", read(built_module())?),
        ("nsswarm-demo", read(env::current_exe()?)?),
    ];
    ["/run", "/var/lib"].into_iter().try_for_each(mount_empty)?;
    fs::create_dir(HOME)?;
    env::set_current_dir(HOME)?;
    for (name, bytes) in programs {
        fs::write(name, bytes)?;
        fs::set_permissions(name, fs::Permissions::from_mode(0o755))?;
    }
    for (name, text) in [
        ("passwd", PASSWD),
        ("group", GROUP),
        ("config.toml", CONFIG),
    ] {
        fs::write(name, text)?;
    }
    make_private_etc().context("cannot make a private /etc")
}

fn mount_empty(folder: &str) -> Result<()> {
    let options = Some("mode=755,size=1g");
    mount(
        Some("tmpfs"),
        folder,
        Some("tmpfs"),
        MsFlags::empty(),
        options,
    )
    .with_context(|| format!("cannot mount a private {folder}"))
}

/// It has links to all of the host's files but nsswitch.conf and nsswarm's own.
fn make_private_etc() -> Result<()> {
    let host_etc = format!("{HOME}/host-etc");
    fs::create_dir(&host_etc)?;
    let bind = MsFlags::MS_BIND | MsFlags::MS_REC;
    mount(Some("/etc"), &*host_etc, None::<&str>, bind, None::<&str>)?;
    mount_empty("/etc")?;
    for entry in fs::read_dir(&host_etc)? {
        let entry = entry?;
        if entry.file_name() != "nsswitch.conf" && entry.file_name() != "nsswarm" {
            symlink(entry.path(), Path::new("/etc").join(entry.file_name()))?;
        }
    }
    Ok(fs::write(
        "/etc/nsswitch.conf",
        "passwd: files warm\ngroup: files warm\n",
    )?)
}

fn show() -> Result<()> {
    println!(
        "# In a private namespace, with `passwd: files warm` and the sample directory in demo/."
    );
    println!("$ nsswarm run --config config.toml &");
    let log = fs::File::create("log")?;
    let mut daemon = command("nsswarm run --config config.toml")
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()?;
    run("nsswarm wait --timeout 30s")
        .with_context(|| fs::read_to_string("log").unwrap_or_default())?;
    run("nsswarm status")?;

    println!(
        "\n# Ordinary programs now know the directory. Each time includes starting the program."
    );
    LOOKUPS.into_iter().try_for_each(run)?;
    run_quietly("nsswarm-demo --time-lookups")?;

    println!("\n# An account that was made a moment ago resolves on its first lookup.");
    let line = "guest01:*:20099:20000:Guest:/home/guest01:/bin/bash";
    println!("$ echo '{line}' >>passwd");
    writeln!(fs::File::options().append(true).open("passwd")?, "{line}")?;
    run("id guest01")?;

    println!("\n# With the daemon killed and the directory gone, the answers stay.");
    println!("$ kill -9 %1; rm passwd group");
    daemon.kill()?;
    daemon.wait()?;
    ["passwd", "group"]
        .into_iter()
        .try_for_each(fs::remove_file)?;
    LOOKUPS
        .into_iter()
        .chain(["id guest01"])
        .try_for_each(run)?;
    run_quietly("nsswarm-demo --time-lookups")
}

fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    let path = format!("{HOME}:{}", env::var("PATH").unwrap_or_default());
    command
        .args(words)
        .env("PATH", path)
        .env("LD_LIBRARY_PATH", HOME);
    command
}

fn run(line: &str) -> Result<()> {
    let start = Instant::now();
    let output = command(line)
        .output()
        .with_context(|| format!("cannot run `{line}`"))?;
    println!(
        "$ {line:<40} # {:.1} ms",
        start.elapsed().as_secs_f64() * 1e3
    );
    print!(
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    ensure!(
        output.status.success(),
        "`{line}` failed: {}",
        output.status
    );
    Ok(())
}

fn run_quietly(line: &str) -> Result<()> {
    ensure!(command(line).status()?.success(), "`{line}` failed");
    Ok(())
}

/// A process of its own, since the loader reads `LD_LIBRARY_PATH` only at start.
fn time_lookups() -> Result<()> {
    const CALLS: u32 = 20_000;
    let users = PASSWD
        .lines()
        .map(|line| line.split(':').collect::<Vec<_>>());
    let users = users
        .map(|fields| Ok((fields[0], Uid::from_raw(fields[2].parse()?))))
        .collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    for &(name, uid) in users.iter().cycle().take(CALLS as usize) {
        let found = User::from_uid(uid)?.map(|user| user.name);
        ensure!(
            found.as_deref() == Some(name),
            "uid {uid} gave {found:?}; does /etc/passwd use that uid too?"
        );
    }
    let each = (start.elapsed() / CALLS).as_secs_f64() * 1e6;
    println!(
        "# {CALLS} calls of getpwuid_r took {each:.1} µs each, glibc's search of /etc/passwd included."
    );
    Ok(())
}
