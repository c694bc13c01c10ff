//! The admin's tools. The daemon imports none of them.

#![warn(unreachable_pub)]

pub mod authselect;
pub mod autofs;
pub mod client;
mod daemon_files;
pub mod doctor;
pub mod files;
pub mod import;
pub mod marked;
pub mod nsswitch;
pub mod pam;
pub mod probe;
pub mod root_files;
pub mod sshd;
mod systemctl;
pub mod undo;
pub mod verify;
