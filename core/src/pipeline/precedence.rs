//! Which sources are served, while some have not been fetched yet.

use super::builder::Inputs;
use super::{LoginFacts, Pipeline};
use crate::entries::Entries;
use crate::packed::SourceId;

impl Pipeline {
    /// What to build of, if `arriving` has a full sync that is accepted. Its own entries are left to
    /// the caller. `None` if nothing can be built yet.
    ///
    /// A directory waits for the first fetch of those before it, whose names it might take. It does
    /// not wait for one that was put before it after it was served.
    pub(super) fn inputs(&self, arriving: Option<SourceId>) -> Option<Inputs> {
        let mut rules = self.builder.rules.clone();
        let mut replicas = Vec::new();
        let mut is_behind_a_gap = false;
        for (id, source) in SourceId::all().zip(&self.sources) {
            let mut entries = source.usable_replica().map(|it| it.entries.clone());
            if arriving == Some(id) {
                entries = Some(Entries::default());
            }
            if !rules.sources[id.0].is_site {
                // A seed has accounts of every source, so each gets one try to bring its own.
                let has_stand_in = self.builder.is_waiting() && self.edition().is_some();
                if entries.is_none()
                    && has_stand_in
                    && source.lacks_replica_of_edition()
                    && !source.has_failed
                {
                    return None;
                }
                is_behind_a_gap |= entries.is_none() && !source.progress.is_added;
                entries.take_if(|_| is_behind_a_gap);
            }
            replicas.push(entries);
        }
        let served = Vec::from_iter(rules.directories().filter(|id| replicas[id.0].is_some()));
        if served.is_empty() && (rules.directories().next().is_some() || replicas[0].is_none()) {
            return None;
        }

        // Entries that lack a fact which a login depends on admit nobody.
        rules.logins = true;
        for &id in &served {
            let source = &self.sources[id.0];
            let known = source.progress.logins;
            let is_lacking = arriving != Some(id) && known < source.wanted_logins;
            rules.sources[id.0].is_filter_new = is_lacking;
            rules.logins &= !is_lacking || (known > LoginFacts::None && served.len() > 1);
        }
        Some(Inputs { replicas, rules })
    }

    /// The source whose guard judges the step from an edition that was not built here, in which
    /// nothing tells whose accounts were lost. That is one which is still missing, or else the
    /// largest.
    pub(super) fn first_judge(&self) -> (SourceId, bool) {
        let directories = || self.builder.rules.directories();
        if let Some(missing) = directories()
            .find(|&id| !self.builder.serves(id) && !self.sources[id.0].progress.is_added)
        {
            return (missing, true);
        }
        let largest = directories().max_by_key(|&id| self.builder.share(id).users());
        (largest.unwrap_or_default(), false)
    }
}
