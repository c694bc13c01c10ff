//! What several topics need.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nsswarm_lab::*;

pub const SOCKET: &str = "/run/nscd/socket";
pub const MAPS: &str = "/run/nscd/nsswarm";
/// The folder that the `files` source reads.
pub const ACCOUNTS: &str = "/srv/accounts";
pub const ROOT_LINE: &str = "root:x:0:0:root:/root:/bin/bash";
const LOOKUP: &str = include_str!("lookup.c");

/// Data changes only when the test orders a refresh.
pub fn config(site: &Site) -> String {
    site.write_files(ACCOUNTS)
        + "[serve]\nnscd = true\n[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\non_miss = false\n"
}

/// Starts the daemon under `files warm`, and waits for its maps.
pub fn serve(site: &Site) -> Daemon {
    serve_config(&config(site))
}

pub fn serve_config(config: &str) -> Daemon {
    nsswitch("files warm");
    let daemon = Daemon::start(config);
    until_mapped();
    daemon
}

/// Publishes `site`, and waits for its maps.
pub fn publish(daemon: &Daemon, site: &Site) {
    site.write_files(ACCOUNTS);
    daemon.refresh();
    until_mapped();
}

/// Waits until both maps are live, and reflect each edit made so far.
pub fn until_mapped() {
    until("both maps are live", || {
        // Any request makes the daemon catch up.
        getent("passwd", 0);
        ["passwd", "group"].into_iter().all(|database| {
            let mut words = [0; 8];
            let read = File::open(Path::new(MAPS).join(database))
                .and_then(|map| map.read_exact_at(&mut words, 8));
            // libc uses a map whose cycle is even and whose daemon is alive.
            let [cycle, alive] =
                [0, 4].map(|at| u32::from_ne_bytes(*words[at..].first_chunk().unwrap()));
            read.is_ok() && cycle.is_multiple_of(2) && alive == 1
        })
    });
}

pub fn until_status_says(daemon: &Daemon, words: &[&str]) {
    until(&format!("the status holds {words:?}"), || {
        let text = daemon.nsswarm(&["status"]).text();
        words.iter().all(|word| text.contains(word))
    });
}

/// How many lookups have crossed the socket.
pub fn socket_lookups(daemon: &Daemon) -> f64 {
    let page = daemon.metrics();
    let count = |result| {
        daemon::sum_of(
            &page,
            &format!("nsswarm_nscd_requests_total{{result=\"{result}\"}}"),
        )
    };
    count("answered").unwrap_or(0.0) + count("handed_back").unwrap_or(0.0)
}

/// Demands that `client` finds `user` and the group root with no help from the daemon or a module.
#[track_caller]
pub fn assert_reads_maps(client: &mut Client, user: &User) {
    let ask = |client: &mut Client| {
        [
            client.ask(&format!("pwuid {}", user.uid)),
            client.ask("grgid 0"),
        ]
    };
    // After a failure, glibc passes nscd by for 100 lookups.
    (0..101).for_each(|_| drop(ask(client)));
    let reads = |client: &mut Client| {
        let counters = fs::read_to_string(format!("/proc/{}/io", client.ask("pid"))).unwrap();
        counters
            .lines()
            .find_map(|line| line.strip_prefix("syscr: ")?.parse::<u64>().ok())
            .unwrap()
    };
    let before = reads(client);
    assert_eq!(ask(client), [user.line().as_str(), "root:x:0:"]);
    // One read for each of our three questions. The socket, or `files`, would take more.
    assert_eq!(
        reads(client) - before,
        3,
        "the client did not answer from its maps"
    );
}

/// `lookup.c`, which lists the questions and the options.
pub fn lookup() -> PathBuf {
    compile_c("lookup", LOOKUP, &[])
}

pub fn static_lookup() -> PathBuf {
    compile_c("static-lookup", LOOKUP, &["-static"])
}

pub fn musl_lookup() -> PathBuf {
    let program = sandbox::folder("bin").join("musl-lookup");
    command("musl-gcc")
        .args(["-static", "-x", "c", "-", "-o"])
        .arg(&program)
        .run_with(LOOKUP);
    program
}

pub fn client(options: &[&str]) -> Client {
    Client::spawn(command(lookup()).args(options))
}

/// A client of the same host, for which there is no nscd.
pub fn client_without_route() -> Client {
    let script = "mount -t tmpfs -o size=256m tmpfs /run/nscd; exec \"$0\"";
    Client::spawn(
        command("unshare")
            .args(["--mount", "sh", "-ec", script])
            .arg(lookup()),
    )
}

/// A static program in a root that holds nothing else but the socket.
pub fn client_in_container(program: &Path, options: &[&str]) -> Client {
    let script = r#"
        mount -t tmpfs -o size=256m tmpfs "$0"; mkdir -p "$0/var/run/nscd"; touch "$0/var/run/nscd/socket"
        mount --bind /run/nscd/socket "$0/var/run/nscd/socket"
        cp "$1" "$0/program"; shift; exec chroot --userspec=1234:1234 --groups= "$0" /program "$@""#;
    let mut unshare = command("unshare");
    unshare
        .args(["--mount", "sh", "-ec", script])
        .arg(sandbox::folder("root"))
        .arg(program)
        .args(options);
    let mut client = Client::spawn(&mut unshare);
    // Getting there takes lookups of its own, which must not be counted as the client's.
    client.ask("pid");
    client
}

/// In place, where `write` renames.
pub fn append(path: &str, text: impl AsRef<[u8]>) {
    File::options()
        .append(true)
        .open(path)
        .unwrap()
        .write_all(text.as_ref())
        .unwrap();
}

/// Gives /run/nscd a file system of its own, whose size and use the test can control.
pub fn own_file_system() {
    sh("mkdir -p /run/nscd; mount -t tmpfs -o mode=755,size=1g tmpfs /run/nscd");
}

pub fn bytes_used() -> u64 {
    let usage = nix::sys::statvfs::statvfs("/run/nscd").unwrap();
    (usage.blocks() - usage.blocks_free()) * usage.fragment_size()
}
