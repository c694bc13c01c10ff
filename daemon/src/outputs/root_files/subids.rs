//! Settles the subordinate ids when an edition may change them.

use nsswarm_core::subids::Subids;
use nsswarm_core::{Edition, Role, Sidecar, kinds};
use nsswarm_host::root_files::RootFile;

use super::{Notes, Renderer};
use crate::node::Publication;

#[derive(Default)]
pub(super) struct SubidsRenderer {
    last: Option<(Edition, Subids)>,
}

impl Renderer for SubidsRenderer {
    const FILE: RootFile = RootFile::Subids;

    /// A node with no data keeps the ranges that it finds.
    fn render(&mut self, publication: &Publication, notes: &mut Notes) -> Option<String> {
        let edition = publication.edition.as_ref()?;
        self.last.take_if(|(old, subids)| {
            !old.serves_the_same(edition)
                && subids.is_outdated_by(old, edition, &publication.trail.of_editions(old, edition))
        });
        let is_new = self.last.is_none();
        let subids = match self.last.take() {
            Some((_, subids)) => subids,
            None => Subids::of(edition),
        };
        let (_, subids) = self.last.insert((edition.clone(), subids));
        notes.warnings.extend(subids.warnings.iter().cloned());
        notes
            .warnings
            .extend(overruled_setting(edition, publication));
        is_new.then(|| subids.grants.iter().map(|it| format!("{it}\n")).collect())
    }
}

/// A warning if a bundle node has a `first_uid` that is not its head's.
fn overruled_setting(edition: &Edition, publication: &Publication) -> Option<String> {
    let own = publication.config.subids.as_ref()?.first_uid?;
    let heads = kinds::subids::first_uid(edition.sidecar(Sidecar::Subids)?);
    if publication.config.role() != Role::Node || heads == Some(own) {
        return None;
    }
    let choice = match heads {
        Some(first_uid) => format!("has {first_uid}"),
        None => "takes the directory's ranges".into(),
    };
    Some(format!(
        "first_uid = {own} under [subids] has no effect, since the head decides and {choice}; remove it"
    ))
}
