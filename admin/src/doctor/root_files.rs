//! Whether the sudo rules and the subordinate ids reach their readers. The check `data` tells of a
//! failure to install them.

use std::path::Path;

use nsswarm_core::config::Config;
use nsswarm_core::paths;
use nsswarm_host::nsswitch::{Nsswitch, PATH};
use nsswarm_host::root_files::socket::SOCKET;
use nsswarm_host::root_files::{RootFile, is_node_enabled};

use super::{Check, REFRESH, RESTART, listener};
use crate::marked::Problem;
use crate::root_files::{database, missing_include};

pub(super) fn examine(check: &mut Check, file: RootFile, config: &Config) {
    let what = file.description();
    let is_configured = file.is_configured(config);
    if !is_configured || !is_node_enabled() {
        if file.is_installed() == Some(true) {
            check.fail(format!("{what} are left over, and still count"), RESTART);
        } else if is_configured {
            check.ok(format!("{what} come with `nsswarm enable`"));
        }
        return;
    }
    let is_daemon_root = listener(paths::socket()).is_none_or(|daemon| daemon.uid() == 0);
    if !is_daemon_root && !Path::new(SOCKET).exists() {
        let fault = format!("there is no {SOCKET}, so the daemon cannot update {what}");
        check.fail(fault, "run `systemctl start nsswarm-install.socket`");
    }
    let nsswitch = Nsswitch::load().unwrap_or_default();
    let services = nsswitch.services(database(file));
    let reads_files = match file {
        RootFile::Sudoers => services.iter().any(|it| it.name == "files"),
        RootFile::Subids => services.first().is_none_or(|it| it.name == "files"),
    };
    if !reads_files {
        let fault = format!("the {} line of {PATH} passes over {what}", database(file));
        check.fail(fault, "run `nsswarm enable`, or put files first there");
    }
    match file {
        RootFile::Sudoers => sudo(check),
        RootFile::Subids => subids(check),
    }
    check.otherwise_ok(format!("nsswarm keeps {what}"));
}

fn sudo(check: &mut Check) {
    if RootFile::Sudoers.is_installed() == Some(false) {
        check.fail("the directory's sudo rules are not installed", REFRESH);
    }
    if let Some(Problem { message, cure }) = missing_include() {
        check.fail(message, cure);
    }
}

fn subids(check: &mut Check) {
    if RootFile::Subids.is_installed() == Some(false) {
        let cure = "give users ranges in the directory, or set first_uid under [subids]";
        check.warn("no user has subordinate ids from nsswarm", cure);
    }
    if !Path::new("/usr/bin/newuidmap").exists() {
        let fault = "newuidmap is missing, so no user can map their subordinate ids";
        check.warn(fault, "install the package uidmap, or shadow-utils");
    }
}
