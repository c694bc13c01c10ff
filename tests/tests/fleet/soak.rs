//! Random changes flow from slapd through a head and nginx to the nodes, while each of the three is
//! killed.

use std::collections::{BTreeMap, BTreeSet};
use std::panic;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use nsswarm_host::files;
use nsswarm_lab::daemon::SNAPSHOT;
use nsswarm_lab::ldif::{self, BASE, Entry};
use nsswarm_lab::nginx::{Nginx, Printed};
use nsswarm_lab::{Daemon, Host, Site, Slapd, SlapdOptions, User, sandbox, until};
use nsswarm_proto::Table;

use crate::common::*;

const PEOPLE: &str = "ou=people";
const STAFF: &str = "ou=staff,ou=people";
/// This lies outside the base of the users.
const FORMER: &str = "ou=former";
/// An edited user's shell is this, and the number of the change.
const EDITED: &str = "/bin/edit-";

/// What slapd holds, and the random changes to it. No uid is used twice.
struct Churn {
    /// Each user, with the container that they are in.
    users: Vec<(User, &'static str)>,
    changes: u32,
    random: fastrand::Rng,
}

impl Churn {
    fn run(&mut self, slapd: &Slapd, changes: u32) {
        for _ in 0..changes {
            slapd.apply(self.next_change());
            sleep(Duration::from_millis(self.random.u64(..100)));
        }
    }

    fn next_change(&mut self) -> String {
        self.changes += 1;
        let number = self.changes;
        // Most changes go to a few users, so that one user meets several in a row.
        let among = if self.random.bool() {
            5
        } else {
            self.users.len()
        };
        let place = self.random.usize(..among);
        let (user, container) = &mut self.users[place];
        let dn = format!("uid={},{container},{BASE}", user.name);
        let rename = |name: &str, container: &str| {
            format!(
                "dn: {dn}\nchangetype: modrdn\nnewrdn: uid={name}\ndeleteoldrdn: 1\nnewsuperior: {container},{BASE}\n"
            )
        };
        match self.random.u32(..10) {
            0 => {
                self.users.remove(place);
                format!("dn: {dn}\nchangetype: delete\n")
            }
            1 => rename(&self.users.remove(place).0.name, FORMER),
            2 | 3 => {
                let new = User::new(&format!("new{number}"), 5000 + number, user.gid);
                self.users.insert(place, (new.clone(), PEOPLE));
                new.entry().to_string()
            }
            4 => {
                user.name = format!("renamed{number}");
                rename(&user.name, container)
            }
            5 => {
                *container = if *container == PEOPLE { STAFF } else { PEOPLE };
                rename(&user.name, container)
            }
            _ => {
                user.shell = format!("{EDITED}{number}");
                ldif::change(&dn, "replace", "loginShell", &[&user.shell])
            }
        }
    }

    fn passwd_lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.users.iter().map(|(user, _)| user.line()).collect();
        lines.sort();
        lines
    }
}

/// What one node has served so far.
#[derive(Default)]
struct History {
    /// For each uid, the numbers of its last rename and its last edit.
    latest: BTreeMap<u32, [u32; 2]>,
    gone: BTreeSet<u32>,
    editions: u32,
}

impl History {
    /// Demands that nothing which the node serves now is older than what it has served.
    fn observe(&mut self, host: &Host) {
        let payload = files::read(&host.path(SNAPSHOT)).unwrap().unwrap();
        let mut now = BTreeMap::new();
        for user in payload.records(Table::Users) {
            let text = String::from_utf8_lossy(user.text());
            let number_after = |prefix: &str| {
                let mut fields = text.split('\0');
                let number = fields.find_map(|field| field.strip_prefix(prefix));
                number.map_or(0, |number| number.parse().unwrap())
            };
            let numbers = [number_after("renamed"), number_after(EDITED)];
            let before = self.latest.get(&user.id()).unwrap_or(&[0, 0]);
            let is_older = numbers[0] < before[0] || numbers[1] < before[1];
            let node = host.name();
            assert!(!is_older, "{node} went back from {before:?} to {text:?}");
            assert!(
                !self.gone.contains(&user.id()),
                "{text:?} is back on {node}"
            );
            now.insert(user.id(), numbers);
        }
        self.gone
            .extend(self.latest.keys().filter(|uid| !now.contains_key(uid)));
        self.editions += u32::from(now != self.latest);
        self.latest = now;
    }
}

/// Observes the nodes while `action` runs.
fn observed(nodes: &[Daemon], action: impl FnOnce()) -> Vec<History> {
    let is_over = AtomicBool::new(false);
    let observe = || {
        let mut histories: Vec<_> = nodes.iter().map(|_| History::default()).collect();
        while !is_over.load(Ordering::Relaxed) {
            for (history, node) in histories.iter_mut().zip(nodes) {
                history.observe(&node.host);
            }
            sleep(Duration::from_millis(100));
        }
        histories
    };
    thread::scope(|scope| {
        let observer = scope.spawn(observe);
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(action));
        is_over.store(true, Ordering::Relaxed);
        if let Err(failure) = outcome {
            panic::resume_unwind(failure);
        }
        observer.join().unwrap()
    })
}

#[test]
fn nodes_end_equal_to_a_fresh_load_and_never_go_backwards() {
    sandbox::test(|| {
        keygen(KEY);
        let site = Site::generate(300);
        let staff = Entry::new(format!("{STAFF},{BASE}"))
            .with("objectClass", "organizationalUnit")
            .with("ou", "staff");
        let options = SlapdOptions {
            syncprov: true,
            ..SlapdOptions::default()
        };
        let entries = format!("{}{staff}{}", site.ldif(), ldif::unit("former"));
        let mut slapd = Slapd::start_with(&entries, options);
        let source = slapd.source() + &format!("[source.users]\nbases = [\"{PEOPLE},{BASE}\"]\n");
        let mut head = Daemon::start(&(head_config(&source, KEY, WATCHING) + &listen()));
        until_published(&head);
        let mut nginx = Nginx::as_printed(Printed::OnTheHead);
        // With these intervals, only the long poll can bring a node a change in time.
        let config = node_config(&[&nginx.url()], WATCHING);
        let nodes = ["n1", "n2", "n3"].map(|name| start_node(name, &config));

        let seed = fastrand::u64(..);
        println!("the seed is {seed}");
        let mut churn = Churn {
            users: site.users.into_iter().map(|user| (user, PEOPLE)).collect(),
            changes: 0,
            random: fastrand::Rng::with_seed(seed),
        };
        let histories = observed(&nodes, || {
            churn.run(&slapd, 30);
            slapd.restart();
            churn.run(&slapd, 40);
            head.kill();
            churn.run(&slapd, 10);
            head.respawn();
            churn.run(&slapd, 40);
            nginx.kill();
            churn.run(&slapd, 10);
            nginx.restart();
            churn.run(&slapd, 40);

            let fresh = Daemon::start_on(&Host::node("fresh"), &(source + &settings(IDLE)));
            until_equal(&fresh, &nodes);
        });
        for (history, node) in histories.iter().zip(&nodes) {
            assert!(history.editions > 2, "the observer saw too little");
            node.host.nsswitch("warm");
            assert_eq!(node.host.getent_all("passwd"), churn.passwd_lines());
            until("the node is healthy", || node.health() == 0);
        }
    });
}
