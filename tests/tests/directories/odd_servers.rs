//! Answers that only Windows gives, and answers that no server should give.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use nsswarm_core::entries::Body;
use nsswarm_lab::ldif::BASE;
use nsswarm_lab::*;

use crate::common::*;
use crate::node::{Node, assert_fails};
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
    let [name, uid, gid] = [
        format!("u{index:04}"),
        (5000 + index).to_string(),
        "800".into(),
    ]
    .map(|value| [value]);
    entry(
        format!("CN=u{index:04},{BASE}"),
        &[
            ("sAMAccountName", &name),
            ("uidNumber", &uid),
            ("gidNumber", &gid),
        ],
    )
}

fn crowd(first: usize) -> Reply {
    let end = (first + RANGE).min(MEMBERS);
    let last = if end == MEMBERS {
        "*".into()
    } else {
        (end - 1).to_string()
    };
    let members: Vec<_> = (first..end)
        .map(|index| format!("cn=U{index:04},{BASE}"))
        .collect();
    let range = format!("member;range={first}-{last}");
    let name = ["crowd".to_owned()];
    let gid = ["801".to_owned()];
    let all = [
        (&*range, &members[..]),
        ("member", &[]),
        ("sAMAccountName", &name),
        ("gidNumber", &gid),
    ];
    entry(GROUP, if first == 0 { &all } else { &all[..1] })
}

/// A controller with one group that is too large for one answer.
fn windows(request: &Request) -> Vec<Reply> {
    let mut replies = match request.attributes[0].strip_prefix("member;range=") {
        Some(range) => vec![crowd(range.strip_suffix("-*").unwrap().parse().unwrap())],
        None if request.filter.contains("user") => (0..MEMBERS).map(user).collect(),
        None if request.filter.contains("\x05group") => {
            vec![crowd(0), Reply::Referral("ldap://127.0.0.1:3890/dc=x")]
        }
        None => Vec::new(),
    };
    replies.push(Reply::Done(0));
    replies
}

#[track_caller]
fn assert_refused(daemon: &Daemon, words: &str) {
    let refresh = daemon.nsswarm(&["refresh", "--force"]);
    assert!(
        refresh.code() == 1 && refresh.text().contains(words),
        "not {words:?}: {refresh:?}"
    );
    assert_eq!(members("crowd").len(), MEMBERS);
}

#[test]
fn all_ranges_arrive_and_referrals_are_not_followed() {
    sandbox::test(|| {
        let referred = TcpListener::bind("127.0.0.1:3890").unwrap();
        let _server = Scripted::start(windows);
        let _daemon = serve(&(config() + MANUAL));
        assert_eq!(
            members("crowd"),
            Vec::from_iter((0..MEMBERS).map(|index| format!("u{index:04}")))
        );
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
            (
                || vec![entry(GROUP, &[("cn", &["crowd"])]), Reply::Done(0)],
                "from value 3000 on",
            ),
            (|| vec![crowd(RANGE), Reply::Done(0)], "from value 3000 on"),
        ];
        for (fault, words) in faults {
            server.follow(move |request| {
                if request.attributes[0].contains("=3000-") {
                    fault()
                } else {
                    windows(request)
                }
            });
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
            (
                || {
                    vec![Reply::Raw(element(
                        0x65,
                        b"\x0a\x01\x00\x04\x00\x04\x01\xff",
                    ))]
                },
                "not valid LDAP",
            ),
            (
                || vec![Reply::Entry(element(0x04, b"cn=half")), Reply::Done(0)],
                "not valid LDAP",
            ),
            (|| vec![Reply::More("again")], "empty pages without end"),
            (
                || vec![user(0), Reply::More("again")],
                "same entries without end",
            ),
            (|| vec![Reply::Done(10)], "referrals are not followed"),
            (|| vec![Reply::Flood], "over the limit of 64 MiB"),
        ];
        for (fault, words) in faults {
            server.follow(move |request| {
                if request.base == BASE {
                    fault()
                } else {
                    windows(request)
                }
            });
            assert_refused(&daemon, words);
        }
        server.follow(windows);
        daemon.refresh();
    });
}

