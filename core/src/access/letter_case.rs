//! Where one source folds case, the index finds the names of all in any case. The rules must still
//! admit the others' accounts only as they are spelled.

use memchr::memmem;
use nsswarm_proto::Table;
use nsswarm_proto::record::Record;

use super::{Facts, Roster};

impl Facts<'_> {
    /// Whether a rule's name finds an account of `source` only because another source folds case. It
    /// then admits nobody. Either name may be the longer form of the other.
    fn is_in_other_case(&self, source: &str, written: &[u8], own: &[u8]) -> bool {
        let overlap = |one: &[u8], other: &[u8]| {
            memmem::find(one, other)
                .or(memmem::find(other, one))
                .is_some()
        };
        self.rules.source(source).is_some_and(|it| it.minds_case)
            && !overlap(written, own)
            && overlap(&self.spelling(written), &self.spelling(own))
    }

    /// The same for the served user whom the name finds.
    pub(crate) fn finds_user_by_other_case(&self, written: &[u8], user: Record) -> bool {
        let permit = self.permit(user.name());
        let mut own = permit
            .original_name
            .as_deref()
            .into_iter()
            .chain([user.name()]);
        own.any(|own| self.is_in_other_case(self.source_of(&permit), written, own))
    }

    /// The same for the served group that the name finds, if it is of `source`.
    pub(crate) fn finds_group_by_other_case(&self, written: &[u8], source: &str) -> bool {
        let group = self.snapshot.named(Table::Groups, written);
        group.is_some_and(|group| self.is_in_other_case(source, written, group.name()))
    }

    /// The same for a group that has a roster.
    pub(crate) fn finds_roster_by_other_case(&self, written: &[u8], roster: &Roster) -> bool {
        let source = self.source_of_roster(roster);
        roster
            .spellings
            .iter()
            .any(|own| self.is_in_other_case(source, written, own))
    }
}
