//! Divides a search into parts that leave nothing out between them. No I/O here.

use std::collections::BTreeSet;

use crate::ldap::filter;
use crate::ldap::schema::{Class, Schema, WithoutId};
use crate::net::ldap::Record;

/// The entries of a stopped search are a guide to where to divide it, and this many are enough.
const SAMPLE_SIZE: usize = 10_000;
/// A range never spans one of these cuts, so its ends have equally many digits. As installed, 389
/// Directory Server sorts its index of ids as text, and would leave 10000 out of the range from
/// 9000 to 20000 with no error.
const LAST_OF_EACH_LENGTH: [u32; 9] = [
    9,
    99,
    999,
    9_999,
    99_999,
    999_999,
    9_999_999,
    99_999_999,
    999_999_999,
];

/// What the searches of a class are divided by.
pub(crate) struct Method<'a> {
    /// First by ranges of this attribute, which servers can answer from an index.
    id: Option<&'a str>,
    without_id: WithoutId,
    /// Then, where ids divide a part no further, by this.
    text: Text<'a>,
}

#[derive(Clone, Copy)]
enum Text<'a> {
    /// By the letters that the attribute begins with.
    Prefix(&'a str),
    /// By whether the attribute sorts before or after some value.
    Order(&'a str),
}

/// Some of the entries of a search. The default is all of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Part {
    ids: Ids,
    /// Further filters, in a row.
    narrowed_by: String,
}

#[derive(Clone, Copy, Debug, Default)]
enum Ids {
    #[default]
    Any,
    /// Both ends belong to the range.
    Range {
        low: u32,
        high: u32,
    },
    Absent,
}

/// The values that a stopped search has shown.
#[derive(Default)]
pub(crate) struct Sample {
    ids: Vec<u32>,
    texts: Vec<String>,
}

impl<'a> Method<'a> {
    /// The methods for a class, best first. Not every server can compare ids, or match the start of
    /// a name.
    pub(crate) fn all(schema: &'a Schema, class: Class) -> Vec<Self> {
        let by_text = |text| Self {
            id: None,
            without_id: WithoutId::Any,
            text,
        };
        let mut methods = Vec::new();
        if let Some(id) = schema.id_attribute(class) {
            methods.push(Self {
                id: Some(id),
                without_id: schema.without_id(class),
                text: Text::Prefix(&schema.search(class).name),
            });
        }
        for name in schema.name_attributes(class) {
            methods.push(by_text(Text::Prefix(name)));
        }
        methods.push(by_text(Text::Order("entryUUID")));
        methods
    }

    /// Whether the parts must hold this entry. They need not hold one that can never be served.
    pub(crate) fn must_cover(&self, record: &Record) -> bool {
        match self.id {
            Some(id) if self.without_id == WithoutId::None => record.number::<u32>(id).is_some(),
            _ => true,
        }
    }

    pub(crate) fn add_to_sample(&self, record: &Record, sample: &mut Sample) {
        if let Some(id) = self.id
            && sample.ids.len() < SAMPLE_SIZE
        {
            sample.ids.extend(record.number::<u32>(id));
        }
        let (Text::Prefix(attribute) | Text::Order(attribute)) = self.text;
        if let Some(Ok(text)) = record.value(attribute).map(str::from_utf8)
            && sample.texts.len() < SAMPLE_SIZE
        {
            sample.texts.push(text.to_owned());
        }
    }

    /// The filters, in a row, that the entries of `part` meet.
    pub(crate) fn filter(&self, part: &Part) -> String {
        let id = self.id.unwrap_or_default();
        let ids = match part.ids {
            Ids::Any => String::new(),
            Ids::Absent => format!("(!({id}=*))"),
            Ids::Range { low, high } if low == high => format!("({id}={low})"),
            // 389 Directory Server reads just this stretch of its index only if the two stand alone
            // together.
            Ids::Range { low, high } => format!("(&({id}>={low})({id}<={high}))"),
        };
        ids + &part.narrowed_by
    }

    /// The parts that replace one which was too large, or `None` if it cannot be divided. `cuts`
    /// are the ids at which ranges end. Those of an earlier search are used again, and new ones are
    /// added.
    pub(crate) fn divide(
        &self,
        part: &Part,
        sample: &Sample,
        cuts: &mut BTreeSet<u32>,
    ) -> Option<Vec<Part>> {
        match (part.ids, &self.without_id) {
            (Ids::Any, _) if self.id.is_some() => {
                cuts.extend(LAST_OF_EACH_LENGTH);
                let mut parts = ranges(0, cuts.iter().copied(), u32::MAX);
                parts.push(Part::of(Ids::Absent));
                return Some(parts);
            }
            (Ids::Range { low, high }, _) if part.narrowed_by.is_empty() => {
                if let Some(cut) = middle(low, high, sample) {
                    cuts.insert(cut);
                    return Some(ranges(low, [cut], high));
                }
            }
            (Ids::Absent, WithoutId::None) => return Some(Vec::new()),
            (Ids::Absent, WithoutId::Among(filter)) if part.narrowed_by.is_empty() => {
                return Some(vec![part.narrowed(filter)]);
            }
            _ => {}
        }
        let filters = match self.text {
            Text::Prefix(attribute) => by_prefix(attribute, &sample.texts)?,
            Text::Order(attribute) => by_order(attribute, &sample.texts)?,
        };
        let mut parts = vec![part.narrowed(&format!("(!{})", filter::any_of(&filters)))];
        parts.extend(filters.iter().map(|filter| part.narrowed(filter)));
        Some(parts)
    }
}

