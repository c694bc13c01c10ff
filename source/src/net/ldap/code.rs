//! The result codes of RFC 4511.

pub(crate) const SUCCESS: u32 = 0;
pub(crate) const OPERATIONS_ERROR: u32 = 1;
pub(crate) const PROTOCOL_ERROR: u32 = 2;
pub(crate) const TIME_LIMIT: u32 = 3;
pub(crate) const SIZE_LIMIT: u32 = 4;
pub(crate) const UNSUPPORTED_MECHANISM: u32 = 7;
pub(crate) const NEEDS_STRONGER_AUTHENTICATION: u32 = 8;
pub(crate) const REFERRAL: u32 = 10;
pub(crate) const ADMIN_LIMIT: u32 = 11;
pub(crate) const UNAVAILABLE_EXTENSION: u32 = 12;
pub(crate) const NEEDS_CONFIDENTIALITY: u32 = 13;
pub(crate) const BIND_IN_PROGRESS: u32 = 14;
pub(crate) const UNDEFINED_ATTRIBUTE: u32 = 17;
pub(crate) const INAPPROPRIATE_MATCHING: u32 = 18;
pub(crate) const INVALID_SYNTAX: u32 = 21;
pub(crate) const NO_SUCH_OBJECT: u32 = 32;
pub(crate) const INVALID_DN: u32 = 34;
pub(crate) const INAPPROPRIATE_AUTHENTICATION: u32 = 48;
pub(crate) const INVALID_CREDENTIALS: u32 = 49;
pub(crate) const INSUFFICIENT_ACCESS: u32 = 50;
pub(crate) const BUSY: u32 = 51;
pub(crate) const UNAVAILABLE: u32 = 52;
pub(crate) const UNWILLING: u32 = 53;
pub(crate) const OTHER: u32 = 80;
