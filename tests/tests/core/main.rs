//! The daemon and the module end to end, through real glibc and against real servers.

mod lab;
