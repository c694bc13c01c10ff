//! C libraries that are loaded when they are first needed, so that the program itself needs only
//! glibc.

/// Declares a struct of C functions, each under its C name, with a `load` that finds them in a
/// library.
///
/// `load` takes the library's names, newest first, and never unloads it. It is unsafe because
/// nothing can check that the declared signatures are the library's.
macro_rules! c_functions {
    ($(#[$note:meta])* struct $api:ident { $(fn $name:ident($($argument:ty),* $(,)?) $(-> $result:ty)?;)* }) => {
        $(#[$note])*
        #[allow(non_snake_case)]
        pub(crate) struct $api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $api {
            unsafe fn load(names: &[&str]) -> Result<Self, String> {
                // SAFETY: the caller vouches for the library and the signatures, and the library
                // stays loaded.
                unsafe {
                    let library = $crate::net::library::open(names)?;
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes()).map_err(|error| error.to_string())?,)*
                    })
                }
            }
        }
    };
}

pub(super) use c_functions;

/// Loads the first of `names` that is installed, for good.
///
/// # Safety
/// Loading runs the library's initialisers.
#[allow(unsafe_code)]
pub(crate) unsafe fn open(names: &[&str]) -> Result<&'static libloading::Library, String> {
    let mut errors = Vec::new();
    for name in names {
        // SAFETY: this is the caller's promise.
        match unsafe { libloading::Library::new(name) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => errors.push(error.to_string()),
        }
    }
    Err(errors.join(", "))
}

/// A copy of a string that a library gave, fit for a message. A null pointer gives an empty one.
///
/// # Safety
/// `string` is null, or ends with a NUL.
#[allow(unsafe_code)]
pub(crate) unsafe fn text(string: *const std::ffi::c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: this is the caller's promise.
    let string = unsafe { std::ffi::CStr::from_ptr(string) };
    nsswarm_core::text::printable(string.to_bytes())
}
