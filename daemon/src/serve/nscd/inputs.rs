//! What answers are made from, and who is told when it changes.

use std::sync::{Arc, Weak};

use crate::cache::Cache;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::decide::{Sources, View};
use super::local::Local;
use super::maps::Maps;
use crate::miss::Misses;

pub(super) struct Inputs {
    cache: Arc<Cache>,
    pub(super) misses: Arc<Misses>,
    local: Mutex<Local>,
    maps: Mutex<Weak<Maps>>,
    /// The local files, or the socket's path, may have changed.
    pub(super) touched: Notify,
}

impl Inputs {
    pub(super) fn new(cache: Arc<Cache>, misses: Arc<Misses>, local: Local) -> Self {
        Self {
            cache,
            misses,
            local: Mutex::new(local),
            maps: Mutex::default(),
            touched: Notify::new(),
        }
    }

    /// `None` if the route cannot work on this host.
    pub(super) fn present(&self) -> Option<Sources> {
        let host = self.local.lock().host().ok()?;
        Some(Sources {
            host,
            snapshot: self.cache.current(),
            trail: self.cache.trail(),
        })
    }

    /// `None` if the route cannot work on this host.
    pub(super) fn view<T>(&self, read: impl FnOnce(View) -> T) -> Option<T> {
        Some(read(self.present()?.view()))
    }

    /// Why the route cannot work on this host.
    pub(super) fn problem(&self) -> Option<String> {
        self.local.lock().host().err()
    }

    /// From now on, each change outdates these maps.
    pub(super) fn feed(&self, maps: &Arc<Maps>) {
        *self.maps.lock() = Arc::downgrade(maps);
        // They may have missed one.
        maps.outdate();
    }

    pub(super) fn outdate_maps(&self) {
        self.maps.lock().upgrade().inspect(|maps| maps.outdate());
    }

    /// Takes in every edit of the local files that has been made so far. With none, it costs one
    /// system call.
    pub(super) fn catch_up(&self) {
        // Only one thread is told of an edit. The others must wait on the lock until it has read
        // the files.
        let mut local = self.local.lock();
        if local.was_touched() {
            self.reload_locked(&mut local);
        }
    }

    pub(super) fn reload(&self) {
        self.reload_locked(&mut self.local.lock());
    }

    /// The lock keeps the maps from being rebuilt out of the old files.
    fn reload_locked(&self, local: &mut Local) {
        local.reload(|| self.outdate_maps());
        self.touched.notify_one();
    }
}
