//! What is worked out once for a sidecar of logins, and then kept with it. Each change of an account
//! makes several judges, and most leave that sidecar as it is.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::SharedRules;
use super::hbac::Picked;

#[derive(Default)]
pub(crate) struct Memo {
    pub(super) rules: OnceLock<Option<Arc<SharedRules>>>,
    picked: Mutex<Vec<(Picker, Arc<Picked>)>>,
}

/// A source, and the names of the host that picks among its HBAC rules. `None` stands for all hosts.
type Picker = (String, Option<Vec<String>>);

impl Memo {
    pub(super) fn picked(&self, picker: Picker, pick: impl FnOnce() -> Picked) -> Arc<Picked> {
        let mut all = self.picked.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, picked)) = all.iter().find(|(earlier, _)| *earlier == picker) {
            return Arc::clone(picked);
        }
        let picked = Arc::new(pick());
        all.push((picker, Arc::clone(&picked)));
        picked
    }
}
