//! Real node daemons behind nginx: how soon the last one has a change, and how many bytes a new
//! user costs each.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nsswarm_lab::nginx::Nginx;
use nsswarm_lab::{Daemon, Host, User, until};

use super::head::{Head, NO_METRICS, seconds_until};
use super::report::ToTheNodes;
use super::{KEY, Options};
use crate::live_files::snapshot_id;
use crate::output::Progress;

const GROUPS_OF_A_NEW_USER: usize = 5;
/// After this long, a change has passed every stage that gathers changes.
const SETTLED: Duration = Duration::from_secs(2);

pub fn measure(
    head: &mut Head,
    nginx: &Nginx,
    options: &Options,
    progress: &Progress,
) -> Result<ToTheNodes> {
    let nodes = start(options.nodes, nginx);
    let mut seconds = Vec::new();
    for round in 0..options.rounds {
        sleep(Duration::from_millis(500));
        let change = match round % 2 {
            0 => head.edit(),
            _ => head.delete(),
        };
        head.until_served(&change)?;
        seconds.push(until_equal(head, &nodes, change.made)?);
        ensure!(
            nodes.iter().all(|node| change.shows_on(&node.host)),
            "a node has the head's snapshot, and answers otherwise"
        );
        progress.step();
    }
    Ok(ToTheNodes {
        users: options.users,
        nodes: options.nodes,
        seconds,
        bytes_for_a_new_user: bytes_for_a_new_user(head, &nodes, nginx)?,
    })
}

fn start(count: u32, nginx: &Nginx) -> Vec<Daemon> {
    let url = nginx.url();
    let config = format!(
        "[source]\nkind = \"bundle\"\nurls = [{url:?}]\npublic_key_files = [\"{KEY}.pub\"]\n{NO_METRICS}"
    );
    let mut nodes = Vec::new();
    for number in 0..count {
        let host = Host::node(&format!("n{number}"));
        host.nsswitch("files warm");
        nodes.push(Daemon::start_on(&host, &config));
    }
    until("each node has begun its long poll", || {
        let requests = nginx.requests().into_iter();
        requests.filter(|it| it.path.ends_with("/next/0")).count() >= nodes.len()
    });
    nodes
}

fn until_equal(head: &Head, nodes: &[Daemon], start: Instant) -> Result<f64> {
    let wanted = snapshot_id(&head.daemon.host);
    let is_equal = |node: &Daemon| snapshot_id(&node.host) == wanted;
    seconds_until(start, || nodes.iter().all(is_equal)).context("a node missed a change")
}

/// All the HTTP that a node sends and receives, manifests and headers included.
fn bytes_for_a_new_user(head: &Head, nodes: &[Daemon], nginx: &Nginx) -> Result<u64> {
    sleep(SETTLED);
    let logged = nginx.requests().len();
    let user = User::new("newcomer", 5000, 800);
    head.directory.add(&user, GROUPS_OF_A_NEW_USER);
    sleep(SETTLED);
    until("the head has the user in every group", || {
        let gids = head.daemon.host.groups_of(&user.name);
        gids.is_some_and(|gids| gids.len() == 1 + GROUPS_OF_A_NEW_USER)
    });
    until_equal(head, nodes, Instant::now())?;
    let requests = nginx.requests().split_off(logged);
    let bytes: u64 = requests.iter().map(|it| it.bytes_in + it.bytes_out).sum();
    Ok(bytes / nodes.len() as u64)
}
