//! The live scenario's results, each beside its limit.

use serde::Serialize;

use super::directories::Kind;
use crate::machine::Machine;
use crate::output::{count, figure, table};
use crate::stats::median;

const LIMIT_TO_THE_FLEET: f64 = 1.5;
const MOST_REQUESTS: f64 = 20.0;
const MOST_BYTES: f64 = 4096.0;

/// In seconds. A server that tells of changes has less time than one that is polled.
pub fn limit_to_the_head(kind: Kind) -> f64 {
    match kind {
        Kind::Slapd | Kind::Dirsrv => 0.25,
        Kind::Samba | Kind::Nis => 2.0,
    }
}

#[derive(Serialize)]
pub struct Report {
    pub format_version: u32,
    pub machine: Machine,
    pub to_the_head: Vec<ToTheHead>,
    pub to_the_nodes: Option<ToTheNodes>,
    pub to_the_crowd: Option<ToTheCrowd>,
}

#[derive(Serialize)]
pub struct ToTheHead {
    pub directory: &'static str,
    pub users: u32,
    pub limit_seconds: f64,
    pub edit_seconds: Vec<f64>,
    pub deletion_seconds: Vec<f64>,
}

#[derive(Serialize)]
pub struct ToTheNodes {
    pub users: u32,
    pub nodes: u32,
    /// From a change in slapd until the last node has it.
    pub seconds: Vec<f64>,
    pub bytes_for_a_new_user: u64,
}

#[derive(Serialize)]
pub struct ToTheCrowd {
    pub clients: u32,
    /// From the writing of the manifest until the last client has it.
    pub seconds: Vec<f64>,
    pub requests_to_the_head: Vec<usize>,
}

impl Report {
    pub fn table(&self) -> String {
        let mut rows = Vec::new();
        for head in &self.to_the_head {
            for (change, seconds) in [
                ("an edit", &head.edit_seconds),
                ("a deletion", &head.deletion_seconds),
            ] {
                let what = format!("{change} in {}, until the head answers, s", head.directory);
                rows.push(row(what, Some(head.users), seconds, head.limit_seconds));
            }
        }
        if let Some(nodes) = &self.to_the_nodes {
            let users = Some(nodes.users);
            let what = format!(
                "from slapd through nginx to the last of {} nodes, s",
                nodes.nodes
            );
            rows.push(row(what, users, &nodes.seconds, LIMIT_TO_THE_FLEET));
            let what = "HTTP bytes of a node for a new user in five groups".into();
            rows.push(row(
                what,
                users,
                &[nodes.bytes_for_a_new_user as f64],
                MOST_BYTES,
            ));
        }
        if let Some(crowd) = &self.to_the_crowd {
            let clients = count(crowd.clients.into());
            let what = format!("from the manifest to the last of {clients} waiting clients, s");
            rows.push(row(what, None, &crowd.seconds, LIMIT_TO_THE_FLEET));
            let most = crowd.requests_to_the_head.iter().max().unwrap_or(&0);
            let what = "most requests to the head in one such round".into();
            rows.push(row(what, None, &[*most as f64], MOST_REQUESTS));
        }
        let header = ["", "users", "median", "worst", "limit", ""];
        format!("{}.\n\n{}", self.machine, table(&header, 1, rows))
    }
}

fn row(what: String, users: Option<u32>, values: &[f64], limit: f64) -> Vec<String> {
    let show = |value: f64| {
        if value.fract() == 0.0 {
            count(value as u64)
        } else {
            figure(value)
        }
    };
    let middle = median(values);
    let worst = values.iter().copied().fold(0.0, f64::max);
    let verdict = if middle <= limit { "met" } else { "MISSED" };
    let users = users.map(|users| count(users.into())).unwrap_or_default();
    vec![
        what,
        users,
        show(middle),
        show(worst),
        show(limit),
        verdict.into(),
    ]
}
