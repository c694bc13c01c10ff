//! Why a server gave no usable answer.

use std::fmt;

/// The message has the cause and the cure; the caller adds the server's label.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub fault: Fault,
    pub message: String,
    /// Whether a server answered and refused to let us bind, as after a change of our password.
    pub is_bind_refusal: bool,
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
    fn new(fault: Fault, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self {
            fault,
            message,
            is_bind_refusal: false,
        }
    }

    pub fn unreachable(message: impl fmt::Display) -> Self {
        Self::new(Fault::Unreachable, message)
    }

    pub fn busy(message: impl fmt::Display) -> Self {
        Self::new(Fault::Busy, message)
    }

    pub fn rejected(message: impl fmt::Display) -> Self {
        Self::new(Fault::Rejected, message)
    }

    /// Marks this as a server's answer to our bind. That of a busy server is no refusal.
    pub fn of_bind(mut self) -> Self {
        self.is_bind_refusal = self.fault == Fault::Rejected;
        self
    }
}
