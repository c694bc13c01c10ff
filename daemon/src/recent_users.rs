//! The users who have lately logged in on this node, as the PAM module and `nsswarm ssh-keys`
//! report them. Between two listings of a large directory, each incremental sync looks for these.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// For how long a login counts.
const KEPT_FOR: Duration = Duration::from_hours(24);
/// The most names that are kept from root, and from all other callers together. Anybody can report
/// a name, and must neither push root's out nor load the directory.
const MOST_FROM_ROOT: usize = 1000;
const MOST_FROM_OTHERS: usize = 100;

/// Each name, with when it was last reported.
#[derive(Default)]
pub(crate) struct RecentUsers {
    from_root: BTreeMap<Vec<u8>, Instant>,
    from_others: BTreeMap<Vec<u8>, Instant>,
}

impl RecentUsers {
    pub(crate) fn note(&mut self, name: &[u8], caller_uid: u32, now: Instant) {
        let (names, most) = match caller_uid {
            0 => (&mut self.from_root, MOST_FROM_ROOT),
            _ => (&mut self.from_others, MOST_FROM_OTHERS),
        };
        names.insert(name.to_vec(), now);
        if names.len() > most
            && let Some((oldest, _)) = names.iter().min_by_key(|(_, reported)| **reported)
        {
            let oldest = oldest.clone();
            names.remove(&oldest);
        }
    }

    /// A name may come twice.
    pub(crate) fn names(&self, now: Instant) -> Vec<Vec<u8>> {
        let all = self.from_root.iter().chain(&self.from_others);
        let recent = all.filter(|(_, reported)| now - **reported < KEPT_FOR);
        recent.map(|(name, _)| name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_is_bounded_and_pushes_out_none_of_roots() {
        let start = Instant::now();
        let mut users = RecentUsers::default();
        users.note(b"ana", 0, start);
        for number in 0..1000 {
            let now = start + Duration::from_millis(number);
            users.note(format!("u{number}").as_bytes(), 5001, now);
        }
        let names = users.names(start + Duration::from_secs(1));
        assert_eq!(names.len(), 1 + MOST_FROM_OTHERS);
        assert!(names.contains(&b"ana".to_vec()) && names.contains(&b"u999".to_vec()));
    }

    #[test]
    fn a_name_is_kept_for_a_day_after_its_last_use() {
        let start = Instant::now();
        let mut users = RecentUsers::default();
        users.note(b"ana", 0, start);
        users.note(b"bob", 0, start);
        users.note(b"ana", 0, start + KEPT_FOR / 2);
        assert_eq!(users.names(start + KEPT_FOR), [b"ana"]);
    }
}
