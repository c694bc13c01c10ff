//! The part of OpenSSL's interface that we use. It is the same in versions 1.1 and 3.

use std::ffi::{c_char, c_int, c_long, c_uint, c_ulong, c_void};
use std::ptr;
use std::sync::Once;

use crate::net::library::{self, Object, c_functions};

pub(crate) const SSL_FILETYPE_PEM: c_int = 1;
pub(crate) const SSL_ERROR_WANT_READ: c_int = 2;
pub(crate) const SSL_ERROR_WANT_WRITE: c_int = 3;
pub(crate) const SSL_ERROR_SYSCALL: c_int = 5;
pub(crate) const SSL_ERROR_ZERO_RETURN: c_int = 6;
pub(crate) const SSL_CTRL_MODE: c_int = 33;
pub(crate) const SSL_MODE_ENABLE_PARTIAL_WRITE: c_long = 1;
pub(crate) const SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER: c_long = 2;
pub(crate) const SSL_CTRL_SET_TLSEXT_HOSTNAME: c_int = 55;
pub(crate) const SSL_CTRL_SET_MIN_PROTO_VERSION: c_int = 123;
pub(crate) const SSL_CTRL_GET_MIN_PROTO_VERSION: c_int = 130;
pub(crate) const TLS1_2_VERSION: c_long = 0x0303;
pub(crate) const X509_V_FLAG_PARTIAL_CHAIN: c_ulong = 0x80000;
pub(crate) const X509_CHECK_FLAG_ALWAYS_CHECK_SUBJECT: c_uint = 1;
/// `OPENSSL_INIT_LOAD_CONFIG`, for the host's policy, and `OPENSSL_INIT_NO_ATEXIT`, which keeps
/// OpenSSL from freeing its state under our threads.
const INIT_OPTIONS: u64 = 0x40 | 0x80000;

c_functions! {
    fn OPENSSL_init_ssl(u64, *const c_void) -> c_int;
    fn OPENSSL_sk_value(Object, c_int) -> Object;
    fn ERR_clear_error();
    fn ERR_get_error() -> c_ulong;
    fn ERR_reason_error_string(c_ulong) -> *const c_char;
    fn TLS_client_method() -> Object;
    fn SSL_CTX_new(Object) -> Object;
    fn SSL_CTX_free(Object);
    fn SSL_CTX_ctrl(Object, c_int, c_long, *mut c_void) -> c_long;
    fn SSL_CTX_get0_param(Object) -> Object;
    fn SSL_CTX_load_verify_locations(Object, *const c_char, *const c_char) -> c_int;
    fn SSL_CTX_set_default_verify_paths(Object) -> c_int;
    fn SSL_CTX_set_default_passwd_cb_userdata(Object, *const c_char);
    fn SSL_CTX_use_certificate_chain_file(Object, *const c_char) -> c_int;
    fn SSL_CTX_use_PrivateKey_file(Object, *const c_char, c_int) -> c_int;
    fn SSL_CTX_check_private_key(Object) -> c_int;
    fn SSL_new(Object) -> Object;
    fn SSL_free(Object);
    fn SSL_ctrl(Object, c_int, c_long, *const c_char) -> c_long;
    fn SSL_set_fd(Object, c_int) -> c_int;
    fn SSL_connect(Object) -> c_int;
    fn SSL_read(Object, *mut u8, c_int) -> c_int;
    fn SSL_write(Object, *const u8, c_int) -> c_int;
    fn SSL_get_error(Object, c_int) -> c_int;
    fn SSL_get_verify_result(Object) -> c_long;
    fn SSL_get_peer_cert_chain(Object) -> Object;
    fn X509_VERIFY_PARAM_set_flags(Object, c_ulong) -> c_int;
    fn X509_VERIFY_PARAM_set_hostflags(Object, c_uint);
    fn X509_VERIFY_PARAM_set_time(Object, libc::time_t);
    fn X509_verify_cert_error_string(c_long) -> *const c_char;
    fn X509_check_host(Object, *const c_char, usize, c_uint, *mut *mut c_char) -> c_int;
    fn X509_check_ip_asc(Object, *const c_char, c_uint) -> c_int;
    fn X509_get_subject_name(Object) -> Object;
    fn X509_get_issuer_name(Object) -> Object;
    fn X509_NAME_oneline(Object, *mut c_char, c_int) -> *const c_char;
    fn i2d_X509(Object, *mut *mut u8) -> c_int;
}

/// Whether the host's OpenSSL loads, which it must before any of the functions above is called. The
/// first answer holds for the process.
pub(crate) fn is_available() -> bool {
    static LOAD: Once = Once::new();
    // SAFETY: OpenSSL's initialisers ask nothing of us, and the settings may be null.
    LOAD.call_once(|| unsafe {
        match library::open(&["libssl.so.3", "libssl.so.1.1"], FUNCTIONS) {
            Ok(library) => {
                LIBRARY.get_or_init(|| library);
                OPENSSL_init_ssl(INIT_OPTIONS, ptr::null());
            }
            Err(cause) => tracing::info!("TLS is by the built-in rustls: {cause}"),
        }
    });
    LIBRARY.get().is_some()
}

/// The first reason that OpenSSL has noted on this thread. All of them are then forgotten.
pub(crate) fn take_error() -> String {
    // SAFETY: these take no pointers, and the reason is null or a static string.
    unsafe {
        let reason = library::text(ERR_reason_error_string(ERR_get_error()));
        ERR_clear_error();
        reason
    }
}
