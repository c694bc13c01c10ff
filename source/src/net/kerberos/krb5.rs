//! Safe wrappers of the library's keytabs, principals and tickets. Each frees its object when it is
//! dropped.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{mem, ptr};

use nsswarm_core::Failure;
use tempfile::NamedTempFile;

use super::Ticket;
use super::api::*;
use crate::net::library::{self, Object};

const KDC_PORT: u16 = 88;

pub(crate) struct Error {
    /// One of [`code`], another of the library's, or 0.
    pub code: i32,
    pub text: String,
}

/// The library with its settings.
pub(crate) struct Context {
    raw: Object,
    /// Settings that come before krb5.conf. The library looks at the file for as long as it runs.
    settings: Option<NamedTempFile>,
}

/// A function that frees an object of a context. Some give a status, which is of no use.
type Free<Status> = unsafe extern "C" fn(Object, Object) -> Status;

/// An object that a context has made.
struct Owned<'a, Status = ()> {
    context: &'a Context,
    raw: Object,
    free: Free<Status>,
}

/// A ticket with its session key.
pub(crate) struct Credentials<'a>(Owned<'a>);

impl Context {
    /// Reads krb5.conf. `kdc` is a realm and an address to try before that realm's other KDCs.
    pub(crate) fn new(kdc: Option<(&str, IpAddr)>) -> Result<Self, Failure> {
        load()?;
        let settings = kdc.map(settings_naming).transpose().map_err(|error| {
            Failure::busy(format!(
                "cannot write a temporary file for Kerberos: {error}; check /tmp"
            ))
        })?;
        let raw = ptr::null_mut();
        let mut context = Self { raw, settings };
        context.initialise().map_err(|Error { text, .. }| {
            Failure::rejected(format!(
                "Kerberos cannot read its settings: {text}; check /etc/krb5.conf"
            ))
        })?;
        Ok(context)
    }

    fn initialise(&mut self) -> Result<(), Error> {
        let mut profile = ptr::null_mut();
        if let Some(settings) = &self.settings {
            let first_file = c_string(settings.path().as_os_str().as_bytes());
            let mut files = vec![first_file.as_ptr()];
            let mut usual = ptr::null_mut();
            // SAFETY: both lists are of C strings and end with a null, and the usual files are
            // freed after their use.
            unsafe {
                self.check(krb5_get_default_config_files(&mut usual))?;
                let usual_files = (0..).map(|index| *usual.add(index));
                files.extend(usual_files.take_while(|file| !file.is_null()));
                files.push(ptr::null());
                let status = profile_init(files.as_ptr(), &mut profile);
                krb5_free_config_files(usual);
                self.check(status as i32)?;
            }
        }
        // SAFETY: a null profile stands for the usual files. Any other is copied, and then freed
        // without being written.
        unsafe {
            let status = krb5_init_context_profile(profile, 0, &mut self.raw);
            if !profile.is_null() {
                profile_abandon(profile);
            }
            self.check(status)
        }
    }

