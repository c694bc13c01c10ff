//! The part of MIT Kerberos that we use, as it has been since version 1.11.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_long};
use std::{ptr, slice};

use nsswarm_core::Failure;
use nsswarm_core::text::printable;

use crate::net::library::{self, Object, c_functions};

/// Values of `krb5_error_code`.
pub(crate) mod code {
    pub(crate) const UNKNOWN_CLIENT: i32 = -1765328378;
    pub(crate) const UNKNOWN_SERVICE: i32 = -1765328377;
    pub(crate) const REVOKED_CLIENT: i32 = -1765328366;
    pub(crate) const WRONG_KEY: i32 = -1765328360;
    pub(crate) const WRONG_KEY_IN_REPLY: i32 = -1765328353;
    pub(crate) const CLOCK_SKEW: i32 = -1765328347;
    pub(crate) const UNKNOWN_REALM: i32 = -1765328230;
    pub(crate) const KDC_UNREACHABLE: i32 = -1765328228;
    pub(crate) const END_OF_KEYTAB: i32 = -1765328202;
    pub(crate) const NO_USABLE_KEY: i32 = -1765328174;
    pub(crate) const KDC_UNRESOLVED: i32 = -1765328164;
}

/// `krb5_keyblock`.
#[repr(C)]
pub(crate) struct Keyblock {
    magic: i32,
    enctype: i32,
    length: u32,
    contents: *mut u8,
}

/// `krb5_data`.
#[repr(C)]
pub(crate) struct Data {
    magic: i32,
    length: u32,
    data: *mut u8,
}

/// `krb5_keytab_entry`.
#[repr(C)]
pub(crate) struct KeytabEntry {
    magic: i32,
    pub principal: Object,
    timestamp: i32,
    version: u32,
    key: Keyblock,
}

/// `krb5_creds`. The times are seconds since 1970, and go on past 2038.
#[repr(C)]
pub(crate) struct Creds {
    magic: i32,
    pub client: Object,
    pub server: Object,
    key: Keyblock,
    pub auth_time: u32,
    start_time: u32,
    pub end_time: u32,
    renew_until: u32,
    is_skey: u32,
    flags: i32,
    addresses: Object,
    ticket: Data,
    second_ticket: Data,
    authorization: Object,
}

/// `gss_buffer_desc`. The library only reads one that it is given.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Buffer {
    length: usize,
    value: *const u8,
}

/// A buffer for the library to fill, which is freed when it is dropped.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Output(Buffer);

/// `gss_OID_desc`.
#[repr(C)]
pub(crate) struct Oid {
    length: u32,
    elements: *const u8,
}

/// `gss_channel_bindings_struct`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct ChannelBindings {
    initiator_address_type: u32,
    initiator_address: Buffer,
    acceptor_address_type: u32,
    acceptor_address: Buffer,
    application_data: Buffer,
}

