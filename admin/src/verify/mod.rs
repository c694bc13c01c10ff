//! Compares nsswarm's answers with the old tool's: all of them for `verify`, and a sample for the
//! trial that `enable` makes.

mod accounts;
mod automount;
mod caches;
mod causes;
mod comparison;
mod difference;
mod fields;
mod full;
mod keys;
mod logins;
mod members;
mod other;
mod progress;
mod sample;
mod shadow;
mod sources;
mod spellings;
mod subids;
mod sudo;
mod summary;
pub mod trial;

use self::comparison::{Comparison, Extras, Lookup};
pub use self::difference::{Cause, Difference, Reason};
pub use self::full::{Options, compare};
pub use self::summary::Summary;

/// Asked for to see whether a service answers at all. No cache has it.
const NO_SUCH_NAME: &[u8] = b"nsswarm-no-such-account";

/// At most `most` of `all`, at even distances, so that old and new ids are among them and a second
/// run takes the same.
fn spread<T>(all: &[T], most: usize) -> Vec<&T> {
    let count = most.min(all.len());
    let nth = |index| &all[index * all.len() / count];
    (0..count).map(nth).collect()
}
