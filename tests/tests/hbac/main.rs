//! FreeIPA's HBAC through real PAM, beside real sssd's `ipa` provider.

mod common;
mod fleet;
mod random;
