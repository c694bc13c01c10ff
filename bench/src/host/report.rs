//! The results for this host, as a table and as JSON.

use std::fmt;

use serde::Serialize;

use crate::machine::Machine;
use crate::output::{count, figure, table};
use crate::probe::timing::Timing;

#[derive(Serialize)]
pub struct Report {
    pub format_version: u32,
    pub machine: Machine,
    /// The services on nsswitch.conf's `passwd` line.
    pub passwd_services: String,
    pub group_services: String,
    /// Whether nscd's socket exists, which libc asks before any service.
    pub nscd_socket: bool,
    /// Whether the accounts asked for are those of /etc/passwd, for want of others.
    pub local_accounts_only: bool,
    pub results: Vec<Row>,
    /// What could not be measured, and why.
    pub notes: Vec<String>,
    /// Whether the run went to its end.
    pub complete: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Case {
    FirstTime,
    Repeated,
    FirstMiss,
    RepeatedMiss,
    NewProcess,
    Enumeration,
}

#[derive(Serialize)]
pub struct Row {
    function: &'static str,
    case: Case,
    threads: usize,
    keys: usize,
    #[serde(flatten)]
    timing: Timing,
    calls_per_second: f64,
}

impl Row {
    pub fn new(
        function: &'static str,
        case: Case,
        threads: usize,
        keys: usize,
        timing: Timing,
    ) -> Self {
        Self {
            function,
            case,
            threads,
            keys,
            timing,
            calls_per_second: threads as f64 * 1e9 / timing.mean_ns,
        }
    }

    fn cells(&self) -> Vec<String> {
        let case = match self.case {
            Case::FirstTime => "first time",
            Case::Repeated => "repeated",
            Case::FirstMiss => "unknown, first time",
            Case::RepeatedMiss => "unknown, repeated",
            Case::NewProcess => "first in a process",
            Case::Enumeration => "each entry",
        };
        let threads = if self.threads > 1 {
            format!(", {} threads", self.threads)
        } else {
            String::new()
        };
        let Timing {
            p50_ns,
            p99_ns,
            max_ns,
            ..
        } = self.timing;
        let mut cells = vec![
            self.function.to_owned(),
            format!("{case}{threads}"),
            count(self.keys as u64),
        ];
        cells.extend([p50_ns, p99_ns, max_ns].map(|ns| figure(ns as f64 / 1e3)));
        cells.push(figure(self.calls_per_second));
        cells
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let nscd = if self.nscd_socket {
            "; nscd's socket is asked first"
        } else {
            ""
        };
        writeln!(out, "{}", self.machine)?;
        writeln!(
            out,
            "passwd: {}; group: {}{nscd}\n",
            self.passwd_services, self.group_services
        )?;
        if !self.results.is_empty() {
            let header = [
                "function", "case", "keys", "p50 µs", "p99 µs", "max µs", "calls/s",
            ];
            writeln!(
                out,
                "{}\n",
                table(&header, 2, self.results.iter().map(Row::cells))
            )?;
        }
        if self.local_accounts_only {
            writeln!(
                out,
                "No account outside /etc/passwd was found, so these figures are for local accounts."
            )?;
            writeln!(
                out,
                "If this host has a directory, name some of its users with --user."
            )?;
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(out, "{note}"))
    }
}
