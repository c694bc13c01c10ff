fn main() {
    println!("cargo:rustc-cdylib-link-arg=-Wl,-soname,pam_warm.so");
    // The module has no constructor and no destructor, so it needs none of the C runtime's.
    println!("cargo:rustc-cdylib-link-arg=-nostartfiles");
}
