//! Why a server gave no usable answer.

use std::fmt;

/// The message has the cause and the cure; the caller adds the server's label.
#[derive(Clone, Debug)]
pub struct Failure {
    pub fault: Fault,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// No connection was made, so trying again soon costs the server nothing.
    Unreachable,
    /// The server was slow, said that it was busy, or dropped the link.
    Busy,
    /// It answered, and the answer was a refusal or cannot be used.
    Rejected,
}

impl Failure {
    pub fn unreachable(message: impl fmt::Display) -> Self {
        Self {
            fault: Fault::Unreachable,
            message: message.to_string(),
        }
    }

    pub fn busy(message: impl fmt::Display) -> Self {
        Self {
            fault: Fault::Busy,
            message: message.to_string(),
        }
    }

    pub fn rejected(message: impl fmt::Display) -> Self {
        Self {
            fault: Fault::Rejected,
            message: message.to_string(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
