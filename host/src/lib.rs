//! This machine: its nsswitch.conf, its accounts, and small safe wrappers around the calls that
//! need `unsafe`.

#![warn(unreachable_pub)]

pub mod access;
pub mod account;
pub mod atomic;
pub mod config_file;
pub mod files;
pub mod glibc;
pub mod huge_pages;
pub mod inotify;
pub mod layers;
pub mod libpam;
pub mod local_accounts;
pub mod lock;
pub mod mapped;
pub mod memory;
pub mod mount_namespace;
pub mod nss;
pub mod nsswitch;
pub mod own_names;
pub mod readiness;
pub mod root_files;
pub mod secret_file;
pub mod shadow_group;
pub mod ssh_keys;
pub mod sssd_cache;
pub mod syslog;
pub mod wiring;
