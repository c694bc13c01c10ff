//! `libnss_warm.so.2`: answers glibc with the records that `nsswarm_reader` finds.
//!
//! This code runs inside sshd, su and every job, under the rules that the reader states. Build it
//! with `--profile module`: that build has no std, and a test checks that no path to a panic is
//! left in it.

#![cfg_attr(panic = "abort", no_std)]

mod enumerate;
mod exports;
mod fill;
mod netgroup;