    fn check(&self, code: i32) -> Result<(), Error> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the context may be null, and the message is a C string until it is freed.
        unsafe {
            let message = krb5_get_error_message(self.raw, code);
            let text = library::text(message);
            krb5_free_error_message(self.raw, message);
            Err(Error { code, text })
        }
    }

    /// Owns the object that `make` puts in the place that it is given. `free` must suit it.
    fn make<Status>(
        &self,
        free: Free<Status>,
        make: impl FnOnce(*mut Object) -> i32,
    ) -> Result<Owned<'_, Status>, Error> {
        let mut raw = ptr::null_mut();
        self.check(make(&mut raw))?;
        let context = self;
        Ok(Owned { context, raw, free })
    }

    pub(crate) fn default_realm(&self) -> Option<String> {
        let mut realm = ptr::null();
        // SAFETY: the context is alive, and on success the realm is a C string until it is freed.
        unsafe {
            let status = krb5_get_default_realm(self.raw, &mut realm);
            self.check(status).ok()?;
            let text = library::text(realm);
            krb5_free_default_realm(self.raw, realm);
            Some(text)
        }
    }

    fn principal(&self, name: &str) -> Result<Owned<'_>, Error> {
        // SAFETY: the context is alive, and the name is a C string.
        self.make(*krb5_free_principal, |place| unsafe {
            krb5_parse_name(self.raw, c_string(name).as_ptr(), place)
        })
    }

    /// The principal of LDAP on a host, by krb5.conf's rules. This may ask DNS.
    fn ldap_on(&self, host: &str) -> Result<Owned<'_>, Error> {
        const ON_HOST: i32 = 3;
        let host = c_string(host);
        // SAFETY: the context is alive, and the names are C strings.
        self.make(*krb5_free_principal, |place| unsafe {
            krb5_sname_to_principal(self.raw, host.as_ptr(), c"ldap".as_ptr(), ON_HOST, place)
        })
    }

    /// # Safety
    /// `principal` is alive.
    unsafe fn name_of(&self, principal: Object) -> Result<String, Error> {
        let mut name = ptr::null();
        // SAFETY: both objects are alive, and on success the name is a C string until it is freed.
        unsafe {
            self.check(krb5_unparse_name(self.raw, principal, &mut name))?;
            let text = library::text(name);
            krb5_free_unparsed_name(self.raw, name);
            Ok(text)
        }
    }

    fn keytab(&self, path: &Path) -> Result<Owned<'_, i32>, Error> {
        let name = c_string([b"FILE:", path.as_os_str().as_bytes()].concat());
        // SAFETY: the context is alive, and the name is a C string.
        self.make(*krb5_kt_close, |place| unsafe {
            krb5_kt_resolve(self.raw, name.as_ptr(), place)
        })
    }

    /// The principals that a keytab has keys for, each once.
    pub(crate) fn principals_in(&self, path: &Path) -> Result<Vec<String>, Error> {
        let keytab = self.keytab(path)?;
        let mut cursor = ptr::null_mut();
        let mut names = Vec::new();
        // SAFETY: the context and the keytab are alive. The cursor is used only between its start
        // and its end, and each entry, for which all zeroes are valid, only between being filled
        // and being freed.
        unsafe {
            self.check(krb5_kt_start_seq_get(self.raw, keytab.raw, &mut cursor))?;
            let end = loop {
                let mut entry: KeytabEntry = mem::zeroed();
                let status = krb5_kt_next_entry(self.raw, keytab.raw, &mut entry, &mut cursor);
                if status != 0 {
                    break status;
                }
                if let Ok(name) = self.name_of(entry.principal)
                    && !names.contains(&name)
                {
                    names.push(name);
                }
                krb5_free_keytab_entry_contents(self.raw, &mut entry);
            };
            krb5_kt_end_seq_get(self.raw, keytab.raw, &mut cursor);
            if end != code::END_OF_KEYTAB {
                self.check(end)?;
            }
        }
        Ok(names)
    }

    /// Asks the KDC for a ticket-granting ticket, as `kinit -k` does.
    pub(crate) fn log_in(&self, keytab: &Path, client: &str) -> Result<Credentials<'_>, Error> {
        let keytab = self.keytab(keytab)?;
        let client = self.principal(client)?;
        // SAFETY: any size may be asked for. The library frees a whole `Creds` with `free`, and all
        // zeroes are valid.
        let raw = unsafe { libc::calloc(1, size_of::<Creds>()) };
        assert!(!raw.is_null(), "out of memory");
        let (context, free) = (self, *krb5_free_creds);
        let credentials = Credentials(Owned { context, raw, free });
        let none = ptr::null_mut();
        // SAFETY: the objects are alive, and the service and the options may be null.
        self.check(unsafe {
            krb5_get_init_creds_keytab(self.raw, raw, client.raw, keytab.raw, 0, none, none)
        })?;
        Ok(credentials)
    }
}

impl<'a> Credentials<'a> {
    fn fields(&self) -> &Creds {
        // SAFETY: the object is a `Creds` of ours, and nothing changes it once it is filled.
        unsafe { &*self.0.raw.cast() }
    }

