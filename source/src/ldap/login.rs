//! What a user's entry says against logging in. The result holds times and no verdict, so it
//! depends on no clock.

use nsswarm_core::entries::Login;

use super::time;
use crate::net::ldap::Record;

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
pub(crate) const POLICY: &str = "pwdPolicySubentry";

/// The bit of `userAccountControl` that a disabled account has.
const ACCOUNT_DISABLED: i64 = 2;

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
    if let Some(ticks) = record.number("lockoutTime") {
        return time::windows(ticks);
    }
    let locked = time::generalized(record.value("pwdAccountLockedTime")?)?;
    // An admin locks an account for good by giving it a time in the year 0.
    (locked > 0).then_some(locked)
}

/// A value that cannot be read counts against the user.
pub(crate) fn read(record: &Record, lockout: Lockout) -> Login {
    let mut login = Login {
        disabled: is_disabled(record),
        ..Login::default()
    };

    let mut ends = Vec::new();
    // A negative day means never. Day 0 has passed, as pam_unix and nslcd read it.
    if let Some(day @ 0..) = record.number::<i64>("shadowExpire") {
        ends.push(day.saturating_mul(time::DAY));
    }
    ends.extend(record.number("accountExpires").and_then(time::windows));
    for attribute in ["krbPrincipalExpiration", "pwdEndTime"] {
        if let Some(value) = record.value(attribute) {
            ends.push(time::generalized(value).unwrap_or(0));
        }
    }
    login.expires = ends.into_iter().min().map(|end| end.max(0));

    if let Some(locked) = locked_at(record) {
        login.locked_until = Some(match lockout {
            Lockout::Seconds(seconds) => locked.saturating_add(seconds),
            Lockout::UntilCleared => i64::MAX,
        });
    }
    if let Some(value) = record.value("pwdStartTime") {
        let start = time::generalized(value).unwrap_or(i64::MAX);
        login.locked_until = login.locked_until.max(Some(start));
    }
    login
}

fn is_disabled(record: &Record) -> bool {
    let control: i64 = record.number("userAccountControl").unwrap_or(0);
    let is_true = |value: &[u8]| value.trim_ascii().eq_ignore_ascii_case(b"true");
    let is_locked_for_good =
        record.value("pwdAccountLockedTime").is_some() && locked_at(record).is_none();
    control & ACCOUNT_DISABLED != 0
        || record.values("nsAccountLock").any(is_true)
        || is_locked_for_good
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2020-01-02 12:00:00 UTC.
    const NOON: i64 = 1_577_966_400;

    fn login(values: &[(&str, &str)], lockout: Lockout) -> Login {
        let values: Vec<_> = values
            .iter()
            .map(|(name, value)| (*name, value.as_bytes()))
            .collect();
        read(&Record::sample("uid=ana", &values), lockout)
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
        ];
        assert_eq!(login(&values, Lockout::UntilCleared), Login::default());
    }

    #[test]
    fn the_earliest_expiry_holds() {
        let expires = |values| login(values, Lockout::UntilCleared).expires;
        assert_eq!(
            expires(&[("accountExpires", "132224400000000000")]),
            Some(NOON)
        );
        assert_eq!(
            expires(&[
                ("krbPrincipalExpiration", "20200102120000Z"),
                ("shadowExpire", "99999")
            ]),
            Some(NOON)
        );
        assert_eq!(
            expires(&[("pwdEndTime", "20200102120000Z"), ("shadowExpire", "2")]),
            Some(2 * time::DAY)
        );
        assert_eq!(expires(&[("krbPrincipalExpiration", "soon")]), Some(0));
    }

    #[test]
    fn a_lockout_ends_after_its_duration() {
        for value in [
            ("lockoutTime", "132224400000000000"),
            ("pwdAccountLockedTime", "20200102120000Z"),
        ] {
            let locked = login(&[value], Lockout::Seconds(600));
            assert_eq!(locked.locked_until, Some(NOON + 600));
            assert!(!locked.disabled);
            assert_eq!(
                login(&[value], Lockout::UntilCleared).locked_until,
                Some(i64::MAX)
            );
        }
    }
}
