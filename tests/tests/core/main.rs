//! The daemon and the module end to end, through real glibc and against real servers.

mod bad_replies;
mod behaviour;
mod boot;
mod calling_process;
mod common;
mod demo;
mod failover;
mod fetching;
mod freshness;
mod guards;
mod lab;
mod large_site;
mod last_good_data;
mod metrics;
mod new_accounts;
mod older_and_gone;
mod open_socket;
mod outage;
mod publishing;
mod tls;
