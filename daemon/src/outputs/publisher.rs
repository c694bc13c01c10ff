//! Puts a publication in force on this node.

use std::sync::Arc;

use nsswarm_core::{Edition, Skipped, Trail, paths, pin};
use nsswarm_host::layers::KnownFiles;

use super::access::{self, AccessFiles};
use super::{Outputs, live, markers, retired};
use crate::cache::Cache;
use crate::node::{Live, Publication, Served};

const MOST_SKIPPED_LOGGED: usize = 50;

pub(crate) struct Publisher {
    cache: Arc<Cache>,
    outputs: Outputs,
    served: Served,
    access: AccessFiles,
    files: KnownFiles,
}

impl Publisher {
    pub(crate) fn new(cache: Arc<Cache>, outputs: Outputs) -> Self {
        Self {
            cache,
            outputs,
            served: Served::default(),
            access: AccessFiles::new(),
            files: KnownFiles::default(),
        }
    }

    /// Call it after every sync, changed or not: it puts back what was removed, and reclaims
    /// retired files. If there is no room for the edition, lookups keep the old one on every route,
    /// and logins still follow the new one.
    pub(crate) fn serve(&mut self, publication: Publication) -> Served {
        let earlier = self.served.edition.as_ref().map(Edition::id);
        let hashes = markers::mark_stale_hashes(publication.note.has_stale_hashes);
        let bind = markers::mark_refused_bind(publication.state().is_bind_refused);
        self.served.failure = hashes.and(bind).err();
        self.served.warning = None;
        self.served.is_latest = true;
        if let Some(edition) = &publication.edition {
            self.replace_edition(edition, &publication);
        }
        let mut in_place = publication.edition.clone();
        if self.served.is_latest {
            self.served.checked = access::checked(&publication);
        } else if let Some((old, latest)) = self.served.edition.as_ref().zip(in_place.as_ref()) {
            in_place = Some(pin::with_earlier_names(old, latest));
        }
        match self.access.write(
            in_place.as_ref(),
            &publication,
            self.served.checked,
            &mut self.files,
        ) {
            Ok(compiled) => {
                let admitted = |edition: &Edition| compiled.admitted(&edition.snapshot);
                self.served.admitted = in_place.as_ref().map_or(0, admitted);
                self.served.next_change = Some(compiled.valid.end).filter(|&end| end != u64::MAX);
            }
            Err(cause) => drop(self.served.failure.get_or_insert(cause)),
        }
        if self.served.is_latest {
            live::write_note(&publication.note);
        }
        // A change that only rewrites overlays leaves no base unused.
        let is_change = earlier != self.served.edition.as_ref().map(Edition::id);
        if self.files.has_replaced_base || !is_change {
            self.files.has_replaced_base = retired::remove_unused_bases();
        }
        retired::reclaim_beyond(retired::KEEP_AT_MOST);
        for output in &self.outputs.0 {
            output.offer(&publication);
        }
        self.served.clone()
    }

    fn replace_edition(&mut self, edition: &Edition, publication: &Publication) {
        // Old access files would admit a new user whom they should bar. With none, nobody gets in.
        let mut written = self
            .access
            .prepare_for(edition, publication, &mut self.files);
        if written.is_ok() || !paths::access_files().iter().any(|path| path.is_file()) {
            written = live::write(
                edition,
                live::settings(&publication.config),
                &mut self.files,
            );
        }
        if written.is_err() && self.served.edition.is_none() {
            self.serve_live_files();
        }
        let old = self.served.edition.as_ref();
        let is_changed = old.is_some_and(|old| !old.serves_the_same(edition));
        if let Err(cause) = written {
            // The routes would differ. With no live file at all, the socket serves alone.
            if !paths::live_snapshot().is_file() {
                self.served.warning = Some(cause);
            } else if is_changed {
                self.served.failure = Some(cause);
                self.served.is_latest = false;
                return;
            } else {
                self.served.failure = Some(cause);
            }
        }
        log_skipped(old, edition);
        if is_changed || old.is_none() {
            let (users, groups) = (edition.counts.users(), edition.counts.groups());
            tracing::debug!("serving {users} users and {groups} groups");
        }
        self.cache
            .replace(Arc::clone(&edition.snapshot), publication.trail.clone());
        self.served.edition = Some(edition.clone());
    }

    /// Goes on with the edition that an earlier daemon has left, which readers still map.
    fn serve_live_files(&mut self) {
        let Live { edition, note } = live::read();
        if let Some(edition) = &edition {
            let snapshot = Arc::clone(&edition.snapshot);
            self.cache.replace(snapshot, Trail::default());
            self.served.checked = note.and_then(|note| Some(note.state.checked()?.wall));
        }
        self.served.edition = edition;
    }
}

fn log_skipped(old: Option<&Edition>, new: &Edition) {
    if old.is_some_and(|old| Arc::ptr_eq(&old.skipped, &new.skipped)) {
        return;
    }
    let known = old.map_or(&[][..], |old| &old.skipped);
    let is_new = |skipped: &&Skipped| known.binary_search(skipped).is_err();
    let mut news = new.skipped.iter().filter(is_new);
    for Skipped { entry, reason } in news.by_ref().take(MOST_SKIPPED_LOGGED) {
        tracing::warn!("skipped {entry}: {reason}");
    }
    if let more @ 1.. = news.count() {
        tracing::warn!("skipped {more} more; `nsswarm status` lists them");
    }
}
