//! Follows a known user's lookups through nsswitch.conf.

use nsswarm_host::nsswitch::{Action, NETWORK_SERVICES, Nsswitch, PATH, Service, Status, WARM};
use nsswarm_host::own_names;
use nsswarm_proto::Table;
use nsswarm_proto::snapshot::Snapshot;

use super::Check;

const ENABLE: &str = "run `nsswarm enable`";
/// Services that ask a server, and that ours does not replace.
const OTHER_SLOW_SERVICES: [&str; 3] = ["winbind", "hesiod", "nisplus"];

/// `may_get_shadow` says that shadow records can arrive with no change to this node.
pub(crate) fn examine(
    check: &mut Check,
    nsswitch: &Nsswitch,
    snapshot: Option<&Snapshot>,
    may_get_shadow: bool,
) {
    if let Some(number) = nsswitch.malformed_line() {
        let fault =
            format!("line {number} of {PATH} has a malformed [...], which makes every lookup fail");
        return check.fail(fault, "write each action as in [NOTFOUND=return]");
    }
    if let Some(database) = nsswitch.unfinished_line() {
        let fault =
            format!("glibc ignores the {database} line, which is the last and has no newline");
        check.warn(fault, format!("run `echo >> {PATH}`"));
    }
    let serves = |table| snapshot.is_some_and(|snapshot| snapshot.count(table) > 0);
    let is_enabled = nsswitch.reaches_here("passwd", WARM);
    for database in ["passwd", "group"] {
        if !follow(check, nsswitch, database) {
            check.fail(format!("the {database} line does not reach {WARM}"), ENABLE);
        }
    }
    if nsswitch.reaches_here("group", WARM) {
        initgroups(check, nsswitch);
    }
    if serves(Table::Shadow) && is_enabled && !follow(check, nsswitch, "shadow") {
        let fault = "users have x as their password and the shadow line does not reach warm, \
            so `su` fails or waits for the network, and Slurm holds their jobs";
        check.fail(fault, ENABLE);
    }
    if serves(Table::Netgroups) && !follow(check, nsswitch, "netgroup") {
        let fault = format!("netgroups are served, and the netgroup line does not reach {WARM}");
        check.warn(fault, ENABLE);
    }
    if !serves(Table::Shadow) && is_enabled {
        if may_get_shadow && !nsswitch.reaches_here("shadow", WARM) {
            let trap = format!(
                "the shadow line does not reach {WARM}, so the first user to get an expiry date is locked out"
            );
            check.warn(trap, ENABLE);
        }
        // sssd has no shadow records, so its module is never asked for one.
        for service in ["nis", "ldap"] {
            if nsswitch.reaches_here("shadow", service) {
                check.warn(
                    format!("{service} is on the shadow line, so sshd waits for the network at each login"),
                    format!("set shadow = true under [accounts] and {ENABLE}, or take {service} off that line"),
                );
            }
        }
    }
    if is_enabled {
        other_lines(check, nsswitch, serves(Table::Netgroups));
    }
    check.otherwise_ok(format!(
        "known users and groups come from {WARM}, with no network service in their path"
    ));
}

fn is_slow(service: &Service) -> bool {
    let name = service.name.as_str();
    NETWORK_SERVICES.contains(&name) || OTHER_SLOW_SERVICES.contains(&name)
}

/// The names of those services that pass a test, as a phrase, if there are any.
fn names(services: &[Service], test: impl Fn(&Service) -> bool) -> Option<String> {
    let chosen = services.iter().filter(|service| test(service));
    let names: Vec<_> = chosen.map(|service| service.name.as_str()).collect();
    (!names.is_empty()).then(|| names.join(" and "))
}

/// The services before ours, ours, and those after it.
fn split(path: &[Service]) -> Option<(&[Service], &Service, &[Service])> {
    let index = path.iter().position(|service| service.name == WARM)?;
    let (before, after) = (&path[..index], &path[index + 1..]);
    // What stands behind compat is asked from within it, whatever its actions.
    let passed = match before {
        [rest @ .., last] if last.name == "compat" => rest,
        _ => before,
    };
    let goes_on = |service: &Service| service.action(Status::NotFound) != Action::Return;
    let is_reached = passed.iter().all(goes_on);
    is_reached.then_some((before, &path[index], after))
}

/// Returns whether a lookup in `database` comes as far as our service.
fn follow(check: &mut Check, nsswitch: &Nsswitch, database: &str) -> bool {
    let path = nsswitch.path_here(database);
    let Some((before, warm, after)) = split(&path) else {
        return false;
    };
    let goes_on = warm.action(Status::Success) != Action::Return;
    if let Some(slow) = names(if goes_on { &path } else { before }, is_slow) {
        let fault = format!(
            "the {database} line asks {slow} about known accounts, which waits for the network"
        );
        check.fail(fault, ENABLE);
    } else if let Some(slow) = names(after, is_slow) {
        let effect = format!(
            "{slow} follows {WARM} on the {database} line, so unknown names wait for the network"
        );
        let cure = "once the fallback is not needed, run `nsswarm enable` without --keep-fallback";
        check.warn(effect, cure);
    }
    if path.iter().any(|service| service.name.contains('#')) {
        let fault =
            format!("from glibc 2.33 the words after # on the {database} line are services");
        check.warn(fault, "give the comment a line of its own");
    }
    true
}

/// Names the lines that nsswarm does not serve, and that still ask a directory.
fn other_lines(check: &mut Check, nsswitch: &Nsswitch, has_netgroups: bool) {
    for service in NETWORK_SERVICES.into_iter().chain(OTHER_SLOW_SERVICES) {
        let mut databases = nsswitch.other_databases_of(service);
        // Debian has nis on the netgroup line of every host, where it answers at once unless there
        // is a NIS domain.
        if !has_netgroups
            && nsswitch.reaches_here("netgroup", service)
            && (service != "nis" || own_names::nis_domain().is_some())
        {
            databases.push("netgroup".to_owned());
        }
        if !databases.is_empty() {
            check.warn(
                format!("{service} is still asked for {}, and those lookups wait for the network", databases.join(", ")),
                format!("take {service} off each of those lines of {PATH} that this node does not need it on"),
            );
        }
    }
}

fn initgroups(check: &mut Check, nsswitch: &Nsswitch) {
    let path = nsswitch.path_here("initgroups");
    let has_line = nsswitch.line("initgroups").is_some();
    let Some((before, warm, after)) = split(&path) else {
        if has_line {
            let fault =
                format!("the initgroups line does not reach {WARM}, so users lose their groups");
            check.fail(fault, ENABLE);
        }
        return;
    };
    let stops = |service: &Service| has_line && service.action(Status::Success) == Action::Return;
    if let Some(early) = names(before, |service| stops(service) && service.name != "compat") {
        let fault = format!(
            "initgroups stops at {early}, so a member of a local group loses all directory groups"
        );
        check.fail(fault, ENABLE);
    }
    let asked = if !has_line {
        // Whatever stands before ours on the group line has been reported with that.
        after
    } else if stops(warm) {
        before
    } else {
        &path
    };
    if let Some(slow) = names(asked, is_slow) {
        let fault = format!(
            "initgroups asks {slow} about every user, so logins and job starts wait for the network"
        );
        check.fail(fault, ENABLE);
    }
}