impl Part {
    fn of(ids: Ids) -> Self {
        Self {
            ids,
            narrowed_by: String::new(),
        }
    }

    fn narrowed(&self, filter: &str) -> Self {
        Self {
            ids: self.ids,
            narrowed_by: format!("{}{filter}", self.narrowed_by),
        }
    }
}

/// The ranges from `low` to `high` that end at each of the cuts.
fn ranges(mut low: u32, cuts: impl IntoIterator<Item = u32>, high: u32) -> Vec<Part> {
    let mut parts = Vec::new();
    for cut in cuts {
        parts.push(Part::of(Ids::Range { low, high: cut }));
        low = cut + 1;
    }
    parts.push(Part::of(Ids::Range { low, high }));
    parts
}

/// Where to cut a range in two, unless it holds a single id.
fn middle(low: u32, high: u32, sample: &Sample) -> Option<u32> {
    if low == high {
        return None;
    }
    let mut ids = sample.ids.clone();
    ids.retain(|id| (low..=high).contains(id));
    ids.sort_unstable();
    // A server that stops at the number of entries it has examined may have shown few or none.
    if ids.len() < 2 {
        return Some(low.midpoint(high));
    }
    // Where most entries share one id, the cut goes below that id first, so that it gets a range of
    // its own.
    let median = ids[ids.len() / 2];
    Some(if median > low { median - 1 } else { median })
}

/// A filter for each beginning in `names`, cut off at the first letter in which they differ.
fn by_prefix(attribute: &str, names: &[String]) -> Option<Vec<String>> {
    let first = names.first()?;
    let is_alike = |(one, other): &(char, char)| one.to_lowercase().eq(other.to_lowercase());
    let shared = |name: &String| first.chars().zip(name.chars()).take_while(is_alike).count();
    let common = names.iter().map(shared).min()?;
    if names.iter().all(|name| name.chars().count() == common) {
        return None;
    }
    let mut filters = BTreeSet::new();
    for name in names {
        let prefix: String = name.chars().take(common + 1).collect();
        if prefix.chars().count() > common {
            filters.insert(filter::begins_with(attribute, prefix.as_bytes()));
        } else {
            filters.insert(filter::equals(attribute, name.as_bytes()));
        }
    }
    Some(Vec::from_iter(filters))
}

/// A filter for the lower half of `values`.
fn by_order(attribute: &str, values: &[String]) -> Option<Vec<String>> {
    let values = Vec::from_iter(BTreeSet::from_iter(values));
    let median = values.get((values.len() / 2).checked_sub(1)?)?;
    Some(vec![filter::at_most(attribute, median.as_bytes())])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_id() -> Method<'static> {
        Method {
            id: Some("n"),
            without_id: WithoutId::Any,
            text: Text::Prefix("cn"),
        }
    }

    fn filters(part: &Part, ids: &[u32], texts: &[&str], cuts: &[u32]) -> Option<Vec<String>> {
        let sample = Sample {
            ids: ids.to_vec(),
            texts: texts.iter().copied().map(String::from).collect(),
        };
        let parts = by_id().divide(part, &sample, &mut cuts.iter().copied().collect())?;
        Some(parts.iter().map(|part| by_id().filter(part)).collect())
    }

    #[test]
    fn ranges_hold_every_id_between_ends_of_one_length_and_entries_with_no_id_have_a_part() {
        let parts = filters(&Part::default(), &[], &[], &[30, 31]).unwrap();
        let first = [
            "(&(n>=0)(n<=9))",
            "(&(n>=10)(n<=30))",
            "(n=31)",
            "(&(n>=32)(n<=99))",
            "(&(n>=100)(n<=999))",
        ];
        assert_eq!(parts[..5], first);
        assert_eq!(
            parts[11..],
            ["(&(n>=1000000000)(n<=4294967295))", "(!(n=*))"]
        );
    }

    #[test]
    fn names_divide_what_ids_cannot_and_the_rest_has_a_part() {
        let part = Part::of(Ids::Absent);
        assert_eq!(
            filters(&part, &[], &["ab", "Abc", "abd"], &[]).unwrap(),
            [
                "(!(n=*))(!(|(cn=Abc*)(cn=ab)(cn=abd*)))",
                "(!(n=*))(cn=Abc*)",
                "(!(n=*))(cn=ab)",
                "(!(n=*))(cn=abd*)"
            ]
        );
        assert_eq!(filters(&part, &[], &["ab", "AB"], &[]), None);
        assert_eq!(filters(&part, &[], &[], &[]), None);
    }

    #[test]
    fn an_id_that_many_entries_share_gets_a_range_of_its_own_in_two_cuts() {
        let sample = Sample {
            ids: vec![100; 9],
            texts: Vec::new(),
        };
        assert_eq!(middle(0, 999, &sample), Some(99));
        assert_eq!(middle(100, 999, &sample), Some(100));
        assert_eq!(middle(100, 100, &sample), None);
    }
}
