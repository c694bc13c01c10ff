//! Finds an account among the entries that the node already has, to learn whether it was deleted.

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::entries::Packed;
use nsswarm_core::fetched::{Fetched, Update};

use crate::Known;

/// The entries that may be what `key` asks for. Case is ignored, since the account rules may fold
/// it.
pub(crate) fn known_as<'a>(key: &AccountKey, known: &'a Known) -> Vec<Packed<'a>> {
    // Most requests are about accounts that were just missed, and those need no search.
    if known.snapshot.is_some() && !known.serves(key) {
        return Vec::new();
    }
    Vec::from_iter(known.entries.packed().filter(|&entry| key.names(entry)))
}

/// The answer to a request about one account, with the keys of its entries that are gone.
pub(crate) fn with_deleted(update: Update, deleted: Vec<Vec<u8>>) -> Update {
    match update {
        _ if deleted.is_empty() => update,
        Update::All(fetched) => Update::All(Fetched { deleted, ..fetched }),
        Update::Some(fetched) => Update::Some(Fetched { deleted, ..fetched }),
        _ => Update::Some(Fetched {
            deleted,
            ..Fetched::default()
        }),
    }
}
