//! One GSSAPI security context: it proves each end to the other, and then seals what they say. It
//! does no I/O.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

use nsswarm_core::Failure;

use super::Ticket;
use super::api::*;
use crate::net::library::Object;

const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";

const CONTINUE_NEEDED: u32 = 1;
/// Mutual authentication, detection of replayed and of reordered packets, confidentiality and
/// integrity.
const FLAGS: u32 = 2 | 4 | 8 | 16 | 32;

#[derive(Default)]
pub(crate) struct Session {
    credential: Object,
    service: Object,
    context: Object,
    /// What ties the session to the TLS connection beneath it.
    channel_binding: Option<Vec<u8>>,
    /// Whether the server has proved that it holds the service's key.
    pub is_established: bool,
}

// SAFETY: the library's objects may pass from thread to thread, and `Session` is not `Sync`.
unsafe impl Send for Session {}

impl Session {
    pub(crate) fn new(ticket: &Ticket, channel_binding: Option<Vec<u8>>) -> Result<Self, Failure> {
        load()?;
        let mut session = Self::default();
        session.channel_binding = channel_binding;
        let credential = Buffer::of(&ticket.credential);
        // SAFETY: the buffer's bytes outlive the call, and the rest are places for results.
        call("reading the ticket", |minor| unsafe {
            gss_import_cred(minor, &credential, &mut session.credential)
        })?;
        let name = Buffer::of(ticket.service.as_bytes());
        // SAFETY: as above.
        call("reading the server's name", |minor| unsafe {
            gss_import_name(minor, &name, &Oid::of(PRINCIPAL_NAME), &mut session.service)
        })?;
        Ok(session)
    }

    /// Takes the server's last token, which at first is empty, and gives ours.
    pub(crate) fn step(&mut self, token: &[u8]) -> Result<Vec<u8>, Failure> {
        let bindings = self.channel_binding.as_deref().map(ChannelBindings::of);
        let mut ours = Output::default();
        let mut granted = 0;
        let mut is_last = false;
        // SAFETY: the objects are alive, the bytes outlive the call, and the bindings and the
        // results that we do not want may be null.
        call("authenticating", |minor| unsafe {
            let major = gss_init_sec_context(
                minor,
                self.credential,
                &mut self.context,
                self.service,
                &Oid::of(KERBEROS),
                FLAGS,
                0,
                bindings.as_ref().map_or(ptr::null(), ptr::from_ref),
                &Buffer::of(token),
                ptr::null_mut(),
                &mut ours,
                &mut granted,
                ptr::null_mut(),
            );
            is_last = major != CONTINUE_NEEDED;
            if is_last { major } else { 0 }
        })?;
        if is_last && granted & FLAGS != FLAGS {
            return Err(Failure::rejected(
                "Kerberos grants no mutual, sealed session; see the server's log",
            ));
        }
        self.is_established = is_last;
        Ok(ours.to_vec())
    }

    /// The most bytes that fit in a sealed token of `size`.
    pub(crate) fn capacity(&self, size: u32) -> Result<usize, Failure> {
        let mut capacity = 0;
        // SAFETY: the context is alive or null, and the rest are places for results.
        call("sizing packets", |minor| unsafe {
            gss_wrap_size_limit(minor, self.context, 1, 0, size, &mut capacity)
        })?;
        Ok(capacity as usize)
    }

    /// A token that holds `bytes`, signed and, if `encrypt` is set, encrypted.
    pub(crate) fn wrap(&mut self, bytes: &[u8], encrypt: bool) -> Result<Vec<u8>, Failure> {
        let bytes = Buffer::of(bytes);
        let encrypt = c_int::from(encrypt);
        let mut token = Output::default();
        // SAFETY: the context is alive or null, and the bytes outlive the call.
        call("sealing a request", |minor| unsafe {
            gss_wrap(minor, self.context, encrypt, 0, &bytes, &mut 0, &mut token)
        })?;
        Ok(token.to_vec())
    }

    /// The bytes in the server's next token, and whether they were encrypted. A token out of its
    /// order is refused.
    pub(crate) fn unwrap(&mut self, token: &[u8]) -> Result<(Vec<u8>, bool), Failure> {
        let token = Buffer::of(token);
        let mut bytes = Output::default();
        let mut sealed = 0;
        // SAFETY: the context is alive or null, and the token outlives the call.
        call("unsealing an answer", |minor| unsafe {
            gss_unwrap(minor, self.context, &token, &mut bytes, &mut sealed, &mut 0)
        })?;
        Ok((bytes.to_vec(), sealed != 0))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: each object is ours alone, or null, which these calls refuse without harm.
        unsafe {
            gss_delete_sec_context(&mut 0, &mut self.context, ptr::null_mut());
            gss_release_name(&mut 0, &mut self.service);
            gss_release_cred(&mut 0, &mut self.credential);
        }
    }
}

/// Makes a GSSAPI call. `step` completes "Kerberos failed at".
fn call(step: &str, function: impl FnOnce(*mut u32) -> u32) -> Result<(), Failure> {
    gss_call(function).map_err(|cause| {
        Failure::rejected(format!(
            "Kerberos failed at {step}: {cause}; check this node's clock, and what lies between it and the server"
        ))
    })
}
