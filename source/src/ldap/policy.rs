//! Reads from the directory's password policies how long a lockout lasts.

use foldhash::HashMap;
use nsswarm_core::failure::Failure;

use super::login::{self, Lockout};
use super::session::Session;
use super::{dn, time};
use crate::net::ldap::{Query, Record, Scope};

const AD_DURATION: &str = "lockoutDuration";
const PPOLICY_DURATION: &str = "pwdLockoutDuration";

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
    /// How long a lockout lasts for this user. `base` is the source's base.
    pub(crate) async fn lockout_of(
        &mut self,
        user: &Record,
        session: &mut Session<'_>,
        base: &str,
    ) -> Result<Lockout, Failure> {
        let suffix = dn::domain(&user.dn).unwrap_or_else(|| base.to_owned());
        let policy = match user.value(login::POLICY) {
            _ if user.value("lockoutTime").is_some() => Policy::OfDomain(suffix),
            Some(named) => Policy::Named(String::from_utf8_lossy(named).into_owned()),
            None => Policy::LongestUnder(suffix),
        };
        if let Some(&lockout) = self.0.get(&policy) {
            return Ok(lockout);
        }
        let lockout = read(&policy, session)
            .await?
            .unwrap_or(Lockout::UntilCleared);
        self.0.insert(policy, lockout);
        Ok(lockout)
    }
}

/// `None` if the server does not show the policy.
async fn read(policy: &Policy, session: &mut Session<'_>) -> Result<Option<Lockout>, Failure> {
    match policy {
        Policy::OfDomain(dn) => {
            let domain = session.connection.read(dn, &[AD_DURATION]).await?;
            Ok(domain.as_ref().map(of_domain))
        }
        Policy::Named(dn) => {
            let policy = session.connection.read(dn, &[PPOLICY_DURATION]).await?;
            Ok(policy.as_ref().map(of_ppolicy))
        }
        Policy::LongestUnder(suffix) => {
            let query = Query {
                base: suffix,
                scope: Scope::Subtree,
                filter: "(objectClass=pwdPolicy)",
                attributes: &[PPOLICY_DURATION],
            };
            let mut longest = None;
            let mut compare = |policy: Record| {
                longest = longest.max(Some(of_ppolicy(&policy)));
                Ok(())
            };
            session.restart_deadline();
            let result = session.search(query, &mut compare).await?;
            Ok(if result.is_complete() { longest } else { None })
        }
    }
}

/// The duration is a negative number of ticks. Both 0 and the least number mean that an admin must
/// unlock the account.
fn of_domain(domain: &Record) -> Lockout {
    match domain.number::<i64>(AD_DURATION) {
        None | Some(0.. | i64::MIN) => Lockout::UntilCleared,
        Some(ticks) => Lockout::Seconds(-ticks / time::TICKS_IN_A_SECOND),
    }
}

fn of_ppolicy(policy: &Record) -> Lockout {
    match policy.number::<i64>(PPOLICY_DURATION) {
        Some(seconds @ 1..) => Lockout::Seconds(seconds),
        _ => Lockout::UntilCleared,
    }
}
