//! The nscd route, through the nscd clients of real C libraries.

mod amendments;
mod common;
mod edits;
mod lifetime;
mod other_clients;
mod overlay;
mod same_answers;
mod socket;
