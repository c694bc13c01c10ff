fn main() {
    println!("cargo:rustc-cdylib-link-arg=-Wl,-soname,libnss_warm.so.2");
    // Mappings and cursors live in statics, which dlclose would leak.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The module has no constructor and no destructor, and every process would pay for loading the
    // C runtime's.
    println!("cargo:rustc-cdylib-link-arg=-nostartfiles");
}
