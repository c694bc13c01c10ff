//! Who may log in follows the directory's latest word and the admin's blocks, whatever is held,
//! pinned or down, and only the right people learn why.

mod blocks;
mod common;
mod explain;
mod guard;
mod heads;
mod old_tools;
mod pins;
mod privacy;
mod rules;
