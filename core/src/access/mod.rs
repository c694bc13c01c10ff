//! Who may log in where.
//!
//! An edition carries *facts*: each user's permit, the members of each group, and a head's rules.
//! Each node puts them to those rules and to its own with a `Judge`, and writes the result into its
//! access files. There is one model: a rule admits these people, on these hosts, through these
//! services, and every set of rules must consent.

mod cause;
mod changes;
mod compiled;
mod facts;
mod files;
mod group_source;
pub(crate) mod hbac;
mod hosts;
mod judge;
mod letter_case;
mod memo;
mod permit;
mod roster;
mod rule_set;
mod shared_rules;
pub(crate) mod transfer;

pub use self::cause::Cause;
pub use self::changes::LoginChanges;
pub use self::compiled::{CompiledAccess, Stops};
pub use self::facts::Facts;
pub(crate) use self::facts::{Effect, Members};
pub use self::files::AccessFile;
pub(crate) use self::group_source::GroupSource;
pub use self::hosts::Host;
pub(crate) use self::hosts::HostList;
pub use self::judge::{Judge, Policy};
pub(crate) use self::memo::Memo;
pub use self::permit::Permit;
pub(crate) use self::roster::Roster;
pub use self::shared_rules::{SharedRules, SharedSource};
pub use self::transfer::allows_no_login;

#[cfg(test)]
mod tests;
