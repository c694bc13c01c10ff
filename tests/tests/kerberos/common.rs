//! What several topics need.

use std::fs::{self, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixListener;
use std::thread;

use nsswarm_lab::sandbox::SERVICE_ID;
use nsswarm_lab::*;
use nsswarm_source::net::kerberos::helper;

/// Data changes only when the test orders a refresh.
pub const MANUAL: &str = "[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\non_miss = false\n";

/// Does what nsswarm-ticket.socket does, for as long as the sandbox lasts.
pub fn offer_tickets() {
    let listener = UnixListener::bind(helper::SOCKET).unwrap();
    chown(helper::SOCKET, None, Some(SERVICE_ID)).unwrap();
    fs::set_permissions(helper::SOCKET, Permissions::from_mode(0o660)).unwrap();
    thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            let output = OwnedFd::from(connection);
            let input = output.try_clone().unwrap();
            thread::spawn(move || {
                command(product::PROGRAM)
                    .arg("ticket")
                    .stdin(input)
                    .stdout(output)
                    .status()
            });
        }
    });
}

/// Starts the daemon as its own user, without waiting.
pub fn spawn_unprivileged(source: &str) -> Daemon {
    write(daemon::CONFIG, format!("{source}{MANUAL}"));
    sh("install -d -o nsswarm -g nsswarm /run/nsswarm /var/lib/nsswarm");
    write(
        "/etc/nsswitch.conf",
        "passwd: files warm\ngroup: files warm\nhosts: files dns\n",
    );
    Daemon::spawn_command(
        &Host::local(),
        command_as(SERVICE_ID, product::PROGRAM).arg("run"),
    )
}

/// Starts the daemon as its own user, and waits until it has data.
pub fn serve_unprivileged(source: &str) -> Daemon {
    let mut daemon = spawn_unprivileged(source);
    daemon.until_serving();
    daemon
}

/// Demands that a refresh fails, and says `words`.
#[track_caller]
pub fn assert_refresh_fails(daemon: &Daemon, words: &str) {
    until("the daemon takes commands", || {
        daemon.status()["health"] != "no_daemon"
    });
    let refresh = daemon.nsswarm(&["refresh"]);
    assert_eq!(refresh.code(), 1, "{refresh:?}");
    assert!(refresh.text().contains(words), "{refresh:?}");
}

/// Adds a user to the directory, and demands that a refresh brings them.
#[track_caller]
pub fn assert_learns_of(name: &str, slapd: &Slapd, daemon: &Daemon) {
    let user = User::new(name, fastrand::u32(1_000_000..2_000_000), site::FIRST_GID);
    slapd.apply(user.entry());
    daemon.refresh();
    assert_eq!(getent("passwd", name), Some(user.line()));
}
