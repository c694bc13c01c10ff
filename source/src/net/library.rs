//! C libraries that are loaded when they are first needed, so that the program itself needs only
//! glibc.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};

use libloading::Library;

/// A pointer to one of a library's objects.
pub(super) type Object = *mut c_void;

/// Declares C functions, which are called by their C names once `LIBRARY` holds what [`open`] gave
/// for `FUNCTIONS`. A call before that panics.
macro_rules! c_functions {
    ($(fn $name:ident($($argument:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        static LIBRARY: std::sync::OnceLock<&libloading::Library> = std::sync::OnceLock::new();
        const FUNCTIONS: &[&str] = &[$(stringify!($name)),*];
        $(
            #[allow(non_upper_case_globals, clippy::type_complexity)]
            pub(super) static $name: std::sync::LazyLock<
                unsafe extern "C" fn($($argument),*) $(-> $result)?
            > = std::sync::LazyLock::new(|| {
                let library = LIBRARY.get().expect("the library is loaded first");
                // SAFETY: the signature is that of the library's header, and it is never unloaded.
                *unsafe { library.get(stringify!($name).as_bytes()) }.expect("`open` has found it")
            });
        )*
    };
}

pub(super) use c_functions;

/// Loads the first of `names` that is installed, for good. It must have all of `functions`.
///
/// # Safety
/// Loading runs the library's initialisers.
pub(super) unsafe fn open(names: &[&str], functions: &[&str]) -> Result<&'static Library, String> {
    let mut errors = Vec::new();
    for name in names {
        // SAFETY: this is the caller's promise.
        match unsafe { Library::new(name) } {
            Err(error) => errors.push(error.to_string()),
            Ok(library) => {
                let library = Box::leak(Box::new(library));
                for function in functions {
                    // SAFETY: the address is not used.
                    let found = unsafe { library.get::<Object>(function.as_bytes()) };
                    found.map_err(|error| error.to_string())?;
                }
                return Ok(library);
            }
        }
    }
    Err(errors.join(", "))
}

/// A copy of a string that a library gave, fit for a message. A null pointer gives an empty one.
///
/// # Safety
/// `string` is null, or ends with a NUL.
pub(super) unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: this is the caller's promise.
    let string = unsafe { CStr::from_ptr(string) };
    nsswarm_core::text::printable(string.to_bytes())
}
