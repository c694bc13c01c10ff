//! `enable` and `verify` ask the old tool, and `enable` tests what it has done.

mod broken_imports;
mod host;
mod logins;
mod result;

use nsswarm_lab::*;

use crate::common::*;
use crate::old_tool::SCHEMA;

/// The attribute of SSH keys, besides the suite's schema.
const KEY_SCHEMA: &str = "\nattributetype ( 1.3.6.1.4.1.24552.500.1.1.1.13 NAME 'sshPublicKey' \
                          EQUALITY octetStringMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )";

fn directory(ldif: &str, bis: bool) -> Slapd {
    let options = SlapdOptions {
        bis,
        global: format!("{SCHEMA}{KEY_SCHEMA}"),
        ..SlapdOptions::default()
    };
    Slapd::start_with(ldif, options)
}

/// A daemon with the configuration that `init` writes.
struct Import {
    daemon: Daemon,
    config: String,
}

impl Import {
    fn new(arguments: &str) -> Self {
        nsswarm(format!("init {arguments}").trim(), 0);
        let config = read(daemon::CONFIG);
        let daemon = Daemon::start(&config);
        Self { daemon, config }
    }

    /// Serves that configuration with one key changed. `setting` is its new line, or the key alone
    /// to remove it.
    fn change(&mut self, table: &str, setting: &str) {
        let key = setting.split(' ').next().unwrap();
        let heading = format!("[{table}]");
        let mut lines = Vec::new();
        let mut is_inside = false;
        for line in self.config.lines() {
            if line.starts_with('[') {
                is_inside = line == heading;
            }
            if !(is_inside && line.starts_with(&format!("{key} ="))) {
                lines.push(line);
            }
        }
        if !lines.contains(&heading.as_str()) {
            lines.push(&heading);
        }
        let place = lines.iter().position(|line| *line == heading).unwrap();
        if setting != key {
            lines.insert(place + 1, setting);
        }
        self.serve(&(lines.join("\n") + "\n"));
    }

    fn restore(&mut self) {
        self.serve(&self.config.clone());
    }

    /// As a new node, whose guard holds nothing.
    fn serve(&mut self, config: &str) {
        self.daemon.power_off();
        sh("rm -r /var/lib/nsswarm");
        self.daemon = Daemon::start(config);
    }
}

/// Every file that `enable` may touch, each with its checksum.
fn edited_files() -> String {
    pam_files()
        + &sh(
            "find /etc/nsswitch.conf* /etc/ssh /etc/security /etc/auto* -type f 2>/dev/null | sort | xargs cksum",
        )
}

/// Demands that `enable` changes nothing and exits 1, and that its output has each of these.
#[track_caller]
fn assert_refused(arguments: &str, parts: &[&str]) -> String {
    let before = edited_files();
    let text = nsswarm(format!("enable {arguments}").trim(), 1);
    assert_eq!(edited_files(), before);
    for part in parts {
        assert_has(&text, part);
    }
    text
}
