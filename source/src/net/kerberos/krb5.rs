//! Safe wrappers of the library's keytabs, principals and tickets. Each frees its object when it is
//! dropped.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{mem, ptr};

use nsswarm_core::failure::Failure;
use tempfile::NamedTempFile;

use super::api::{Api, Buffer, Creds, KeytabEntry, Object, code};
use crate::net::library;

const KDC_PORT: u16 = 88;

pub(crate) struct Error {
    /// One of [`code`], another of the library's, or 0.
    pub code: i32,
    pub text: String,
}

/// The library with its settings.
pub(crate) struct Context {
    api: &'static Api,
    raw: Object,
    /// Settings that come before krb5.conf. The library looks at the file for as long as it runs.
    _settings: Option<NamedTempFile>,
}

pub(crate) struct Principal<'a>(&'a Context, Object);
struct Keytab<'a>(&'a Context, Object);
/// A ticket cache in memory.
struct Cache<'a>(&'a Context, Object);
/// A ticket with its session key.
pub(crate) struct Credentials<'a>(&'a Context, *mut Creds);

impl Context {
    /// Reads krb5.conf. `kdc` is a realm and an address to try before that realm's other KDCs.
    pub(crate) fn new(kdc: Option<(&str, IpAddr)>) -> Result<Self, Failure> {
        let api = Api::get()?;
        let mut settings = None;
        if let Some((realm, address)) = kdc {
            let file = settings_naming(realm, address).map_err(|error| {
                Failure::busy(format!(
                    "cannot write a temporary file for Kerberos: {error}; check /tmp"
                ))
            })?;
            settings = Some(file);
        }
        let first_file = settings
            .as_ref()
            .map(|file| c_string(file.path().as_os_str().as_bytes()));
        let mut context = Self {
            api,
            raw: ptr::null_mut(),
            _settings: settings,
        };
        context.initialise(first_file).map_err(|error| {
            Failure::rejected(format!(
                "Kerberos cannot read its settings: {}; check /etc/krb5.conf",
                error.text
            ))
        })?;
        Ok(context)
    }

    fn initialise(&mut self, first_file: Option<CString>) -> Result<(), Error> {
        let api = self.api;
        let mut profile = ptr::null_mut();
        if let Some(first_file) = first_file {
            let mut usual: *mut *const c_char = ptr::null_mut();
            // SAFETY: this is a place for the result.
            self.check(unsafe { (api.krb5_get_default_config_files)(&mut usual) })?;
            // SAFETY: both lists are of C strings and end with a null, and the usual files are
            // freed after their use.
            let status = unsafe {
                let mut files = vec![first_file.as_ptr()];
                files.extend(
                    (0..)
                        .map(|index| *usual.add(index))
                        .take_while(|file| !file.is_null()),
                );
                files.push(ptr::null());
                let status = (api.profile_init)(files.as_ptr(), &mut profile);
                (api.krb5_free_config_files)(usual);
                status
            };
            self.check(status as i32)?;
        }
        // SAFETY: a null profile stands for the usual files. Any other is copied, and then freed
        // without being written.
        let status = unsafe {
            let status = (api.krb5_init_context_profile)(profile, 0, &mut self.raw);
            if !profile.is_null() {
                (api.profile_abandon)(profile);
            }
            status
        };
        self.check(status)
    }

