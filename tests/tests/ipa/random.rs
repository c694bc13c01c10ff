//! Random users, groups, overrides and netgroups: the answers of real sssd, against those of a head
//! and of a node that has no sssd, no keytab and no server.
//!
//! `NSSWARM_IPA_SEED` is the first case's seed, and `NSSWARM_IPA_CASES` the number of cases. All
//! cases share one server, each with names and ids of its own.

use std::{env, fs};

use fastrand::Rng;
use nsswarm_lab::ldif::Entry;
use nsswarm_lab::*;

const VIEW: &str = "hpc";
const USERS: u32 = 7;
const GROUPS: u32 = 7;
const HOSTS: u32 = 3;
const NETGROUPS: u32 = 3;
/// An override moves an id by this much.
const SHIFT: u32 = 50;
const SETTINGS: &str = "nesting = 255\n[source.ipa]\n[accounts]\nssh_keys = true\n\
    [metrics]\nlisten = \"off\"\n\
    [publish]\ndirectory = \"/srv/bundle\"\nsigning_key_file = \"/srv/keys/key\"\n";
const NODE: &str = "[source]\nkind = \"bundle\"\nurls = [\"file:///srv/bundle/\"]\n\
    public_key_files = [\"/srv/keys/key.pub\"]\n[accounts]\nssh_keys = true\n\
    [metrics]\nlisten = \"off\"\n";

#[derive(Clone, Debug)]
enum Question {
    Getent(&'static str, String),
    /// An id that an override has replaced. sssd still answers for it, and nsswarm must not.
    FormerId(&'static str, u32),
    Id(String),
    Keys(String),
}

struct Case<'a> {
    random: Rng,
    /// Its ids begin here, and its names hold this number.
    first_id: u32,
    entries: &'a mut Vec<Entry>,
    questions: &'a mut Vec<Question>,
}

impl Case<'_> {
    fn name(&self, kind: &str, number: u32) -> String {
        format!("{kind}{}", self.first_id + number)
    }

    /// The DNs of some of the first `count` entries of a kind.
    fn some(&mut self, kind: &str, count: u32, dn: fn(&str) -> String) -> Vec<String> {
        let chosen = Vec::from_iter((0..count).filter(|_| self.random.u8(..4) == 0));
        chosen.iter().map(|&it| dn(&self.name(kind, it))).collect()
    }

    /// Asks for an account by its names and its ids.
    fn ask(&mut self, database: &'static str, names: &[String], id: u32, is_moved: bool) {
        let served_id = if is_moved { id + SHIFT } else { id };
        for key in names.iter().cloned().chain([served_id.to_string()]) {
            self.questions.push(Question::Getent(database, key));
        }
        if is_moved {
            self.questions.push(Question::FormerId(database, id));
        }
    }

    fn add_user(&mut self, number: u32) {
        let (name, uid) = (self.name("user", number), self.first_id + number);
        let gid = self.first_id + self.random.u32(..GROUPS);
        let mut user = ipa::user(&name, uid).replacing("gidNumber", gid.to_string());
        if self.random.bool() {
            user = user.with("ipaSshPubKey", key('A', &name));
        }
        self.entries.push(user);

        let mut names = vec![name.clone()];
        let mut change = ipa::user_override(VIEW, &name);
        let mut chosen = Vec::new();
        for (attribute, value) in [
            ("uid", format!("{name}x")),
            ("uidNumber", (uid + SHIFT).to_string()),
            ("gidNumber", (self.first_id + 2 * SHIFT - 1).to_string()),
            ("gecos", "Somebody Else".into()),
            ("homeDirectory", format!("/scratch/{name}")),
            ("loginShell", "/bin/bash".into()),
            ("ipaSshPubKey", key('B', &name)),
        ] {
            if self.random.u8(..4) == 0 {
                change = change.with(attribute, value);
                chosen.push(attribute);
            }
        }
        if chosen.contains(&"uid") {
            names.push(format!("{name}x"));
        }
        if !chosen.is_empty() {
            self.entries.push(change);
        }
        // Another view's override changes nothing.
        let other = ipa::user_override("other", &name);
        self.entries.push(other.with("loginShell", "/bin/false"));
        self.ask("passwd", &names, uid, chosen.contains(&"uidNumber"));
        for name in names {
            self.questions.push(Question::Id(name.clone()));
            self.questions.push(Question::Keys(name));
        }
    }

    fn add_group(&mut self, number: u32) {
        let (name, gid) = (self.name("group", number), self.first_id + number);
        let is_posix = self.random.u8(..4) > 0;
        let group = ipa::group(&name, is_posix.then_some(gid))
            .with_all("member", self.some("user", USERS, ipa::user_dn))
            .with_all("member", self.some("group", number, ipa::group_dn));
        self.entries.push(group);

        let mut names = vec![name.clone()];
        let mut change = ipa::group_override(VIEW, &name);
        let is_renamed = is_posix && self.random.u8(..3) == 0;
        let is_moved = is_posix && self.random.u8(..3) == 0;
        if is_renamed {
            names.push(format!("{name}x"));
            change = change.with("cn", &names[1]);
        }
        if is_moved {
            change = change.with("gidNumber", (gid + SHIFT).to_string());
        }
        if is_renamed || is_moved {
            self.entries.push(change);
        }
        self.ask("group", &names, gid, is_moved);
    }

    fn add_host_and_group(&mut self, number: u32) {
        self.entries.push(ipa::host(&self.name("host", number)));
        let name = self.name("hosts", number);
        let group = ipa::host_group(&name)
            .with_all("member", self.some("host", HOSTS, ipa::host_dn))
            .with_all("member", self.some("hosts", number, ipa::host_group_dn));
        self.entries.extend([group, ipa::managed_netgroup(&name)]);
        self.questions.push(Question::Getent("netgroup", name));
    }

