//! What can happen to a site. Any step suits any state, so that a failing run can be shortened.

use fastrand::Rng;
use nsswarm_core::SourceId;

use super::directory::{Edit, SOURCES, USERS};
use super::disk::{Damage, Room};
use super::world::{HEADS, HOSTS};

#[derive(Clone, Debug)]
pub(super) enum Step {
    Edit(SourceId, Edit),
    /// The replica of each directory gets this many more of the provider's edits.
    Replicate(usize),
    /// A mirror copies a head's folder. It then repeats that copy to any node that asks.
    CopyFolder {
        head: usize,
    },
    Wait {
        seconds: u64,
    },
    /// Something happens on one host.
    On(usize, Event),
}

#[derive(Clone, Debug)]
pub(super) enum Event {
    /// The daemon sends a request to one of its servers or mirrors. The response is on its way.
    Send {
        source: SourceId,
        wanted: Wanted,
        server: usize,
    },
    /// One response that is on its way arrives, or is lost.
    Deliver {
        which: usize,
        is_lost: bool,
    },
    /// Both at once.
    Sync {
        source: SourceId,
        wanted: Wanted,
        server: usize,
    },
    Block(u8),
    Unblock(u8),
    /// A head takes the blocks of the other.
    ReadPeer,
    /// Pins the edition so many before the latest.
    Pin {
        steps_back: usize,
        logins: bool,
    },
    Unpin,
    Reload,
    /// The daemon is stopped at once, and started again.
    Restart(Stop),
    /// The same, in the middle of what it does next, after so many writes.
    RestartAfter {
        writes: u32,
        stop: Stop,
    },
    StepClock {
        seconds: i64,
    },
    StoreHas(Room),
    RunIsFull(bool),
    PublishedFolderHas(Room),
    /// The host is switched off, and a file or a row of its store is damaged.
    DamageStore(Damage),
    DamagePublishedFolder(Damage),
    BackUp,
    /// The host is rebuilt from its backup, or with an empty disk.
    Rebuild {
        from_backup: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Wanted {
    Changes,
    All,
    /// `nsswarm refresh --force`.
    AllByForce,
    Miss(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stop {
    Kill,
    PowerCut,
}

pub(super) fn generate(seed: u64, count: usize) -> Vec<Step> {
    let mut random = Rng::with_seed(seed);
    // Disasters excuse much, so half of all runs have none.
    let has_disasters = random.bool();
    (0..count)
        .map(|_| step(&mut random, has_disasters))
        .collect()
}

fn step(random: &mut Rng, has_disasters: bool) -> Step {
    let user = random.u8(..USERS);
    let source = SourceId(random.usize(..SOURCES));
    match random.u8(..100) {
        0..6 => Step::Edit(source, Edit::PutUser(user)),
        6..8 => Step::Edit(source, Edit::ToggleDisabled(user)),
        8..13 => Step::Edit(source, Edit::DeleteUser(user)),
        13..16 => Step::Edit(
            source,
            Edit::ToggleMember {
                group: random.u8(..3),
                user,
            },
        ),
        16 if random.u8(..4) == 0 => Step::Edit(source, Edit::DeleteMostUsers),
        16..19 => Step::Replicate(random.usize(1..6)),
        19..21 => Step::CopyFolder {
            head: random.usize(..HEADS),
        },
        21..26 => Step::Wait {
            seconds: [1, 5, 20, 60, 400][random.usize(..5)],
        },
        _ => Step::On(random.usize(..HOSTS), event(random, has_disasters)),
    }
}

fn event(random: &mut Rng, has_disasters: bool) -> Event {
    let user = random.u8(..USERS);
    let source = SourceId(random.usize(..SOURCES));
    let server = random.usize(..4);
    let wanted = match random.u8(..40) {
        0 => Wanted::AllByForce,
        1..8 => Wanted::All,
        8..16 => Wanted::Miss(user),
        _ => Wanted::Changes,
    };
    let stop = [Stop::Kill, Stop::PowerCut][random.usize(..2)];
    let rooms = [Room::None, Room::ForRowsOnly, Room::ReadOnly];
    let room = rooms
        .get(random.usize(..9))
        .copied()
        .unwrap_or(Room::Plenty);
    let damage = Damage {
        which: random.usize(..100),
        kind: random.u8(..3),
    };
    match random.u8(..if has_disasters { 100 } else { 95 }) {
        0..40 => Event::Sync {
            source,
            wanted,
            server,
        },
        40..42 => Event::ReadPeer,
        42..50 => Event::Send {
            source,
            wanted,
            server,
        },
        50..60 => Event::Deliver {
            which: random.usize(..4),
            is_lost: random.u8(..5) == 0,
        },
        60..65 => Event::Block(user),
        65..68 => Event::Unblock(user),
        68..70 => Event::Pin {
            steps_back: random.usize(..4),
            logins: random.u8(..4) == 0,
        },
        70..73 => Event::Unpin,
        73 => Event::Reload,
        74..80 => Event::Restart(stop),
        80..85 => Event::RestartAfter {
            writes: random.u32(..8),
            stop,
        },
        85 => Event::StepClock {
            seconds: [-86_400, -600, 0, 600, 86_400][random.usize(..5)],
        },
        86..91 => Event::StoreHas(room),
        91..93 => Event::RunIsFull(random.u8(..4) == 0),
        93..95 => Event::PublishedFolderHas(room),
        95..97 => Event::DamageStore(damage),
        97 => Event::DamagePublishedFolder(damage),
        98 => Event::BackUp,
        _ => Event::Rebuild {
            from_backup: random.bool(),
        },
    }
}