    fn check(&self, code: i32) -> Result<(), Error> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the context may be null, and the message is a C string until it is freed.
        let text = unsafe {
            let message = (self.api.krb5_get_error_message)(self.raw, code);
            let text = library::text(message);
            (self.api.krb5_free_error_message)(self.raw, message);
            text
        };
        Err(Error { code, text })
    }

    pub(crate) fn default_realm(&self) -> Option<String> {
        let mut realm = ptr::null();
        // SAFETY: the context is alive, and on success the realm is a C string until it is freed.
        unsafe {
            self.check((self.api.krb5_get_default_realm)(self.raw, &mut realm))
                .ok()?;
            let text = library::text(realm);
            (self.api.krb5_free_default_realm)(self.raw, realm);
            Some(text)
        }
    }

    pub(crate) fn principal(&self, name: &str) -> Result<Principal<'_>, Error> {
        let name = c_string(name);
        let mut raw = ptr::null_mut();
        // SAFETY: the context is alive, and the name is a C string.
        self.check(unsafe { (self.api.krb5_parse_name)(self.raw, name.as_ptr(), &mut raw) })?;
        Ok(Principal(self, raw))
    }

    /// The principal of a service on a host, by krb5.conf's rules. This may ask DNS.
    pub(crate) fn service_on(&self, service: &str, host: &str) -> Result<Principal<'_>, Error> {
        const SERVICE_ON_HOST: i32 = 3;
        let service = c_string(service);
        let host = c_string(host);
        let mut raw = ptr::null_mut();
        // SAFETY: the context is alive, and the names are C strings.
        self.check(unsafe {
            (self.api.krb5_sname_to_principal)(
                self.raw,
                host.as_ptr(),
                service.as_ptr(),
                SERVICE_ON_HOST,
                &mut raw,
            )
        })?;
        Ok(Principal(self, raw))
    }

    /// # Safety
    /// `principal` is alive.
    unsafe fn name_of(&self, principal: Object) -> Result<String, Error> {
        let mut name = ptr::null();
        // SAFETY: both objects are alive, and on success the name is a C string until it is freed.
        unsafe {
            self.check((self.api.krb5_unparse_name)(self.raw, principal, &mut name))?;
            let text = library::text(name);
            (self.api.krb5_free_unparsed_name)(self.raw, name);
            Ok(text)
        }
    }

    fn keytab(&self, path: &Path) -> Result<Keytab<'_>, Error> {
        let name = c_string([b"FILE:", path.as_os_str().as_bytes()].concat());
        let mut raw = ptr::null_mut();
        // SAFETY: the context is alive, and the name is a C string.
        self.check(unsafe { (self.api.krb5_kt_resolve)(self.raw, name.as_ptr(), &mut raw) })?;
        Ok(Keytab(self, raw))
    }

    /// The principals that a keytab has keys for, each once.
    pub(crate) fn principals_in(&self, path: &Path) -> Result<Vec<String>, Error> {
        let api = self.api;
        let keytab = self.keytab(path)?;
        let mut cursor = ptr::null_mut();
        let mut names = Vec::new();
        // SAFETY: the context and the keytab are alive. The cursor is used only between its start
        // and its end, and each entry, for which all zeroes are valid, only between being filled
        // and being freed.
        let end = unsafe {
            self.check((api.krb5_kt_start_seq_get)(self.raw, keytab.1, &mut cursor))?;
            let end = loop {
                let mut entry: KeytabEntry = mem::zeroed();
                let status = (api.krb5_kt_next_entry)(self.raw, keytab.1, &mut entry, &mut cursor);
                if status != 0 {
                    break status;
                }
                if let Ok(name) = self.name_of(entry.principal)
                    && !names.contains(&name)
                {
                    names.push(name);
                }
                (api.krb5_free_keytab_entry_contents)(self.raw, &mut entry);
            };
            (api.krb5_kt_end_seq_get)(self.raw, keytab.1, &mut cursor);
            end
        };
        if end != code::END_OF_KEYTAB {
            self.check(end)?;
        }
        Ok(names)
    }

    /// Asks the KDC for a ticket-granting ticket, as `kinit -k` does.
    pub(crate) fn log_in(&self, keytab: &Path, client: &str) -> Result<Credentials<'_>, Error> {
        let keytab = self.keytab(keytab)?;
        let client = self.principal(client)?;
        // SAFETY: any size may be asked for. The library frees a whole `Creds` with `free`, and all
        // zeroes are valid.
        let raw = unsafe { libc::calloc(1, size_of::<Creds>()) }.cast::<Creds>();
        assert!(!raw.is_null(), "out of memory");
        let credentials = Credentials(self, raw);
        // SAFETY: the objects are alive, and the service and the options may be null.
        self.check(unsafe {
            (self.api.krb5_get_init_creds_keytab)(
                self.raw,
                raw,
                client.1,
                keytab.1,
                0,
                ptr::null(),
                ptr::null_mut(),
            )
        })?;
        Ok(credentials)
    }
}

impl<'a> Credentials<'a> {
    fn fields(&self) -> &Creds {
        // SAFETY: the object is ours, and nothing changes it once it is filled.
        unsafe { &*self.1 }
    }

    pub(crate) fn service(&self) -> Result<String, Error> {
        // SAFETY: the principal lives as long as the ticket.
        unsafe { self.0.name_of(self.fields().server) }
    }

