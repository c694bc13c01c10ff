#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    nsswarm_fuzz::ldap(bytes);
});