    fn add_netgroup(&mut self, number: u32) {
        let name = self.name("net", number);
        let mut netgroup = ipa::netgroup(&name)
            .with_all("memberUser", self.some("user", USERS / 2, ipa::user_dn))
            .with_all("memberUser", self.some("group", GROUPS, ipa::group_dn))
            .with_all("memberHost", self.some("host", HOSTS, ipa::host_dn))
            .with_all("memberHost", self.some("hosts", HOSTS, ipa::host_group_dn))
            .with_all("member", self.some("net", number, ipa::netgroup_dn));
        match self.random.u8(..6) {
            0 => netgroup = netgroup.with("externalHost", "far.example.net"),
            1 => netgroup = netgroup.with("userCategory", "all"),
            2 => netgroup = netgroup.without("nisDomainName"),
            _ => {}
        }
        self.entries.push(netgroup);
        self.questions.push(Question::Getent("netgroup", name));
    }
}

fn key(last: char, comment: &str) -> String {
    format!(
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{}{last} {comment}",
        "A".repeat(42)
    )
}

/// The words of `text` between any of these separators, sorted and each once.
fn as_set(text: &str, separators: &[char]) -> String {
    let mut words = Vec::from_iter(text.split(separators).map(str::trim));
    words.retain(|word| !word.is_empty());
    words.sort_unstable();
    words.dedup();
    words.join(" | ")
}

/// The answer without the order of its lists, which means nothing.
fn answer(host: &Host, question: &Question, key_command: &[&str]) -> Option<String> {
    Some(match question {
        Question::Getent("passwd", key) => host.getent("passwd", key)?.replacen(":x:", ":*:", 1),
        Question::Getent("group", key) => {
            let line = host.getent("group", key)?.replacen(":x:", ":*:", 1);
            let (start, members) = line.rsplit_once(':')?;
            format!("{start}:{}", as_set(members, &[',']))
        }
        Question::Getent(database, key) => as_set(&host.getent(database, key)?, &['(', ')']),
        Question::FormerId(database, id) => host.getent(database, id)?,
        Question::Id(name) => format!("{:?}", host.groups_of(name)?),
        Question::Keys(name) => {
            let mut keys = host.command(key_command[0]);
            as_set(&keys.args(&key_command[1..]).arg(name).run(), &['\n'])
        }
    })
}

fn answers(host: &Host, service: &str, questions: &[Question]) -> Vec<Option<String>> {
    let services = format!("files {service}");
    host.nsswitch_lines(&["passwd", "group", "netgroup"].map(|it| (it, &*services)));
    let key_command: &[&str] = match service {
        "sss" => &["sss_ssh_authorizedkeys"],
        _ => &[product::PROGRAM, "ssh-keys"],
    };
    let answers = questions.iter().map(|it| answer(host, it, key_command));
    answers.collect()
}

#[test]
fn a_head_and_its_node_answer_as_sssd_does() {
    sandbox::test(|| {
        let setting = |name, usual| env::var(name).map_or(usual, |it| it.parse().unwrap());
        let first_seed: u32 = setting("NSSWARM_IPA_SEED", 1);
        let mut entries = vec![
            ipa::user("first", 5000),
            ipa::view(VIEW),
            ipa::view("other"),
            ipa::host(ipa::HOST).with("ipaAssignedIDView", ipa::view_dn(VIEW)),
        ];
        let mut questions = Vec::new();
        for seed in first_seed..first_seed + setting("NSSWARM_IPA_CASES", 4) {
            let mut case = Case {
                random: Rng::with_seed(seed.into()),
                first_id: 100_000 + 100 * seed,
                entries: &mut entries,
                questions: &mut questions,
            };
            (0..USERS).for_each(|number| case.add_user(number));
            (0..GROUPS).for_each(|number| case.add_group(number));
            (0..HOSTS).for_each(|number| case.add_host_and_group(number));
            (0..NETGROUPS).for_each(|number| case.add_netgroup(number));
        }

        let local = Host::local();
        let mut server = Ipa::start_enrolled(&entries);
        let mut sssd = server.sssd("first");
        let of_sssd = answers(&local, "sss", &questions);
        sssd.terminate();

        nsswitch("files warm");
        local.nsswarm_exits("keygen --out /srv/keys/key", 0);
        let head = Daemon::start(&(server.source_with_keytab() + SETTINGS));
        let of_head = answers(&local, "warm", &questions);
        let mut differences = Vec::new();
        for ((question, theirs), ours) in questions.iter().zip(&of_sssd).zip(&of_head) {
            let expected = match question {
                Question::FormerId(..) => &None,
                _ => theirs,
            };
            if ours != expected {
                differences.push(format!(
                    "{question:?}\n  sssd    {theirs:?}\n  nsswarm {ours:?}"
                ));
            }
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
        let answered = of_head.iter().flatten().count();
        assert!(
            answered > questions.len() * 2 / 3,
            "only {answered} answers"
        );

        until("the bundle is published", || {
            fs::exists("/srv/bundle/manifest").unwrap()
        });
        drop(head);
        server.kill();
        fs::remove_file(realm::KEYTAB).unwrap();
        let node = Daemon::start_on(&Host::node("node"), NODE);
        let of_node = answers(&node.host, "warm", &questions);
        for ((question, of_head), of_node) in questions.iter().zip(&of_head).zip(&of_node) {
            assert_eq!(of_node, of_head, "{question:?}");
        }
    });
}
