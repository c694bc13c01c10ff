//! The fuzz targets' checks, on the inputs that fuzzing starts from and on those that once failed.

#[path = "../../../fuzz/src/lib.rs"]
mod checks;

use std::fs;

use nsswarm_lab::product::source;

type Check = fn(&[u8]) -> bool;

#[test]
fn each_fuzz_target_takes_its_seeds_and_survives_what_was_found() {
    let targets: [(&str, Check); 8] = [
        ("dn", checks::dn),
        ("import", checks::import),
        ("ldap", checks::ldap),
        ("manifest", checks::manifest),
        ("nscd", checks::nscd),
        ("snapshot", checks::snapshot),
        ("socket", checks::socket),
        ("xdr", checks::xdr),
    ];
    assert_eq!(
        fs::read_dir(source("fuzz/targets")).unwrap().count(),
        targets.len()
    );
    for (target, check) in targets {
        for seed in fs::read_dir(source("fuzz/seeds").join(target))
            .unwrap()
            .flatten()
        {
            let taken = check(&fs::read(seed.path()).unwrap());
            // A seed that is refused at its first bytes would leave the fuzzer outside the parser.
            assert!(
                taken || seed.file_name().to_string_lossy().starts_with("found-"),
                "{seed:?} is refused"
            );
        }
    }
}
