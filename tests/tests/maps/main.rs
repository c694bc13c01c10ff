//! SSH keys, automount maps, and lines as NIS maps and files hold them.

mod automount;
mod common;
mod imported;
mod keys;
mod lines;
mod watch;
