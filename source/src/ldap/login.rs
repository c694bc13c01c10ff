//! What a user's entry and its password policy say against logging in. The result holds times and
//! no verdict, so it depends on no clock.

use foldhash::HashMap;
use nsswarm_core::entries::Login;
use nsswarm_core::generalized_time;

use super::session::Session;
use super::timestamp::{DAY, TICKS_IN_A_SECOND, windows};
use super::{Result, dn};
use crate::net::ldap::{Query, Record, Scope};

/// These are read under every schema.
pub(crate) const ATTRIBUTES: [&str; 7] = [
    "shadowExpire",
    "nsAccountLock",
    "krbPrincipalExpiration",
    "pwdAccountLockedTime",
    "pwdStartTime",
    "pwdEndTime",
    POLICY,
];
pub(crate) const AD_ATTRIBUTES: [&str; 3] = ["userAccountControl", "lockoutTime", "accountExpires"];
/// Names the password policy of an entry that does not have the default one.
const POLICY: &str = "pwdPolicySubentry";
const AD_DURATION: &str = "lockoutDuration";
const PWD_DURATION: &str = "pwdLockoutDuration";

/// The bit of `userAccountControl` that a disabled account has.
const ACCOUNT_DISABLED: i64 = 2;
/// What MIT's KDC stores for `kadmin modprinc -expire never`.
const KERBEROS_NEVER: &[u8] = b"19700101000000Z";

/// How long a lockout after wrong passwords lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lockout {
    Seconds(i64),
    /// It lasts until the server clears it. A lockout whose policy cannot be read counts as such.
    UntilCleared,
}

/// When the account was locked for wrong passwords. The server leaves this in the entry after the
/// lockout is over.
pub(crate) fn locked_at(record: &Record) -> Option<i64> {
    locked_by_domain(record).or_else(|| locked_by_ppolicy(record))
}

fn locked_by_domain(record: &Record) -> Option<i64> {
    windows(record.number("lockoutTime")?)
}

fn locked_by_ppolicy(record: &Record) -> Option<i64> {
    let locked = generalized_time(record.value("pwdAccountLockedTime")?)?;
    // An admin locks an account for good by giving it a time in the year 0.
    (locked > 0).then_some(locked)
}

/// The day from which `shadowExpire` ends the account. As for sssd, a value that is no number, or
/// is below -1, has ended it.
pub(crate) fn shadow_expiry(record: &Record, zero_never_expires: bool) -> Option<i64> {
    let text = String::from_utf8_lossy(record.value("shadowExpire")?.trim_ascii());
    match text.parse::<i64>() {
        Ok(-1) => None,
        Ok(0) if zero_never_expires => None,
        Ok(day) => Some(day.max(0)),
        Err(_) if text.is_empty() => None,
        Err(_) => Some(0),
    }
}

/// A date that cannot be read counts against the user. Active Directory's numbers are absent if
/// they cannot be read.
pub(crate) fn read(record: &Record, lockout: Lockout, zero_never_expires: bool) -> Login {
    let mut login = Login {
        disabled: is_disabled(record),
        ..Login::default()
    };

    let mut ends = Vec::new();
    if let Some(day) = shadow_expiry(record, zero_never_expires) {
        ends.push(day.saturating_mul(DAY));
    }
    ends.extend(record.number("accountExpires").and_then(windows));
    let kerberos_end = record.value("krbPrincipalExpiration");
    let kerberos_end = kerberos_end.filter(|&time| time != KERBEROS_NEVER);
    for time in kerberos_end.into_iter().chain(record.value("pwdEndTime")) {
        ends.push(generalized_time(time).unwrap_or(0));
    }
    login.expires = ends.into_iter().min().map(|end| end.max(0));

    if let Some(locked) = locked_at(record) {
        login.locked_until = Some(match lockout {
            Lockout::Seconds(seconds) => locked.saturating_add(seconds),
            Lockout::UntilCleared => i64::MAX,
        });
    }
    if let Some(value) = record.value("pwdStartTime") {
        login.starts = Some(generalized_time(value).unwrap_or(i64::MAX));
    }
    login
}

fn is_disabled(record: &Record) -> bool {
    let control: i64 = record.number("userAccountControl").unwrap_or(0);
    let is_true = |value: &[u8]| value.trim_ascii().eq_ignore_ascii_case(b"true");
    let is_locked_for_good =
        record.value("pwdAccountLockedTime").is_some() && locked_by_ppolicy(record).is_none();
    control & ACCOUNT_DISABLED != 0
        || record.values("nsAccountLock").any(is_true)
        || is_locked_for_good
}

/// Where the policy of a user is.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Policy {
    /// Active Directory keeps it in the domain's own entry.
    OfDomain(String),
    /// OpenLDAP names it in the user's entry.
    Named(String),
    /// Only OpenLDAP's configuration names the default policy, and no client may read that. So the
    /// longest lockout of any policy under this suffix is taken.
    LongestUnder(String),
}

/// The policies read so far.
#[derive(Default)]
pub(crate) struct Policies(HashMap<Policy, Lockout>);

