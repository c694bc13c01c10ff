//! Answers that only Windows gives, and answers that no server should give.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::sync::mpsc;

use nsswarm_lab::ldif::BASE;
use nsswarm_lab::*;

use crate::common::*;
use crate::scripted::{Reply, Request, Scripted, element, entry};

const MEMBERS: usize = 3200;
/// Windows' `MaxValRange`.
const RANGE: usize = 1500;
const GROUP: &str = "CN=crowd,dc=example,dc=org";

type Fault = fn() -> Vec<Reply>;

fn config() -> String {
    slapd::source(&["ldap://127.0.0.1"]) + "schema = \"ad\"\n"
}

fn user(index: usize) -> Reply {
    let [name, uid, gid] = [format!("u{index:04}"), (5000 + index).to_string(), "800".into()].map(|value| [value]);
    entry(format!("CN=u{index:04},{BASE}"), &[("sAMAccountName", &name), ("uidNumber", &uid), ("gidNumber", &gid)])
}

fn crowd(first: usize) -> Reply {
    let end = (first + RANGE).min(MEMBERS);
    let last = if end == MEMBERS { "*".into() } else { (end - 1).to_string() };
    let members: Vec<_> = (first..end).map(|index| format!("cn=U{index:04},{BASE}")).collect();
    let (range, name, gid) = (format!("member;range={first}-{last}"), ["crowd".to_owned()], ["801".to_owned()]);
    let all = [(&*range, &members[..]), ("member", &[]), ("sAMAccountName", &name), ("gidNumber", &gid)];
    entry(GROUP, if first == 0 { &all } else { &all[..1] })
}

/// A controller with one group that is too large for one answer.
fn windows(request: &Request) -> Vec<Reply> {
    let mut replies = match request.attributes[0].strip_prefix("member;range=") {
        Some(range) => vec![crowd(range.strip_suffix("-*").unwrap().parse().unwrap())],
        None if request.filter.contains("user") => (0..MEMBERS).map(user).collect(),
        None if request.filter.contains("\x05group") => vec![crowd(0), Reply::Referral("ldap://127.0.0.1:3890/dc=x")],
        None => Vec::new(),
    };
    replies.push(Reply::Done(0));
    replies
}

#[track_caller]
fn assert_refused(daemon: &Daemon, words: &str) {
    let refresh = daemon.nsswarm(&["refresh", "--force"]);
    assert!(refresh.code() == 1 && refresh.text().contains(words), "not {words:?}: {refresh:?}");
    assert_eq!(members("crowd").len(), MEMBERS);
}

#[test]
fn all_ranges_arrive_and_referrals_are_not_followed() {
    sandbox::test(|| {
        let referred = TcpListener::bind("127.0.0.1:3890").unwrap();
        let _server = Scripted::start(windows);
        let _daemon = serve(&(config() + MANUAL));
        assert_eq!(members("crowd"), Vec::from_iter((0..MEMBERS).map(|index| format!("u{index:04}"))));
        referred.set_nonblocking(true).unwrap();
        assert_eq!(referred.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    });
}

#[test]
fn failed_later_range_fails_the_fetch() {
    sandbox::test(|| {
        let server = Scripted::start(windows);
        let daemon = serve(&(config() + MANUAL));
        let faults: [(Fault, _); 5] = [
            (|| vec![Reply::Done(51)], "busy"),
            (|| vec![Reply::Hangup], "dropped"),
            (|| vec![Reply::Done(0)], "from value 3000 on"),
            (|| vec![entry(GROUP, &[("cn", &["crowd"])]), Reply::Done(0)], "from value 3000 on"),
            (|| vec![crowd(RANGE), Reply::Done(0)], "from value 3000 on"),
        ];
        for (fault, words) in faults {
            server.follow(
                move |request| if request.attributes[0].contains("=3000-") { fault() } else { windows(request) },
            );
            assert_refused(&daemon, words);
        }
    });
}

#[test]
fn broken_answers_fail_the_fetch_and_not_the_daemon() {
    sandbox::test(|| {
        let server = Scripted::start(windows);
        let daemon = serve(&(config() + MANUAL));
        let faults: [(Fault, _); 7] = [
            (|| vec![Reply::Raw(element(0x7e, b""))], "not valid LDAP"),
            (|| vec![Reply::Raw(element(0x65, b"\x0a\x01\x00\x04\x00\x04\x01\xff"))], "not valid LDAP"),
            (|| vec![Reply::Entry(element(0x04, b"cn=half")), Reply::Done(0)], "not valid LDAP"),
            (|| vec![Reply::More("again")], "empty pages without end"),
            (|| vec![user(0), Reply::More("again")], "same entries without end"),
            (|| vec![Reply::Done(10)], "referrals are not followed"),
            (|| vec![Reply::Flood], "over the limit of 64 MiB"),
        ];
        for (fault, words) in faults {
            server.follow(move |request| if request.base == BASE { fault() } else { windows(request) });
            assert_refused(&daemon, words);
        }
        server.follow(windows);
        daemon.refresh();
    });
}

/// `highest` is the root's attribute for the server's count of updates, and `counter` that of an entry.
fn only_later_updates_are_searched_for(source: &str, highest: &'static str, counter: &'static str) {
    let (sender, searches) = mpsc::channel();
    let at = |count: &'static str| {
        let sender = sender.clone();
        move |request: &Request| {
            let is_probe = request.filter == "objectClass";
            sender.send((request.base.clone(), Some(request.filter.clone()).filter(|_| !is_probe))).unwrap();
            let root = entry("", &[(highest, &[count]), ("dsServiceName", &["CN=dc1"])]);
            match &*request.base {
                "" => vec![root, Reply::Done(0)],
                base if is_probe => vec![entry(base, &[(counter, &["1"])]), Reply::Done(0)],
                _ if request.filter.contains(counter) => vec![Reply::Done(0)],
                _ => vec![user(0), Reply::Done(0)],
            }
        }
    };
    // The filters of the searches for accounts, up to the start of a later check.
    let during_checks = |count: usize| {
        let (mut filters, mut checks) = (Vec::new(), 0);
        while checks < count {
            let (base, filter) = searches.recv_timeout(command::PATIENCE).unwrap();
            checks += usize::from(base.is_empty());
            filters.extend(filter);
        }
        filters
    };
    let server = Scripted::start(at("70"));
    let _daemon = serve(&(source.to_owned() + CHECKING));
    assert_eq!(during_checks(5).len(), 3, "the first fetch alone");
    searches.try_iter().for_each(drop);
    server.follow(at("75"));
    let filters = during_checks(8);
    assert_eq!(filters.len(), 3);
    assert!(filters.iter().all(|filter| filter.contains(&format!("{counter}\x04\x0271"))), "{filters:?}");
}

#[test]
fn controller_is_searched_only_for_later_updates() {
    sandbox::test(|| only_later_updates_are_searched_for(&config(), "highestCommittedUSN", "uSNChanged"));
}

#[test]
fn server_with_entry_usn_is_searched_only_for_later_updates() {
    sandbox::test(|| {
        let source = slapd::source(&["ldap://127.0.0.1"]) + "[source.users.attributes]\nname = \"sAMAccountName\"\n";
        only_later_updates_are_searched_for(&source, "lastusn;userroot", "entryUSN");
    });
}
