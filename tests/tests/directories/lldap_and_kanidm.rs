//! The habits of lldap and Kanidm, from a scripted server.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use nsswarm_lab::ldif::BASE;
use nsswarm_lab::*;

use crate::common::*;
use crate::scripted::{Reply, Request, Scripted, entry};

const INVALID_ATTRIBUTE_SYNTAX: u8 = 21;
const OTHER: u8 = 80;

fn source() -> String {
    slapd::source(&["ldap://127.0.0.1"])
}

fn dn(user: &str) -> String {
    format!("uid={user},ou=people,{BASE}")
}

fn user(name: &str, uid: &str) -> Reply {
    let values: [(&str, &[&str]); 3] = [
        ("uid", &[name]),
        ("uidNumber", &[uid]),
        ("gidNumber", &["800"]),
    ];
    entry(dn(name), &values)
}

fn lab(attribute: &str, members: &[String]) -> Reply {
    let members = Vec::from_iter(members.iter().map(String::as_str));
    let values = [
        ("cn", &["lab"][..]),
        ("gidNumber", &["801"]),
        (attribute, &members),
    ];
    entry(format!("cn=lab,ou=groups,{BASE}"), &values)
}

fn found_all(mut replies: Vec<Reply>) -> Vec<Reply> {
    replies.push(Reply::Done(0));
    replies
}

fn is_read_of_one_entry(request: &Request) -> bool {
    request.filter == "objectClass"
}

#[test]
fn a_suffix_that_answers_a_read_with_every_account_is_no_obstacle() {
    sandbox::test(|| {
        let server = Scripted::start(|_| found_all(Vec::new()));
        for has_own_entry in [false, true] {
            server.follow(move |request| {
                let is_read = is_read_of_one_entry(request) && request.base == BASE;
                let mut replies = Vec::new();
                if is_read || request.filter.contains("posixAccount") {
                    replies.extend([user("ana", "5001"), user("bob", "5002")]);
                }
                if is_read && has_own_entry {
                    replies.insert(1, entry(BASE.to_uppercase(), &[("dc", &["example"])]));
                }
                found_all(replies)
            });
            let _daemon = serve(&(source() + MANUAL));
            assert_eq!(names("passwd"), ["ana", "bob"]);
        }
    });
}

#[test]
fn dns_in_the_attribute_for_member_names_give_the_group() {
    sandbox::test(|| {
        let server = Scripted::start(|_| found_all(Vec::new()));
        for attribute in ["uniqueMember", "member"] {
            server.follow(move |request| {
                found_all(match &request.filter {
                    filter if filter.contains("posixAccount") => {
                        vec![user("ana", "5001"), user("bob", "5002")]
                    }
                    filter if filter.contains("posixGroup") => {
                        vec![lab(attribute, &[dn("Ana"), "bob".into()])]
                    }
                    _ => Vec::new(),
                })
            });
            let members_by = format!("[source.groups.attributes]\nmember_name = {attribute:?}\n");
            let daemon = serve(&(source() + &members_by + MANUAL));
            assert_eq!(members("lab"), ["ana", "bob"]);
            assert_eq!(groups_of("ana"), Some(vec![800, 801]));
            assert!(!daemon.status()["skipped"].to_string().contains("lab"));
        }
    });
}

#[test]
fn kanidms_limits_on_attributes_and_filters_cost_no_user_and_no_group() {
    static HAS_NEO: AtomicBool = AtomicBool::new(false);
    static LONG_LISTS: AtomicUsize = AtomicUsize::new(0);
    sandbox::test(|| {
        let _server = Scripted::start(|request| {
            let filter = &request.filter;
            if request.attributes.len() >= 16 {
                LONG_LISTS.fetch_add(1, Ordering::Relaxed);
                return vec![Reply::Done(OTHER)];
            }
            if filter.matches("uid\x04").count() > 32 {
                return vec![Reply::Done(OTHER)];
            }
            if filter.contains("memberUid") {
                return vec![Reply::Done(INVALID_ATTRIBUTE_SYNTAX)];
            }
            let (mut users, mut members) = (vec![user("ana", "5001")], vec![dn("ana")]);
            if HAS_NEO.load(Ordering::Relaxed) {
                users.push(user("neo", "5002"));
                members.push(dn("neo"));
                members.extend((0..50).map(|number| dn(&format!("person{number}"))));
            }
            found_all(match filter {
                _ if filter.contains("posixAccount") => users,
                _ if filter.contains("posixGroup") => vec![lab("member", &members)],
                _ => Vec::new(),
            })
        });
        let daemon = serve(&(source() + "schema = \"rfc2307bis\"\n" + ON_MISS));
        assert_eq!(groups_of("ana"), Some(vec![800, 801]));
        HAS_NEO.store(true, Ordering::Relaxed);
        assert_eq!(groups_of("neo"), Some(vec![800, 801]));
        assert!(daemon.nsswarm(&["refresh", "--user", "neo"]).succeeded());
        assert_eq!(LONG_LISTS.load(Ordering::Relaxed), 1);
    });
}