/// A server that counts its updates, and shows the count in `root`. `counter` is an entry's
/// attribute for it. It sends the filter of each search for accounts to `filters`.
fn counting(
    root: &'static [(&'static str, &'static [&'static str])],
    counter: &'static str,
    filters: &mpsc::Sender<String>,
) -> impl Fn(&Request) -> Vec<Reply> + use<> {
    let filters = filters.clone();
    move |request| {
        let found = if request.base.is_empty() {
            entry("", root)
        } else if request.filter == "objectClass" {
            entry(&request.base, &[(counter, &["1"])])
        } else {
            filters.send(request.filter.clone()).unwrap();
            entry(
                GROUP,
                &[("whenChanged", &["20200102120000.0Z"]), (counter, &["1"])],
            )
        };
        vec![found, Reply::Done(0)]
    }
}

/// Demands that a check searches each of the three classes from the count `first` on, or makes no
/// search.
#[track_caller]
fn assert_check_asks(
    node: &mut Node,
    filters: &mpsc::Receiver<String>,
    counter: &str,
    first: Option<&str>,
) {
    filters.try_iter().for_each(drop);
    node.check().unwrap();
    let mut filters: Vec<_> = filters.try_iter().collect();
    let Some(first) = first else {
        return assert_eq!(filters, [""; 0]);
    };
    let condition = format!("{counter}\x04{}{first}", char::from(first.len() as u8));
    // The others are the listing.
    filters.retain(|filter| filter.contains(counter));
    assert_eq!(filters.len(), 3);
    assert!(
        filters.iter().all(|filter| filter.ends_with(&condition)),
        "{filters:?}"
    );
}

#[test]
fn controllers_behind_one_name_are_searched_only_for_later_updates() {
    sandbox::test(|| {
        let (sender, filters) = mpsc::channel();
        let at = |root| counting(root, "uSNChanged", &sender);
        let server = Scripted::start(at(&[
            ("highestCommittedUSN", &["70"]),
            ("dsServiceName", &["CN=dc1"]),
        ]));
        let mut node = Node::fetched(&config());
        assert_check_asks(&mut node, &filters, "uSNChanged", None);
        server.follow(at(&[
            ("highestCommittedUSN", &["75"]),
            ("dsServiceName", &["CN=dc1"]),
        ]));
        assert_check_asks(&mut node, &filters, "uSNChanged", Some("71"));
        assert_check_asks(&mut node, &filters, "uSNChanged", None);

        server.follow(at(&[
            ("highestCommittedUSN", &["900"]),
            ("dsServiceName", &["CN=dc2"]),
        ]));
        assert_eq!(node.check().unwrap().server, "CN=dc2");
        server.follow(at(&[
            ("highestCommittedUSN", &["80"]),
            ("dsServiceName", &["CN=dc1"]),
        ]));
        assert_check_asks(&mut node, &filters, "uSNChanged", Some("76"));
    });
}

#[test]
fn controller_that_is_still_copying_the_domain_is_passed_over() {
    sandbox::test(|| {
        let (sender, _filters) = mpsc::channel();
        let _server = Scripted::start(counting(
            &[("isSynchronized", &["FALSE"])],
            "uSNChanged",
            &sender,
        ));
        let mut node = Node::new(&config());
        assert_fails(node.fetch(), &["incomplete", "isSynchronized"]);
        node.force().unwrap();
    });
}

#[test]
fn entry_usn_that_may_not_be_committed_is_asked_for_again() {
    sandbox::test(|| {
        let (sender, filters) = mpsc::channel();
        let _server = Scripted::start(counting(
            &[("lastusn;userroot", &["5070"])],
            "entryUSN",
            &sender,
        ));
        let source = slapd::source(&["ldap://127.0.0.1"]);
        let mut node = Node::fetched(&source);
        assert_check_asks(&mut node, &filters, "entryUSN", Some("4071"));
        until("the checks make no search", || {
            node.check().unwrap();
            filters.try_iter().count() == 0
        });
    });
}

