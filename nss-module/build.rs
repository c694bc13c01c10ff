fn main() {
    println!("cargo:rustc-cdylib-link-arg=-Wl,-soname,libnss_warm.so.2");
    // Mappings and cursors live in statics, which dlclose would leak.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
