//! Compares what `sudo -l` decides with the old tool's rules, and with the file that nsswarm will
//! install. Only the probe sees that file, and no command is run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use nsswarm_core::config::Config;
use nsswarm_core::text::printable;
use nsswarm_core::{Blocks, Edition, Payload, sudo};
use nsswarm_host::mount_namespace::Replacements;
use nsswarm_host::nsswitch::edit::LastEdit;
use nsswarm_host::nsswitch::{self, Nsswitch};
use nsswarm_host::root_files::{SUDOERS, SUDOERS_FOLDER};
use nsswarm_host::{access, local_accounts, own_names};
use nsswarm_proto::{Key, Table};

use super::difference::{Database, Field};
use super::sample::Sample;
use super::{Comparison, Lookup, spread};
use crate::files;
use crate::probe::Probe;

const PROGRAM: &str = "/usr/bin/sudo";
/// How many users are taken from those whom our rules name, and from the sample.
const MOST_NAMED: usize = 20;
const MOST_SAMPLED: usize = 10;
const MOST_COMMANDS: usize = 12;
/// Stands for `ALL`.
const ANY_COMMAND: &str = "/usr/bin/id";

/// The arguments after `sudo -l -U USER` that ask for one command.
type Request = Vec<String>;

impl Comparison {
    /// Does nothing unless the rules are served, and sudo has asked a directory.
    pub(super) fn sudo_rules(
        &mut self,
        edition: &Edition,
        config: &Config,
        edit: &LastEdit,
        sample: &Sample,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let asked = |service| edit.before.reaches(nsswitch::SUDOERS, service);
        if config.sudo.is_none() || !(asked("sss") || asked("ldap")) || !Path::new(PROGRAM).exists()
        {
            return Ok(());
        }
        let text = planned_file(edition, config);
        let mut after = edit.after.clone();
        after.leave_to_files(nsswitch::SUDOERS);
        let probes = probe(&after, &text, deadline)
            .and_then(|new| Ok([new, probe(&edit.before, "", deadline)?]));
        let mut probes = match probes {
            Ok(probes) => probes,
            Err(error) => {
                self.cannot_compare("sudo rules", error);
                return Ok(());
            }
        };
        let named = named_users(&text, &self.served);
        let mut users = BTreeSet::from_iter(spread(&named, MOST_NAMED).into_iter().cloned());
        users.extend(
            sample
                .served_users(&self.served)
                .into_iter()
                .take(MOST_SAMPLED),
        );
        for user in users {
            if self.is_known_to_both(&user)? {
                self.sudo_decisions(&user, &mut probes)?;
                self.summary.sudo_users += 1;
            }
        }
        Ok(())
    }

    /// `probes` are the new node and the old.
    fn sudo_decisions(&mut self, user: &[u8], probes: &mut [Probe; 2]) -> Result<()> {
        let mut requests = BTreeSet::new();
        for probe in probes.iter_mut() {
            let listing = ask(probe, user, &["-l".into()])?.unwrap_or_default();
            requests.extend(requests_in(&String::from_utf8_lossy(&listing)));
        }
        for request in spread(&Vec::from_iter(requests), MOST_COMMANDS) {
            let mut sides = [None, None];
            for (side, probe) in sides.iter_mut().zip(probes.iter_mut()) {
                let verb = match ask(probe, user, request)? {
                    Some(_) => "allows",
                    None => "refuses",
                };
                *side = Some(printable(format!("{verb} sudo {}", request.join(" "))));
            }
            if sides[0] != sides[1] {
                self.record(Lookup(Database::Sudo, user), Field::Decision, sides, None);
            }
        }
        Ok(())
    }
}

/// The file that the daemon makes, but for blocks, which differ on purpose.
fn planned_file(edition: &Edition, config: &Config) -> String {
    let nis_domain = own_names::nis_domain();
    let node = sudo::Node {
        host: &own_names::find().with_node_name(&config.access),
        nis_domain: nis_domain.as_deref(),
        blocks: &Blocks::default(),
        local_users: &local_accounts::read(local_accounts::PASSWD),
        local_groups: &local_accounts::read(local_accounts::GROUP),
        now: access::now(),
    };
    sudo::sudoers(edition, &node).text
}

/// A node with this nsswitch.conf, on which our file has this text.
fn probe(nsswitch: &Nsswitch, text: &str, deadline: Option<Instant>) -> Result<Probe> {
    let mut folder = BTreeMap::new();
    let name_of = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    for path in files::list(SUDOERS_FOLDER, |_| true) {
        let content = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        folder.insert(name_of(&path), content);
    }
    folder.insert(name_of(SUDOERS.as_ref()), text.into());
    let replacements = Replacements {
        files: [(nsswitch::PATH.into(), nsswitch.to_bytes())].into(),
        folders: [(SUDOERS_FOLDER.into(), folder)].into(),
    };
    Probe::of_node(replacements, deadline)
}

/// What `sudo -l` prints. `None` if it refuses.
fn ask(probe: &mut Probe, user: &[u8], arguments: &[String]) -> Result<Option<Vec<u8>>> {
    let start = ["/usr/bin/env", "LC_ALL=C", PROGRAM, "-n", "-l", "-U"];
    let mut words = Vec::from_iter(start.map(Vec::from));
    words.push(user.to_vec());
    words.extend(arguments.iter().map(|word| word.clone().into_bytes()));
    probe.run(words, None)
}

/// A request for each command in a long listing, as the first user whom its rule may run it as.
fn requests_in(listing: &str) -> Vec<Request> {
    let mut requests = Vec::new();
    let mut target = "root";
    for line in listing.lines() {
        if let Some(users) = line.trim().strip_prefix("RunAsUsers: ") {
            let is_name = |name: &&str| *name != "ALL" && !name.starts_with(['!', '%', '+']);
            target = users.split(", ").find(is_name).unwrap_or("root");
        }
        let Some(command) = line.strip_prefix('\t') else {
            continue;
        };
        let command = match command.trim_start_matches('!') {
            "ALL" => ANY_COMMAND,
            path if path.starts_with('/') => path,
            _ => continue,
        };
        let words = ["-u", target, "--"].into_iter().chain(command.split(' '));
        requests.push(words.map(|word| word.replace(['\\', '"'], "")).collect());
    }
    requests
}

/// The users whom a sudoers file names, and a member of each group that it names.
fn named_users(text: &str, served: &Payload) -> Vec<Vec<u8>> {
    fn key(word: &str) -> Key<'_> {
        match word.strip_prefix('#').map(str::parse) {
            Some(Ok(id)) => Key::Id(id),
            _ => Key::Name(word.as_bytes()),
        }
    }
    let mut users = BTreeSet::new();
    for word in text.split([' ', ',', '!', '"', '\n']) {
        let Some(group) = word.strip_prefix('%') else {
            let user = served.find(Table::Users, key(word));
            users.extend(user.map(|user| user.name().to_vec()));
            continue;
        };
        if let Some(record) = served.find(Table::Groups, key(group))
            && let Ok(group) = record.group()
            && let Some(member) = group.members().flatten().next()
        {
            users.insert(record.string(member).to_vec());
        }
    }
    Vec::from_iter(users)
}
