//! Tells who in a later snapshot is the same person, by the served fields alone.

use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Table};

use crate::payload::Payload;

/// A user of `before` in `after`, where they may have another name or another uid.
///
/// A deletion and a newcomer with that name or uid look like one edit, if they come together. So
/// the two must be alike in more. When in doubt, the answer is `None`.
pub(crate) fn find_again<'a>(
    user: Record,
    before: &Payload,
    after: &'a Payload,
) -> Option<Record<'a>> {
    let namesake = after.named(Table::Users, user.name());
    if namesake.is_some_and(|namesake| namesake.id() == user.id()) {
        return namesake;
    }
    let is_new_name = |holder: &Record| {
        let owner = before.named(Table::Users, holder.name());
        owner.is_none_or(|owner| owner.name() == user.name())
    };
    let [gecos, home] = gecos_and_home(user)?;
    match after
        .find(Table::Users, Key::Id(user.id()))
        .filter(is_new_name)
    {
        Some(renamed) => {
            let [new_gecos, new_home] = gecos_and_home(renamed)?;
            (new_home == home || (new_gecos == gecos && !gecos.is_empty())).then_some(renamed)
        }
        // A newcomer with the same name often gets the same home.
        None => {
            namesake.filter(|&it| gecos_and_home(it).is_some_and(|[theirs, _]| theirs == gecos))
        }
    }
}

fn gecos_and_home<'a>(user: Record<'a>) -> Option<[&'a [u8]; 2]> {
    let fields = user.user().ok()?;
    Some([user.string(fields.gecos), user.string(fields.home)])
}
