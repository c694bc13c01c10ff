//! After its edits `enable` tests the stacks through libpam, and puts every file back if they fail.

use std::fs;

use nsswarm_lab::*;

use super::assert_refused;
use crate::common::*;
use crate::old_tool::Tool;

#[test]
fn a_module_that_does_not_load_or_does_not_judge_is_taken_out_again() {
    sandbox::test(|| {
        pam::stock_stacks(&[]);
        nsswitch("files");
        let source = small_site().write_files(ACCOUNTS);
        let mut daemon = Daemon::start(&source);
        let path = product::pam_module_path();
        let module = fs::read(&path).unwrap();
        let stock = |name: &str| fs::read(path.with_file_name(name)).unwrap();
        for rules in ["", "[access]\ndeny_users = ['bob']\n"] {
            daemon.reload(&format!("{source}{rules}"));
            for (content, fault) in [
                (module[..100].to_vec(), "libpam does not load pam_warm.so"),
                (stock("pam_deny.so"), "refuses ana, whom nsswarm admits"),
                (
                    stock("pam_permit.so"),
                    "lets in a user whom nsswarm refuses",
                ),
            ] {
                write(&path, content);
                assert_refused("", &[fault]);
            }
        }
        daemon.power_off();
        write(&path, &module[..100]);
        assert_refused("--force", &["libpam does not load pam_warm.so"]);
        write(&path, module);
        nsswarm("enable --force", 0);
    });
}

#[test]
fn without_the_right_to_make_namespaces_lookups_are_still_compared() {
    sandbox::test(|| {
        let slapd = Slapd::start(&small_site().ldif());
        Tool::Sssd.install();
        let _sssd = Tool::Sssd.start(&slapd, "");
        let mut import = super::Import::new("");
        let enable = || {
            let mut setpriv = command("setpriv");
            setpriv
                .arg("--bounding-set=-sys_admin")
                .arg(Host::local().program());
            setpriv.arg("enable").finish()
        };
        import.change("accounts", "override_home = '/wrong'");
        let refused = enable();
        assert_eq!(refused.code(), 1, "{refused:?}");
        assert_has(&refused.stdout, "passwd ana: home");
        import.restore();
        let done = enable();
        assert!(done.succeeded(), "{done:?}");
        assert_has(
            &done.stdout,
            "logins, SSH keys and automount lines were not compared: cannot make a mount namespace",
        );
        assert_has(&done.stdout, "no login was tried through the new stacks");
    });
}
