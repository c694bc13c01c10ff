//! What a node has served, or a command has confirmed, is never undone: not by a kill, a power cut,
//! a full disk, a damaged file, another head or a step of the clock.
//!
//! These tests know only the program, glibc and PAM, and no file name of the durable folder.

mod clock;
mod common;
mod damage;
mod disks;
mod heads;
mod health;
mod history;
mod kills;
mod pins;
