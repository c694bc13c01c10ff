//! One GSSAPI security context: it proves each end to the other, and then seals what they say. It
//! does no I/O.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

use nsswarm_core::failure::Failure;

use super::Ticket;
use super::api::{Api, Buffer, ChannelBindings, Object, Oid};

const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";

const CONTINUE_NEEDED: u32 = 1;
/// Mutual authentication, detection of replayed and of reordered packets, confidentiality and
/// integrity.
const FLAGS: u32 = 2 | 4 | 8 | 16 | 32;

pub(crate) struct Session {
    api: &'static Api,
    credential: Object,
    service: Object,
    context: Object,
    /// What ties the session to the TLS connection beneath it.
    channel_binding: Option<Vec<u8>>,
    is_established: bool,
}

// SAFETY: the library's objects may pass from thread to thread, and `Session` is not `Sync`.
unsafe impl Send for Session {}

impl Session {
    pub(crate) fn new(ticket: &Ticket, channel_binding: Option<Vec<u8>>) -> Result<Self, Failure> {
        let api = Api::get()?;
        let mut session = Self {
            api,
            credential: ptr::null_mut(),
            service: ptr::null_mut(),
            context: ptr::null_mut(),
            channel_binding,
            is_established: false,
        };
        let mut minor = 0;
        let credential = Buffer::of(&ticket.credential);
        // SAFETY: the buffer's bytes outlive the call, and the rest are places for results.
        let major =
            unsafe { (api.gss_import_cred)(&mut minor, &credential, &mut session.credential) };
        session.check("reading the ticket", major, minor)?;
        let name = Buffer::of(ticket.service.as_bytes());
        // SAFETY: as above.
        let major = unsafe {
            (api.gss_import_name)(
                &mut minor,
                &name,
                &Oid::of(PRINCIPAL_NAME),
                &mut session.service,
            )
        };
        session.check("reading the server's name", major, minor)?;
        Ok(session)
    }

    /// Whether the server has proved that it holds the service's key.
    pub(crate) fn is_established(&self) -> bool {
        self.is_established
    }

    /// Takes the server's last token, which at first is empty, and gives ours.
    pub(crate) fn step(&mut self, token: &[u8]) -> Result<Vec<u8>, Failure> {
        let bindings = self.channel_binding.as_deref().map(ChannelBindings::of);
        let mut ours = Buffer::EMPTY;
        let mut granted = 0;
        let mut minor = 0;
        // SAFETY: the objects are alive, the bytes outlive the call, the bindings and the results
        // that we do not want may be null, and the library fills the buffer.
        let (major, ours) = unsafe {
            let major = (self.api.gss_init_sec_context)(
                &mut minor,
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
            (major, self.api.take(ours))
        };
        if major != CONTINUE_NEEDED {
            self.check("authenticating", major, minor)?;
            if granted & FLAGS != FLAGS {
                return Err(Failure::rejected(
                    "Kerberos grants no mutual, sealed session; see the server's log",
                ));
            }
            self.is_established = true;
        }
        Ok(ours)
    }

    /// The most bytes that fit in a sealed token of `size`.
    pub(crate) fn capacity(&self, size: u32) -> Result<usize, Failure> {
        let mut capacity = 0;
        let mut minor = 0;
        // SAFETY: the context is alive or null, and the rest are places for results.
        let major = unsafe {
            (self.api.gss_wrap_size_limit)(&mut minor, self.context, 1, 0, size, &mut capacity)
        };
        self.check("sizing packets", major, minor)?;
        Ok(capacity as usize)
    }

    /// A token that holds `bytes`, signed and, if `encrypt` is set, encrypted.
    pub(crate) fn wrap(&mut self, bytes: &[u8], encrypt: bool) -> Result<Vec<u8>, Failure> {
        let bytes = Buffer::of(bytes);
        let mut token = Buffer::EMPTY;
        let mut minor = 0;
        // SAFETY: the context is alive or null, the bytes outlive the call, and the library fills
        // the buffer.
        let (major, token) = unsafe {
            let encrypt = c_int::from(encrypt);
            let major = (self.api.gss_wrap)(
                &mut minor,
                self.context,
                encrypt,
                0,
                &bytes,
                &mut 0,
                &mut token,
            );
            (major, self.api.take(token))
        };
        self.check("sealing a request", major, minor)?;
        Ok(token)
    }

    /// The bytes in the server's next token, and whether they were encrypted. A token out of its
    /// order is refused.
    pub(crate) fn unwrap(&mut self, token: &[u8]) -> Result<(Vec<u8>, bool), Failure> {
        let token = Buffer::of(token);
        let mut bytes = Buffer::EMPTY;
        let mut encrypted = 0;
        let mut minor = 0;
        // SAFETY: the context is alive or null, the token outlives the call, and the library fills
        // the buffer.
        let (major, bytes) = unsafe {
            let major = (self.api.gss_unwrap)(
                &mut minor,
                self.context,
                &token,
                &mut bytes,
                &mut encrypted,
                &mut 0,
            );
            (major, self.api.take(bytes))
        };
        self.check("unsealing an answer", major, minor)?;
        Ok((bytes, encrypted != 0))
    }

    fn check(&self, step: &str, major: u32, minor: u32) -> Result<(), Failure> {
        if major == 0 {
            return Ok(());
        }
        let cause = self.api.describe(major, minor);
        Err(Failure::rejected(format!(
            "Kerberos failed at {step}: {cause}; check this node's clock, and what lies between it and the server"
        )))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: each object is ours alone, or null, which these calls refuse without harm.
        unsafe {
            (self.api.gss_delete_sec_context)(&mut 0, &mut self.context, ptr::null_mut());
            (self.api.gss_release_name)(&mut 0, &mut self.service);
            (self.api.gss_release_cred)(&mut 0, &mut self.credential);
        }
    }
}
