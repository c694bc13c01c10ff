//! Keeps the node's two access files: all that the edition, the node's own rules, the blocks and
//! `max_age` say against each user on this host.

use std::sync::Arc;
use std::time::SystemTime;

use nsswarm_core::access::{AccessFile, CompiledAccess, Host, Policy, Stops};
use nsswarm_core::config::Access;
use nsswarm_core::{Edition, Payload, paths};
use nsswarm_host::layers::KnownFiles;
use nsswarm_host::{access, layers};

use super::{live, retired};
use crate::node::Publication;

/// The payloads, and all that they follow from besides the time.
struct Compiled {
    edition: Option<Edition>,
    rules: Access,
    host: Host,
    stops: Stops,
    access: CompiledAccess,
}

pub(super) struct AccessFiles {
    /// The private file that an earlier daemon has left, until this one has an edition.
    inherited: Option<Arc<Payload>>,
    compiled: Option<Compiled>,
}

impl AccessFiles {
    pub(super) fn new() -> Self {
        Self {
            inherited: access::read_payload().map(Arc::new),
            compiled: None,
        }
    }

    /// Makes the files right both for the snapshot in place and for that of `next`.
    pub(super) fn prepare_for(
        &mut self,
        next: &Edition,
        publication: &Publication,
        files: &mut KnownFiles,
    ) -> Result<(), String> {
        let is_other = |it: &&Compiled| it.edition.as_ref().map(Edition::id) != Some(next.id());
        let earlier = self.compiled.as_ref().filter(is_other);
        let earlier = earlier.map(|it| Arc::clone(it.access.private()));
        let earlier = earlier.or(self.inherited.take());
        let compiled = self.compile(Some(next), publication, checked(publication));
        match earlier {
            Some(earlier) => write(&compiled.with_departing(&earlier, &next.snapshot), files),
            None => write(&compiled.payloads, files),
        }
    }

    /// Makes the files right for the `edition` in place, which was current at `checked`.
    pub(super) fn write(
        &mut self,
        edition: Option<&Edition>,
        publication: &Publication,
        checked: Option<SystemTime>,
        files: &mut KnownFiles,
    ) -> Result<&CompiledAccess, String> {
        let compiled = self.compile(edition, publication, checked);
        write(&compiled.payloads, files)?;
        for (file, payload) in access::live_files().iter().zip(&mut compiled.payloads) {
            if layers::is_worth_mapping(payload.base())
                && let Ok(base) = file.map_base(payload.base())
                && let Ok(mapped) = Payload::layered(base, payload.overlay().map(Vec::from))
            {
                *payload = Arc::new(mapped);
            }
        }
        Ok(compiled)
    }

    fn compile(
        &mut self,
        edition: Option<&Edition>,
        publication: &Publication,
        checked: Option<SystemTime>,
    ) -> &mut CompiledAccess {
        let now = access::now();
        let leads = publication.state().leads();
        let rules = &publication.config.access.as_of(checked, &leads);
        let host = &publication.note.host;
        let policy = Policy {
            own: Some(rules),
            host: Some(host),
        };

        let stops = Stops {
            blocks: publication.state().all_blocks(),
            deadline: rules.logins_end(checked, &leads),
        };
        let earlier = self.compiled.take();
        let earlier = earlier.filter(|it| it.rules == *rules && it.host == *host);
        let updated = earlier.and_then(|earlier| {
            let is_same = earlier.edition.as_ref().map(Edition::id) == edition.map(Edition::id);
            if is_same && earlier.stops == stops && earlier.access.valid.contains(&now) {
                return Some(earlier.access);
            }
            let (old, new) = earlier.edition.as_ref().zip(edition)?;
            let delta = publication.trail.of_editions(old, new);
            earlier
                .access
                .updated([old, new], &delta, policy, &stops, now)
        });
        let access = updated.unwrap_or_else(|| {
            // An earlier daemon's snapshot may still answer.
            let inherited = || AccessFile::read(self.inherited.as_ref()?);
            let file = match edition {
                Some(edition) => AccessFile::compile(edition, policy),
                None => inherited().unwrap_or_else(AccessFile::without_data),
            };
            CompiledAccess::of(file, edition.map(|it| &*it.snapshot), &stops, now)
        });
        let compiled = self.compiled.insert(Compiled {
            edition: edition.cloned(),
            rules: rules.clone(),
            host: host.clone(),
            stops,
            access,
        });
        &mut compiled.access
    }
}

/// When the publication's edition was last known to be current.
pub(super) fn checked(publication: &Publication) -> Option<SystemTime> {
    publication.state().checked().map(|moment| moment.wall)
}

/// Where there is no room, the retired snapshots make way.
fn write(payloads: &[Arc<Payload>; 2], files: &mut KnownFiles) -> Result<(), String> {
    if access::write(payloads, files).is_ok() {
        return Ok(());
    }
    retired::sweep(0);
    let [public, _] = paths::access_files();
    access::write(payloads, files).map_err(|error| live::blame(public, &error))
}