    /// A new cache in memory that holds this ticket alone.
    fn cache(&self) -> Result<Owned<'a, i32>, Error> {
        let (context, ticket) = (self.0.context, self.fields());
        // SAFETY: the objects are alive, the type is a C string and the hint may be null. The cache
        // takes copies.
        unsafe {
            let cache = context.make(*krb5_cc_destroy, |place| {
                krb5_cc_new_unique(context.raw, c"MEMORY".as_ptr(), ptr::null(), place)
            })?;
            context.check(krb5_cc_initialize(context.raw, cache.raw, ticket.client))?;
            context.check(krb5_cc_store_cred(context.raw, cache.raw, ticket))?;
            Ok(cache)
        }
    }

    /// Asks the KDC for a ticket to LDAP on `host`, with this as the ticket-granting ticket.
    ///
    /// The name is first tried as written, which needs no DNS. If the KDC does not know that,
    /// krb5.conf's rules for aliases and for the realms of domains apply.
    pub(crate) fn ticket_to_ldap(&self, host: &str, realm: &str) -> Result<Self, Error> {
        let context = self.0.context;
        match self.ticket_to(&context.principal(&format!("ldap/{host}@{realm}"))?) {
            Err(error) if error.code == code::UNKNOWN_SERVICE => {
                self.ticket_to(&context.ldap_on(host)?).or(Err(error))
            }
            outcome => outcome,
        }
    }

    fn ticket_to(&self, service: &Owned) -> Result<Self, Error> {
        let context = self.0.context;
        let cache = self.cache()?;
        // SAFETY: all zeroes are a valid request. It borrows two principals that are alive, and is
        // not freed.
        let ticket = context.make(*krb5_free_creds, |place| unsafe {
            let mut request: Creds = mem::zeroed();
            request.client = self.fields().client;
            request.server = service.raw;
            krb5_get_credentials(context.raw, 0, cache.raw, &request, place)
        })?;
        Ok(Self(ticket))
    }

    /// This ticket alone, which `client` asked for at `issued`, in a form that needs no context.
    pub(super) fn export(&self, client: &str, issued: SystemTime) -> Result<Ticket, Error> {
        let fields = self.fields();
        // SAFETY: the principal lives as long as the ticket.
        let service = unsafe { self.0.context.name_of(fields.server) }?;
        let cache = self.cache()?;
        let none = ptr::null_mut();
        let mut credential = ptr::null_mut();
        let mut exported = Output::default();
        // SAFETY: the cache outlives the credential, and the keytab and its principal may be null.
        let outcome = gss_call(|minor| unsafe {
            let mut major = gss_krb5_import_cred(minor, cache.raw, none, none, &mut credential);
            if major == 0 {
                major = gss_export_cred(minor, credential, &mut exported);
                gss_release_cred(&mut 0, &mut credential);
            }
            major
        });
        outcome.map_err(|text| Error { code: 0, text })?;
        Ok(Ticket {
            client: client.to_owned(),
            service,
            credential: exported.to_vec(),
            issued,
            lifetime: Duration::from_secs(fields.end_time.saturating_sub(fields.auth_time).into()),
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: all that borrowed the context is gone, and a null pointer is allowed.
        unsafe { krb5_free_context(self.raw) }
    }
}

impl<Status> Drop for Owned<'_, Status> {
    fn drop(&mut self) {
        // SAFETY: the object is ours alone, and this is the function for its kind.
        unsafe { (self.free)(self.context.raw, self.raw) };
    }
}

/// A file in the form of krb5.conf. It names a master too, which the library would otherwise look
/// for in DNS.
fn settings_naming((realm, address): (&str, IpAddr)) -> io::Result<NamedTempFile> {
    let kdc = SocketAddr::new(address, KDC_PORT);
    let text = format!("[realms]\n{realm} = {{\nkdc = {kdc}\nmaster_kdc = {kdc}\n}}\n");
    let mut file = NamedTempFile::new()?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}

/// Text with a NUL becomes an empty string, which names no file and no principal.
fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}
