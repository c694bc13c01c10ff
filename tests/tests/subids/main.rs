//! Subordinate ids, and the root helper that installs them and the sudoers file.

mod common;
mod containers;
mod directory;
mod enabling;
mod helper;
mod local_lines;