impl Policies {
    /// How long a lockout lasts for this user.
    pub(crate) async fn lockout_of(
        &mut self,
        user: &Record,
        session: &mut Session<'_>,
    ) -> Result<Lockout> {
        let suffix = dn::domain(&user.dn).unwrap_or_else(|| session.base.clone());
        let policy = match user.value(POLICY) {
            _ if locked_by_domain(user).is_some() => Policy::OfDomain(suffix),
            Some(named) => Policy::Named(String::from_utf8_lossy(named).into_owned()),
            None => Policy::LongestUnder(suffix),
        };
        if let Some(&lockout) = self.0.get(&policy) {
            return Ok(lockout);
        }
        let connection = &mut session.connection;
        let shown = match &policy {
            Policy::OfDomain(dn) => connection.read(dn, &[AD_DURATION]).await?.map(of_domain),
            Policy::Named(dn) => connection.read(dn, &[PWD_DURATION]).await?.map(of_ppolicy),
            Policy::LongestUnder(suffix) => longest_under(suffix, session).await?,
        };
        let lockout = shown.unwrap_or(Lockout::UntilCleared);
        self.0.insert(policy, lockout);
        Ok(lockout)
    }
}

/// `None` if the server does not show all policies, or has none.
async fn longest_under(suffix: &str, session: &mut Session<'_>) -> Result<Option<Lockout>> {
    let query = Query {
        base: suffix,
        scope: Scope::Subtree,
        filter: "(objectClass=pwdPolicy)",
        attributes: &[PWD_DURATION],
    };
    let mut longest = None;
    let mut compare = |policy: Record| {
        longest = longest.max(Some(of_ppolicy(policy)));
        Ok(())
    };
    session.restart_deadline();
    let result = session.search(query, &mut compare).await?;
    Ok(if result.is_complete() { longest } else { None })
}

/// The duration is a negative number of ticks. Both 0 and the least number mean that an admin must
/// unlock the account.
fn of_domain(domain: Record) -> Lockout {
    match domain.number::<i64>(AD_DURATION) {
        None | Some(0.. | i64::MIN) => Lockout::UntilCleared,
        Some(ticks) => Lockout::Seconds(-ticks / TICKS_IN_A_SECOND),
    }
}

fn of_ppolicy(policy: Record) -> Lockout {
    match policy.number::<i64>(PWD_DURATION) {
        Some(seconds @ 1..) => Lockout::Seconds(seconds),
        _ => Lockout::UntilCleared,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2020-01-02 12:00:00 UTC, in seconds and as servers write it.
    const NOON: i64 = 1_577_966_400;
    const NOON_TEXT: &str = "20200102120000Z";
    const NOON_TICKS: &str = "132224400000000000";

    fn login(values: &[(&str, &str)], lockout: Lockout) -> Login {
        let values = Vec::from_iter(values.iter().map(|&(name, text)| (name, text.as_bytes())));
        read(&Record::sample("uid=ana", &values), lockout, false)
    }

    #[test]
    fn each_server_has_its_way_to_disable_an_account() {
        for value in [
            ("userAccountControl", "66050"),
            ("nsAccountLock", "TRUE"),
            ("nsaccountlock", "true"),
            ("pwdAccountLockedTime", "000001010000Z"),
            ("pwdAccountLockedTime", "no time"),
        ] {
            assert!(login(&[value], Lockout::Seconds(1)).disabled, "{value:?}");
        }
    }

    #[test]
    fn values_that_mean_never_say_nothing() {
        let values = [
            ("userAccountControl", "66048"),
            ("lockoutTime", "0"),
            ("accountExpires", "9223372036854775807"),
            ("nsAccountLock", "FALSE"),
            ("shadowExpire", "-1"),
            ("krbPrincipalExpiration", "19700101000000Z"),
        ];
        assert_eq!(login(&values, Lockout::UntilCleared), Login::default());
    }

    #[test]
    fn only_day_0_depends_on_the_sites_reading() {
        for (text, usual, as_sssd) in [
            ("0", Some(0), None),
            ("1", Some(1), Some(1)),
            ("", None, None),
            ("-2", Some(0), Some(0)),
            ("2030-01-01", Some(0), Some(0)),
        ] {
            let record = Record::sample("uid=ana", &[("shadowExpire", text.as_bytes())]);
            let days = [false, true].map(|is_never| shadow_expiry(&record, is_never));
            assert_eq!(days, [usual, as_sssd], "{text}");
        }
    }

    #[test]
    fn the_earliest_expiry_holds() {
        let kerberos = |time| ("krbPrincipalExpiration", time);
        for (values, end) in [
            (vec![("accountExpires", NOON_TICKS)], NOON),
            (vec![kerberos(NOON_TEXT), ("shadowExpire", "99999")], NOON),
            (
                vec![("pwdEndTime", NOON_TEXT), ("shadowExpire", "2")],
                2 * DAY,
            ),
            (vec![kerberos("soon")], 0),
        ] {
            assert_eq!(login(&values, Lockout::UntilCleared).expires, Some(end));
        }
    }

    #[test]
    fn one_servers_lock_is_read_apart_from_anothers() {
        let values = [("lockoutTime", "0"), ("pwdAccountLockedTime", NOON_TEXT)];
        assert!(!login(&values, Lockout::Seconds(1)).disabled);
        let for_good = ("pwdAccountLockedTime", "000001010000Z");
        assert!(
            login(
                &[("lockoutTime", NOON_TICKS), for_good],
                Lockout::Seconds(1)
            )
            .disabled
        );
    }

    #[test]
    fn a_lockout_ends_after_its_duration() {
        for value in [
            ("lockoutTime", NOON_TICKS),
            ("pwdAccountLockedTime", NOON_TEXT),
        ] {
            let locked = login(&[value], Lockout::Seconds(600));
            assert_eq!(locked.locked_until, Some(NOON + 600));
            assert!(!locked.disabled);
            let locked = login(&[value], Lockout::UntilCleared);
            assert_eq!(locked.locked_until, Some(i64::MAX));
        }
    }
}
