//! The types that all other crates share, and the decisions made from them. Nothing here does I/O
//! or reads a clock. `docs/architecture.md` follows one change through these modules.

#![warn(unreachable_pub)]

pub mod access;
mod account_key;
pub mod address;
pub mod automount;
mod blocks;
mod change;
mod clock;
pub mod compression;
pub mod config;
mod delta;
mod edition;
pub mod entries;
mod entry;
mod failure;
mod fetched;
mod fingerprint;
mod follower;
pub mod guard;
pub mod history;
pub mod kinds;
pub mod ldap_filter;
mod list_edit;
mod merge;
mod object;
mod packed;
pub mod paths;
mod payload;
mod person;
pub mod pin;
mod pipeline;
mod provenance;
mod replica;
mod report;
mod revision;
mod schedule;
pub mod sid;
pub mod subids;
pub mod sudo;
mod sync;
pub mod tables;
pub mod text;
pub mod two_threads;

pub use self::account_key::AccountKey;
pub use self::blocks::{Block, Blocks, Renamed};
pub use self::change::{Change, Changes, Subject};
pub use self::clock::{CLOCK_TOLERANCE, Moment, Uptime, date, generalized_time, unix_seconds};
pub use self::delta::{Delta, PayloadDelta, Trail};
pub use self::edition::{Edition, EditionId, Sidecar, Sidecars, shared_payloads};
pub use self::failure::{Failure, Fault};
pub use self::fetched::{
    Coverage, Fetched, MAX_ENTRY_BYTES, MAX_FETCH_BYTES, SyncPosition, Update,
};
pub use self::fingerprint::Fingerprint;
pub use self::follower::{BundleInfo, HeldBundle, Leads};
pub use self::merge::{Merge, Reserved};
pub use self::packed::SourceId;
pub use self::payload::{Base, LEAST_FOLD_SIZE, Payload, PayloadId, checksum, fold_size};
pub use self::pipeline::{
    LoginFacts, Pipeline, Progress, SourceStatus, StoredSource, stored_places,
};
pub use self::provenance::Provenance;
pub use self::replica::{Replica, ReplicaDelta};
pub use self::report::{
    BlockReport, Detection, Health, MOST_SKIPPED_LISTED, Report, Role, ServerState, Skipped,
    SourceReport,
};
pub use self::revision::{LineId, Revision, milliseconds};
pub use self::schedule::{Job, Schedule};
pub use self::sync::{RequestId, SyncKind, SyncOutcome, SyncOutcomes, SyncRequest, SyncResponse};
