//! What real directories hold, and the answers that sites get from them today.

mod active_directory;
mod changes;
mod common;
mod data;
mod deletions;
mod dirsrv;
mod ids;
mod limits;
mod lldap_and_kanidm;
mod logins;
mod maps;
mod nesting;
mod netgroups;
mod node;
mod odd_servers;
mod replicas;
mod scripted;
mod settings;
mod shadow;
mod sites;
mod watch;
