//! What the daemon asks a source or a mirror.

use std::time::SystemTime;

use super::account_key::AccountKey;
use super::failure::Failure;

#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    /// The whole directory.
    Fetch,
    /// What has changed since the last answer.
    Check,
    /// One account.
    Find(AccountKey),
}

/// Numbers the questions in the order in which they were put.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(pub u64);

/// One putting of a question.
#[derive(Clone, Debug)]
pub struct Asking {
    pub question: Question,
    /// Whether `nsswarm refresh --force` put it.
    pub is_forced: bool,
    pub serial: Serial,
    pub time: SystemTime,
}

/// Questions overlap, so an answer says which others were under way when it came.
pub struct Answer<T> {
    pub asking: Asking,
    /// The first question that has no answer yet, this one included.
    pub oldest_open: Serial,
    /// The last question that has been put.
    pub newest_asked: Serial,
    pub result: Result<T, Failure>,
}

impl<T> Answer<T> {
    pub fn and_then<U>(self, convert: impl FnOnce(T) -> Result<U, Failure>) -> Answer<U> {
        Answer {
            asking: self.asking,
            oldest_open: self.oldest_open,
            newest_asked: self.newest_asked,
            result: self.result.and_then(convert),
        }
    }
}

/// What became of the answer to each of some questions.
pub type Verdicts = Vec<(Serial, Result<Verdict, Failure>)>;

/// What became of an answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// The whole directory arrived and was accepted.
    Whole,
    /// The changes, if there were any, were accepted.
    Updated,
    /// The guard objected, or the server was behind. Changes that lose nothing may have landed.
    Refused,
}