// The `krb5_` and `profile_` functions are in a library that this one needs, and are found through
// it.
c_functions! {
    fn profile_init(*const *const c_char, *mut Object) -> c_long;
    fn profile_abandon(Object);
    fn krb5_get_default_config_files(*mut *mut *const c_char) -> i32;
    fn krb5_free_config_files(*mut *const c_char);
    fn krb5_init_context_profile(Object, i32, *mut Object) -> i32;
    fn krb5_free_context(Object);
    fn krb5_get_error_message(Object, i32) -> *const c_char;
    fn krb5_free_error_message(Object, *const c_char);
    fn krb5_get_default_realm(Object, *mut *const c_char) -> i32;
    fn krb5_free_default_realm(Object, *const c_char);
    fn krb5_parse_name(Object, *const c_char, *mut Object) -> i32;
    fn krb5_sname_to_principal(Object, *const c_char, *const c_char, i32, *mut Object) -> i32;
    fn krb5_free_principal(Object, Object);
    fn krb5_unparse_name(Object, Object, *mut *const c_char) -> i32;
    fn krb5_free_unparsed_name(Object, *const c_char);
    fn krb5_kt_resolve(Object, *const c_char, *mut Object) -> i32;
    fn krb5_kt_close(Object, Object) -> i32;
    fn krb5_kt_start_seq_get(Object, Object, *mut Object) -> i32;
    fn krb5_kt_next_entry(Object, Object, *mut KeytabEntry, *mut Object) -> i32;
    fn krb5_kt_end_seq_get(Object, Object, *mut Object) -> i32;
    fn krb5_free_keytab_entry_contents(Object, *mut KeytabEntry) -> i32;
    fn krb5_get_init_creds_keytab(Object, Object, Object, Object, i32, Object, Object) -> i32;
    fn krb5_get_credentials(Object, i32, Object, *const Creds, *mut Object) -> i32;
    fn krb5_free_creds(Object, Object);
    fn krb5_cc_new_unique(Object, *const c_char, *const c_char, *mut Object) -> i32;
    fn krb5_cc_initialize(Object, Object, Object) -> i32;
    fn krb5_cc_store_cred(Object, Object, *const Creds) -> i32;
    fn krb5_cc_destroy(Object, Object) -> i32;
    fn gss_krb5_import_cred(*mut u32, Object, Object, Object, *mut Object) -> u32;
    fn gss_export_cred(*mut u32, Object, *mut Output) -> u32;
    fn gss_import_cred(*mut u32, *const Buffer, *mut Object) -> u32;
    fn gss_release_cred(*mut u32, *mut Object) -> u32;
    fn gss_import_name(*mut u32, *const Buffer, *const Oid, *mut Object) -> u32;
    fn gss_release_name(*mut u32, *mut Object) -> u32;
    fn gss_init_sec_context(
        *mut u32, Object, *mut Object, Object, *const Oid, u32, u32, *const ChannelBindings, *const Buffer,
        *mut *const Oid, *mut Output, *mut u32, *mut u32,
    ) -> u32;
    fn gss_delete_sec_context(*mut u32, *mut Object, *mut Output) -> u32;
    fn gss_wrap_size_limit(*mut u32, Object, c_int, u32, u32, *mut u32) -> u32;
    fn gss_wrap(*mut u32, Object, c_int, u32, *const Buffer, *mut c_int, *mut Output) -> u32;
    fn gss_unwrap(*mut u32, Object, *const Buffer, *mut Output, *mut c_int, *mut u32) -> u32;
    fn gss_display_status(*mut u32, u32, c_int, *const Oid, *mut u32, *mut Output) -> u32;
    fn gss_release_buffer(*mut u32, *mut Output) -> u32;
}

/// Loads the library, unless that is done. It comes before any of the functions above.
pub(crate) fn load() -> Result<(), Failure> {
    if LIBRARY.get().is_none() {
        // SAFETY: the library's initialisers ask nothing of us.
        let library = unsafe { library::open(&["libgssapi_krb5.so.2"], FUNCTIONS) };
        let library = library.map_err(|cause| {
            Failure::rejected(format!(
                "keytab needs MIT Kerberos's library: {cause}; install libgssapi-krb5-2 or krb5-libs"
            ))
        })?;
        LIBRARY.get_or_init(|| library);
    }
    Ok(())
}

/// Makes a GSSAPI call, which takes a place for its minor status and gives its major one. The error
/// is the library's words for the two.
pub(crate) fn gss_call(call: impl FnOnce(*mut u32) -> u32) -> Result<(), String> {
    const GENERAL: c_int = 1;
    const MECHANISM: c_int = 2;
    const UNSPECIFIED: u32 = 13 << 16;
    let mut minor = 0;
    let (status, kind) = match call(&mut minor) {
        0 => return Ok(()),
        UNSPECIFIED => (minor, MECHANISM),
        major => (major, GENERAL),
    };
    let mut words = Output::default();
    // SAFETY: the mechanism may be null, and the rest are places for results.
    unsafe { gss_display_status(&mut 0, status, kind, ptr::null(), &mut 0, &mut words) };
    Err(printable(words.to_vec()))
}

impl Output {
    pub(crate) fn to_vec(&self) -> Vec<u8> {
        if self.0.value.is_null() {
            return Vec::new();
        }
        // SAFETY: only the library fills the buffer, and it allocated this many bytes.
        unsafe { slice::from_raw_parts(self.0.value, self.0.length) }.to_vec()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // SAFETY: the buffer is empty, or the library has filled it.
        unsafe { gss_release_buffer(&mut 0, self) };
    }
}

impl Buffer {
    /// The result must not be used after `bytes` are gone.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self {
            length: bytes.len(),
            value: bytes.as_ptr(),
        }
    }
}

impl Oid {
    pub(crate) fn of(encoded: &'static [u8]) -> Self {
        Self {
            length: encoded.len() as u32,
            elements: encoded.as_ptr(),
        }
    }
}

impl ChannelBindings {
    /// The result must not be used after `data` is gone.
    pub(crate) fn of(data: &[u8]) -> Self {
        Self {
            application_data: Buffer::of(data),
            ..Self::default()
        }
    }
}
