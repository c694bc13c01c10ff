//! A daemon whose overlay is nearly full, which is the worst state for a lookup.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use nsswarm_lab::{Daemon, Host, Site, Slapd, SlapdOptions, ldif, until};

use super::stage::config;
use crate::live_files::{overlay_size, snapshot_bytes};

/// An overlay is full at this share of the size at which it is folded.
const FULL_PERCENT: u64 = 85;
/// A smaller directory may have too few users to fill the overlay.
pub const FEWEST_USERS: u32 = 10_000;
/// Users edited at once. They must add less than the room between the two sizes.
const BATCH: usize = 100;
/// One in so many edited users also joins a group, so that the overlay has memberships too.
const JOINS_EVERY: usize = 4;
const LDAP_PORT: u16 = 3880;

/// The directory of such a daemon. It has its own, since the edits change the answers.
pub struct EditedDirectory {
    pub site: Site,
    slapd: Slapd,
}

impl EditedDirectory {
    pub fn start(site: &Site) -> Self {
        let options = SlapdOptions {
            port: LDAP_PORT,
            syncprov: true,
            logged: false,
            ..SlapdOptions::default()
        };
        Self {
            slapd: Slapd::start_with(&site.ldif(), options),
            site: site.clone(),
        }
    }

    /// Starts a daemon, and edits users from all over the directory until its overlay is full.
    pub fn fill_overlay_on(&mut self, host: &Host) -> Result<Daemon> {
        let config = config(&self.slapd.source(), "");
        let config = config.replace("[refresh]\n", "[refresh]\nwatch = true\n");
        let daemon = Daemon::start_on(host, &config);
        let mut random = fastrand::Rng::with_seed(3);
        let mut order: Vec<_> = (0..self.site.users.len()).collect();
        random.shuffle(&mut order);

        let full_size = *full_sizes(host).start();
        let mut size = 0;
        for batch in order.chunks(BATCH) {
            self.edit(batch, &mut random);
            let last = &self.site.users[batch[batch.len() - 1]];
            until("the daemon serves a batch of edits", || {
                host.getent("passwd", last.uid) == Some(last.line())
            });
            let before = size;
            size = overlay_size(host).unwrap_or(0);
            ensure!(
                size > 0 || before > 0,
                "this nsswarm wrote a whole snapshot for {BATCH} edits, and no overlay; \
                 measure one that has an overlay, or leave `overlay-full` out of --only"
            );
            ensure!(
                size > before,
                "the overlay was folded after it had {before} bytes, short of {full_size}; \
                 check FULL_PERCENT and BATCH in the benchmark"
            );
            if size >= full_size {
                break;
            }
        }
        ensure_full(host).context("cannot fill the overlay; try more --users")?;
        Ok(daemon)
    }

    /// Edits the users at these places. The last user's own entry is the last to change.
    fn edit(&mut self, places: &[usize], random: &mut fastrand::Rng) {
        let mut changes = String::new();
        for (index, &place) in places.iter().enumerate() {
            let user = &mut self.site.users[place];
            let chosen = random.usize(..self.site.groups.len());
            let group = &mut self.site.groups[chosen];
            if index % JOINS_EVERY == 0
                && let Err(at) = group.members.binary_search(&user.name)
            {
                group.members.insert(at, user.name.clone());
                changes += &ldif::change(&group.dn(), "add", "memberUid", &[&user.name]);
            }
            user.gecos = user.gecos.replace("Room", "Hall");
            changes += &ldif::change(&user.dn(), "replace", "gecos", &[&user.gecos]);
        }
        self.slapd.apply(changes);
    }
}

/// Fails unless the overlay on this host is full, and not yet due to be folded.
pub fn ensure_full(host: &Host) -> Result<()> {
    let size = overlay_size(host).unwrap_or(0);
    let full = full_sizes(host);
    ensure!(
        full.contains(&size),
        "the overlay has {size} bytes, and a full one has {full:?}"
    );
    Ok(())
}

fn full_sizes(host: &Host) -> RangeInclusive<u64> {
    let base_size = snapshot_bytes(host) - overlay_size(host).unwrap_or(0);
    let fold_size = nsswarm_core::fold_size(base_size as usize) as u64;
    (fold_size * FULL_PERCENT).div_ceil(100)..=fold_size
}
