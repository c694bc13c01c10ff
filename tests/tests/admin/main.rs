//! The commands with which an admin switches a node over, checks it and rolls it back.

mod certificates;
mod command_line;
mod common;
mod doctor;
mod held_jobs;
mod init;
mod migration;
mod old_answers;
mod safeguards;
mod switching;
mod verify;