/// lldap shows `modifyTimestamp`, and refuses to compare it.
#[test]
fn server_that_refuses_ordering_costs_a_warning_and_new_users_still_resolve() {
    sandbox::test(|| {
        let account = |name: &str, uid: &str| {
            let values: [(&str, &[&str]); 5] = [
                ("uid", &[name]),
                ("uidNumber", &[uid]),
                ("gidNumber", &["800"]),
                ("homeDirectory", &["/home"]),
                ("modifyTimestamp", &["20200101000000Z"]),
            ];
            entry(format!("uid={name},{BASE}"), &values)
        };
        let (sender, refusals) = mpsc::channel();
        let _server = Scripted::start(move |request| match &request.filter {
            filter if filter.contains("modifyTimestamp") => {
                sender.send(()).unwrap();
                vec![Reply::Done(53)]
            }
            filter if !filter.contains("posixAccount") => vec![Reply::Done(0)],
            filter if filter.contains("neo") => vec![account("neo", "5002"), Reply::Done(0)],
            _ => vec![account("ana", "5001"), Reply::Done(0)],
        });
        let source = slapd::source(&["ldap://127.0.0.1"]);
        let mut node = Node::fetched(&source);
        node.check().unwrap();
        node.check().unwrap();
        assert_eq!(refusals.try_iter().count(), 2, "one request for each check");

        let daemon = serve(&(source + "[refresh]\ninterval = \"200ms\"\nmiss_timeout = \"20s\"\n"));
        until("the warning", || {
            warnings(&daemon).contains("refuses to search for changes")
        });
        assert_eq!(daemon.health(), 0);
        assert_eq!(field(&found("passwd", "neo"), 2), "5002");
    });
}

/// Google answers with result 11 when a quota is used up, as OpenLDAP does when a page is too
/// large.
#[test]
fn passing_refusal_leaves_pages_small_only_until_the_next_full_fetch() {
    sandbox::test(|| {
        let (sender, sizes) = mpsc::channel();
        let is_refusing = AtomicBool::new(true);
        let _server = Scripted::start(move |request| {
            let Some(size) = request.page_size else {
                return vec![Reply::Done(0)];
            };
            sender.send(size).unwrap();
            vec![Reply::Done(if is_refusing.swap(false, Ordering::Relaxed) {
                11
            } else {
                0
            })]
        });
        let mut node = Node::fetched(&config());
        node.fetch().unwrap();
        assert_eq!(
            Vec::from_iter(sizes.try_iter()),
            [1000, 500, 500, 500, 1000, 1000, 1000]
        );
    });
}

/// glauth and authentik go by the last class in a filter, and FreeIPA shows no identifier but its
/// own.
#[test]
fn last_class_for_groups_is_posix_group_and_ipa_unique_id_outlasts_a_rename() {
    sandbox::test(|| {
        let named = |name: &'static str| {
            move |request: &Request| {
                if !request.filter.ends_with("posixGroup") {
                    return vec![Reply::Done(0)];
                }
                let values: [(&str, &[&str]); 2] = [
                    ("cn", &[name]),
                    ("ipaUniqueID", &["30313233-3435-3637-3839-616263646566"]),
                ];
                assert!(request.attributes.contains(&"ipaUniqueID".to_owned()));
                vec![entry(format!("cn={name},{BASE}"), &values), Reply::Done(0)]
            }
        };
        let server = Scripted::start(named("old"));
        let mut node =
            Node::new(&(slapd::source(&["ldap://127.0.0.1"]) + "schema = \"rfc2307bis\"\n"));
        let mut key = || {
            node.fetch()
                .unwrap()
                .entries
                .iter()
                .next()
                .unwrap()
                .key
                .to_vec()
        };
        let before = key();
        server.follow(named("new"));
        assert_eq!(key(), before);
    });
}

/// In FreeIPA, a host that joins a host group changes the netgroup's triples and not its timestamp.
#[test]
fn netgroups_of_the_compat_tree_are_read_again_with_each_listing() {
    sandbox::test(|| {
        let with_triple = |triple: &'static str| {
            move |request: &Request| {
                let filter = &request.filter;
                if !filter.contains("nisNetgroup") || filter.contains("modifyTimestamp") {
                    return vec![Reply::Done(0)];
                }
                let values: [(&str, &[&str]); 3] = [
                    ("cn", &["gpu"]),
                    ("nisNetgroupTriple", &[triple]),
                    ("modifyTimestamp", &["20200101000000Z"]),
                ];
                vec![
                    entry(format!("cn=gpu,cn=ng,cn=compat,{BASE}"), &values),
                    Reply::Done(0),
                ]
            }
        };
        let server = Scripted::start(with_triple("(gpu1,-,)"));
        let mut node = Node::fetched(&slapd::source(&["ldap://127.0.0.1"]));
        server.follow(with_triple("(gpu2,-,)"));
        let changed = node.check().unwrap().entries;
        let bodies = Vec::from_iter(changed.iter().map(|entry| entry.body));
        assert!(matches!(&bodies[..], [Body::Netgroup(gpu)] if gpu.members == b"(gpu2,-,)"));
    });
}
