//! Renders the sudoers file when an edition, a block, a local account or the time may change it.

use std::time::{Duration, UNIX_EPOCH};

use nsswarm_core::access::Host;
use nsswarm_core::sudo::{self, Sudoers};
use nsswarm_core::{Blocks, Edition};
use nsswarm_host::files::FileVersion;
use nsswarm_host::root_files::RootFile;
use nsswarm_host::{access, local_accounts, own_names};

use super::{LOOK_AGAIN_AFTER, Notes, Renderer};
use crate::node::Publication;

/// A sleep may end a little early by the wall clock.
const LEAST_WAIT: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct SudoersRenderer {
    last: Option<Rendered>,
}

struct Rendered {
    sudoers: Sudoers,
    edition: Edition,
    circumstances: Circumstances,
    /// In seconds since 1970.
    time: u64,
}

/// What the file follows from, besides the edition and the time.
#[derive(PartialEq)]
struct Circumstances {
    host: Host,
    nis_domain: Option<String>,
    blocks: Blocks,
    local_accounts: [Option<FileVersion>; 2],
}

impl Circumstances {
    fn of(host: Host, blocks: Blocks) -> Self {
        Self {
            host,
            nis_domain: own_names::nis_domain(),
            blocks,
            local_accounts: [local_accounts::PASSWD, local_accounts::GROUP]
                .map(|path| FileVersion::of(path.as_ref())),
        }
    }
}

/// The file for this host at this moment.
pub(super) fn text_for(edition: &Edition, blocks: Blocks) -> String {
    let circumstances = Circumstances::of(own_names::find(), blocks);
    Rendered::of(edition, circumstances, access::now())
        .sudoers
        .text
}

impl Renderer for SudoersRenderer {
    const FILE: RootFile = RootFile::Sudoers;

    fn render(&mut self, publication: &Publication, notes: &mut Notes) -> Option<String> {
        // A node with no data cannot tell whether the rules that it finds still hold.
        let Some(edition) = &publication.edition else {
            self.last = None;
            return Some(String::new());
        };
        let (host, blocks) = (&publication.note.host, publication.state().all_blocks());
        let circumstances = Circumstances::of(host.clone(), blocks);
        let now = access::now();
        self.last.take_if(|last| {
            last.circumstances != circumstances
                || !last.holds_at(now)
                || last.is_outdated_by(edition, publication)
        });
        let is_new = self.last.is_none();
        let last = self
            .last
            .get_or_insert_with(|| Rendered::of(edition, circumstances, now));
        last.edition = edition.clone();
        notes.warnings.extend(last.sudoers.warnings.iter().cloned());
        notes.fault.clone_from(&last.sudoers.fault);
        if let Some(end) = last.sudoers.valid_until {
            let now = UNIX_EPOCH.elapsed().unwrap_or_default();
            let left = Duration::from_secs(end).saturating_sub(now);
            notes.write_again_after = Some(left.clamp(LEAST_WAIT, LOOK_AGAIN_AFTER));
        }
        is_new.then(|| last.sudoers.text.clone())
    }
}

impl Rendered {
    fn of(edition: &Edition, circumstances: Circumstances, now: u64) -> Self {
        let node = sudo::Node {
            host: &circumstances.host,
            nis_domain: circumstances.nis_domain.as_deref(),
            blocks: &circumstances.blocks,
            local_users: &local_accounts::read(local_accounts::PASSWD),
            local_groups: &local_accounts::read(local_accounts::GROUP),
            now,
        };
        Self {
            sudoers: sudo::sudoers(edition, &node),
            edition: edition.clone(),
            circumstances,
            time: now,
        }
    }

    /// The clock may have been set back.
    fn holds_at(&self, now: u64) -> bool {
        (self.time..self.sudoers.valid_until.unwrap_or(u64::MAX)).contains(&now)
    }

    fn is_outdated_by(&self, new: &Edition, publication: &Publication) -> bool {
        if self.edition.serves_the_same(new) {
            return false;
        }
        let delta = publication.trail.of_editions(&self.edition, new);
        self.sudoers.is_outdated_by(&self.edition, new, &delta)
    }
}
