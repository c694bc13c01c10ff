//! Finds a release's files under `tests/fixtures`, and puts them where its daemon had them.

pub mod replay;

use std::fs;
use std::path::{Path, PathBuf};

use crate::daemon::DURABLE;
use crate::{Daemon, Host, files_under};

/// Where the head publishes, and the nodes read.
pub const PUBLISHED: &str = "/srv/www";
/// The users with a part to play. All others are only there to be counted by the guard.
pub const CAST: [&str; 8] = ["ana", "bob", "cyril", "dora", "emil", "fay", "gus", "hugo"];

/// A release that has fixtures, by its version.
#[derive(Clone, Copy, PartialEq)]
pub struct Release(pub &'static str);

pub const V0_1: Release = Release("0.1.0");
pub const V0_2: Release = Release("0.2.0");
pub const V0_3: Release = Release("0.3.0");

impl Release {
    /// Whether it had verdicts at login, SSH keys, automount maps, blocks, pins and a history.
    pub fn has_logins(self) -> bool {
        self != V0_1
    }

    /// The folders under `published`, oldest first.
    pub fn published(self) -> [&'static str; 3] {
        if self.has_logins() {
            ["1-block", "2-unblock", "3-pin"]
        } else {
            ["1-first", "2-new-user", "3-edit"]
        }
    }

    pub fn path(self, name: &str) -> PathBuf {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
        fixtures.join(self.0).join(name)
    }

    #[track_caller]
    pub fn read(self, name: &str) -> String {
        let path = self.path(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Replaces the host's folder `to` by a copy of a fixture's.
    #[track_caller]
    pub fn copy_out(self, name: &str, host: &Host, to: &str) {
        host.remove_folder(to);
        let from = self.path(name);
        for file in files_under(&from) {
            let content = fs::read(from.join(&file)).expect("a fixture");
            host.write(&format!("{to}/{}", file.display()), content);
        }
    }

    /// Installs the key pair, and the secret of a release that encrypts.
    pub fn install_keys(self, host: &Host) {
        for file in files_under(&self.path("keys")) {
            let name = format!("keys/{}", file.display());
            let mode = if name.ends_with(".pub") { 0o644 } else { 0o600 };
            host.write_with_mode(&format!("/srv/{name}"), self.read(&name), mode);
        }
    }

    /// Puts one of the head's folders where the nodes read.
    pub fn publish(self, host: &Host, folder: &str) {
        self.copy_out(&format!("published/{folder}/folder"), host, PUBLISHED);
    }

    /// Starts the daemon on a sample's configuration and durable folder, as after an upgrade and a
    /// reboot. The sample `head` has its published folder too.
    #[track_caller]
    pub fn start_stored(self, host: &Host, sample: &str) -> Daemon {
        self.install_keys(host);
        // Git keeps no permissions, so `modes` lists each file with its own.
        for line in self.read(&format!("{sample}/modes")).lines() {
            let (mode, file) = line.split_once(' ').expect("a mode and a file");
            let mode = u32::from_str_radix(mode, 8).expect("a mode");
            let path = self.path(&format!("{sample}/durable/{file}"));
            let content = fs::read(path).expect("a fixture");
            host.write_with_mode(&format!("{DURABLE}/{file}"), content, mode);
        }
        if sample == "head" {
            self.publish(host, self.published()[2]);
        }
        start(host, &self.read(&format!("{sample}/config.toml")))
    }
}

/// Starts the daemon on a host that asks it for every kind of name.
#[track_caller]
pub fn start(host: &Host, config: &str) -> Daemon {
    let databases = ["passwd", "group", "shadow", "netgroup"];
    host.nsswitch_lines(&databases.map(|database| (database, "files warm")));
    Daemon::start_on(host, config)
}

/// Stops the daemon, and removes all that it wrote on its host.
pub fn wipe(mut daemon: Daemon) {
    daemon.power_off();
    daemon.host.remove_folder(DURABLE);
}
