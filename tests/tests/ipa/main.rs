//! FreeIPA's tree in a real 389, beside real sssd.

mod lab;
