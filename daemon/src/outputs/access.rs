//! Keeps the node's two access files: all that the edition, the node's own rules, the blocks and
//! `max_age` say against each user on this host.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use nsswarm_core::access::{AccessFile, Host, Policy};
use nsswarm_core::config::Access;
use nsswarm_core::{Blocks, Edition, EditionId, Payload, paths};
use nsswarm_host::access;

use super::{live, retired};
use crate::node::Publication;

/// All that the files follow from, besides the time.
#[derive(PartialEq)]
struct Inputs {
    edition: Option<EditionId>,
    rules: Access,
    host: Host,
    blocks: Blocks,
    deadline: Option<SystemTime>,
}

pub(super) struct Compiled {
    inputs: Inputs,
    file: AccessFile,
    payloads: [Payload; 2],
    /// In these seconds no bar begins or ends.
    pub valid: Range<u64>,
    /// How many users may log in by SSH.
    pub admitted: usize,
}

pub(super) struct AccessFiles {
    /// What an earlier daemon has left, until this one has compiled anything.
    inherited: Option<AccessFile>,
    compiled: Option<Compiled>,
}

impl AccessFiles {
    pub(super) fn new() -> Self {
        Self {
            inherited: access::read(),
            compiled: None,
        }
    }

    /// Makes the files right both for the snapshot in place and for that of `next`.
    pub(super) fn prepare_for(
        &mut self,
        next: &Edition,
        publication: &Publication,
    ) -> Result<(), String> {
        let earlier = self
            .compiled
            .take_if(|it| it.inputs.edition != Some(next.id()));
        let Some(earlier) = earlier.map(|it| it.file).or(self.inherited.take()) else {
            return self
                .write(Some(next), publication, checked(publication))
                .map(drop);
        };
        let compiled = self.compile(Some(next), publication, checked(publication));
        match compiled.file.with_departing(&earlier, &next.snapshot) {
            Some(both) => write(&access::payloads(&both, compiled.valid.start)),
            None => write(&compiled.payloads),
        }
    }

    /// Makes the files right for the `edition` in place, which was current at `checked`.
    pub(super) fn write(
        &mut self,
        edition: Option<&Edition>,
        publication: &Publication,
        checked: Option<SystemTime>,
    ) -> Result<&Compiled, String> {
        let compiled = self.compile(edition, publication, checked);
        write(&compiled.payloads).map(|()| compiled)
    }

    fn compile(
        &mut self,
        edition: Option<&Edition>,
        publication: &Publication,
        checked: Option<SystemTime>,
    ) -> &Compiled {
        let now = access::now();
        let inputs = Inputs {
            edition: edition.map(Edition::id),
            rules: publication.config.access.clone(),
            host: publication.note.host.clone(),
            blocks: publication.state().all_blocks(),
            deadline: publication.config.access.logins_end(checked),
        };
        self.compiled
            .take_if(|it| it.inputs != inputs || !it.valid.contains(&now));
        self.compiled.get_or_insert_with(|| {
            let policy = Policy {
                own: Some(&inputs.rules),
                host: Some(&inputs.host),
            };
            let mut file = match edition {
                Some(edition) => AccessFile::compile(edition, policy),
                // An earlier daemon's snapshot may still answer.
                None => self
                    .inherited
                    .clone()
                    .unwrap_or_else(AccessFile::without_data),
            };
            let snapshot = edition.map(|edition| &*edition.snapshot);
            file.add_blocks(&inputs.blocks, snapshot);
            if let Some(end) = inputs.deadline {
                file.add_deadline(end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
            }
            Compiled {
                payloads: access::payloads(&file, now),
                valid: now..file.next_change(now).unwrap_or(u64::MAX),
                admitted: snapshot.map_or(0, |snapshot| file.admitted(snapshot, now)),
                inputs,
                file,
            }
        })
    }
}

/// When the publication's edition was last known to be current.
pub(super) fn checked(publication: &Publication) -> Option<SystemTime> {
    publication.state().checked().map(|moment| moment.wall)
}

/// Where there is no room, the retired snapshots make way.
fn write(payloads: &[Payload; 2]) -> Result<(), String> {
    if access::write(payloads).is_ok() {
        return Ok(());
    }
    retired::sweep(0);
    let [public, _] = paths::access_files();
    access::write(payloads).map_err(|error| live::blame(public, &error))
}