    /// How long the ticket lasts from the login that led to it.
    pub(crate) fn lifetime(&self) -> Duration {
        let fields = self.fields();
        Duration::from_secs(fields.end_time.saturating_sub(fields.auth_time).into())
    }

    /// A new cache that holds this ticket alone.
    fn cache(&self) -> Result<Cache<'a>, Error> {
        let context = self.0;
        let api = context.api;
        let mut raw = ptr::null_mut();
        // SAFETY: the objects are alive, the type is a C string and the hint may be null. The cache
        // takes copies.
        unsafe {
            context.check((api.krb5_cc_new_unique)(
                context.raw,
                c"MEMORY".as_ptr(),
                ptr::null(),
                &mut raw,
            ))?;
            let cache = Cache(context, raw);
            context.check((api.krb5_cc_initialize)(
                context.raw,
                raw,
                self.fields().client,
            ))?;
            context.check((api.krb5_cc_store_cred)(context.raw, raw, self.1))?;
            Ok(cache)
        }
    }

    /// Asks the KDC for a ticket to `service`, with this as the ticket-granting ticket.
    pub(crate) fn ticket_to(&self, service: &Principal) -> Result<Self, Error> {
        let context = self.0;
        let cache = self.cache()?;
        let mut raw = ptr::null_mut();
        // SAFETY: all zeroes are a valid request. It borrows two principals that are alive, and is
        // not freed.
        context.check(unsafe {
            let mut request: Creds = mem::zeroed();
            request.client = self.fields().client;
            request.server = service.1;
            (context.api.krb5_get_credentials)(context.raw, 0, cache.1, &request, &mut raw)
        })?;
        Ok(Self(context, raw))
    }

    /// This ticket alone, in the form that `gss_import_cred` reads.
    pub(crate) fn export(&self) -> Result<Vec<u8>, Error> {
        let api = self.0.api;
        let cache = self.cache()?;
        let none = ptr::null_mut();
        let mut credential = ptr::null_mut();
        let mut exported = Buffer::EMPTY;
        let mut minor = 0;
        // SAFETY: the cache outlives the credential, the keytab and its principal may be null, and
        // the library fills the buffer.
        unsafe {
            let mut major =
                (api.gss_krb5_import_cred)(&mut minor, cache.1, none, none, &mut credential);
            if major == 0 {
                major = (api.gss_export_cred)(&mut minor, credential, &mut exported);
                (api.gss_release_cred)(&mut 0, &mut credential);
            }
            if major != 0 {
                let text = api.describe(major, minor);
                return Err(Error { code: 0, text });
            }
            Ok(api.take(exported))
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: all that borrowed the context is gone, and a null pointer is allowed.
        unsafe { (self.api.krb5_free_context)(self.raw) }
    }
}

impl Drop for Principal<'_> {
    fn drop(&mut self) {
        // SAFETY: the object is ours alone.
        unsafe { (self.0.api.krb5_free_principal)(self.0.raw, self.1) }
    }
}

impl Drop for Keytab<'_> {
    fn drop(&mut self) {
        // SAFETY: the object is ours alone.
        unsafe { (self.0.api.krb5_kt_close)(self.0.raw, self.1) };
    }
}

impl Drop for Cache<'_> {
    fn drop(&mut self) {
        // SAFETY: the object is ours alone.
        unsafe { (self.0.api.krb5_cc_destroy)(self.0.raw, self.1) };
    }
}

impl Drop for Credentials<'_> {
    fn drop(&mut self) {
        // SAFETY: the object is ours alone, and came from `malloc`.
        unsafe { (self.0.api.krb5_free_creds)(self.0.raw, self.1) }
    }
}

/// A file in the form of krb5.conf. It names a master too, which the library would otherwise look
/// for in DNS.
fn settings_naming(realm: &str, address: IpAddr) -> std::io::Result<NamedTempFile> {
    let kdc = SocketAddr::new(address, KDC_PORT);
    let mut file = NamedTempFile::new()?;
    write!(
        file,
        "[realms]\n{realm} = {{\nkdc = {kdc}\nmaster_kdc = {kdc}\n}}\n"
    )?;
    Ok(file)
}

/// Text with a NUL becomes an empty string, which names no file and no principal.
fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}
