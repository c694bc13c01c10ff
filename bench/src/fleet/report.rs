//! The fleet scenario's results.

use serde::Serialize;

use crate::machine::Machine;
use crate::output::{count, figure, table};

const MIB: f64 = 1024.0 * 1024.0;
const BUNDLE_TARGET_MIB: f64 = 2.5;
const POLL_TARGET: u64 = 1024;

#[derive(Serialize)]
pub struct Report {
    pub format_version: u32,
    pub machine: Machine,
    pub users: usize,
    pub groups: usize,
    pub snapshot_bytes: u64,
    pub bundle_bytes: u64,
    pub head_boot: Boot,
    pub bundle_boot: Boot,
    pub direct_boot: Boot,
    pub renewed_poll: Poll,
    pub unchanged_poll: Poll,
    pub reconnected_poll: Poll,
}

#[derive(Serialize)]
pub struct Boot {
    pub nodes: u32,
    /// Until the last node is current.
    pub seconds: f64,
    pub network_bytes_per_node: u64,
    /// Of nginx for a bundle, and otherwise of slapd.
    pub server_cpu_seconds: f64,
    pub directory_requests: usize,
    pub directory_entries: usize,
    pub failed_attempts: u64,
}

/// One node's request and its answer.
#[derive(Serialize)]
pub struct Poll {
    pub http_bytes: u64,
    pub network_bytes: u64,
}

impl Report {
    pub fn tables(&self) -> String {
        let (users, groups) = (count(self.users as u64), count(self.groups as u64));
        let setting = format!("{users} users and {groups} groups. {}.", self.machine);
        [setting, self.boots(), self.polls(), self.targets()].join("\n\n")
    }

    fn boots(&self) -> String {
        let header = [
            "boot",
            "nodes",
            "all current, s",
            "MiB per node",
            "server CPU, s",
            "LDAP searches",
            "LDAP entries",
            "retries",
        ];
        let boots = [
            ("the head, from slapd", &self.head_boot),
            ("nodes, from nginx", &self.bundle_boot),
            ("nodes, from slapd", &self.direct_boot),
        ];
        let row = |(name, boot): (&str, &Boot)| {
            let figures = [
                boot.seconds,
                boot.network_bytes_per_node as f64 / MIB,
                boot.server_cpu_seconds,
            ];
            let counts = [
                boot.directory_requests as u64,
                boot.directory_entries as u64,
                boot.failed_attempts,
            ];
            [
                &[name.to_owned(), count(boot.nodes.into())][..],
                &figures.map(figure),
                &counts.map(count),
            ]
            .concat()
        };
        table(&header, 1, boots.map(row))
    }

    fn all_polls(&self) -> [(&'static str, &Poll); 3] {
        [
            ("manifest unchanged (304)", &self.unchanged_poll),
            ("manifest renewed (200)", &self.renewed_poll),
            ("the same, on a new connection", &self.reconnected_poll),
        ]
    }

    fn polls(&self) -> String {
        let row = |(name, poll): (&str, &Poll)| {
            vec![
                name.to_owned(),
                count(poll.http_bytes),
                count(poll.network_bytes),
            ]
        };
        table(
            &["idle poll", "HTTP bytes", "with TCP/IP"],
            1,
            self.all_polls().map(row),
        )
    }

    fn targets(&self) -> String {
        let verdict = |met| if met { "met" } else { "MISSED" }.to_owned();
        let bundle = self.bundle_bytes as f64 / MIB;
        let snapshot = figure(self.snapshot_bytes as f64 / MIB);
        let poll = self
            .all_polls()
            .iter()
            .map(|(_, poll)| poll.http_bytes)
            .max()
            .unwrap_or_default();
        let rows = [
            vec![
                format!("a bundle of at most {BUNDLE_TARGET_MIB} MiB, for 50,000 users"),
                format!("{} MiB, of {snapshot} unpacked", figure(bundle)),
                if self.users == 50_000 {
                    verdict(bundle <= BUNDLE_TARGET_MIB)
                } else {
                    String::new()
                },
            ],
            vec![
                "an idle poll of under 1 KiB of HTTP".to_owned(),
                format!("{poll} bytes"),
                verdict(poll < POLL_TARGET),
            ],
        ];
        table(&["target", "measured", ""], 3, rows)
    }
}
