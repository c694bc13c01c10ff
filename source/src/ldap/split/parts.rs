//! Divides a search into parts that leave nothing out between them. No I/O here.

use std::collections::BTreeSet;

use crate::ldap::filter;
use crate::ldap::schema::{Class, Schema, WithoutId};
use crate::net::ldap::Record;

/// The entries of a stopped search are a guide to where to divide it, and this many are enough.
const SAMPLE_SIZE: usize = 10_000;
/// What the searches of a class are divided by.
pub(crate) struct Method<'a> {
    /// First by ranges of this attribute, which servers can answer from an index.
    id: Option<&'a str>,
    without_id: WithoutId,
    /// Then, where ids divide a part no further, by this.
    text: &'a str,
    /// The filters that divide these values of `text`, if any do.
    divide_text: fn(&str, &[String]) -> Option<Vec<String>>,
}

/// Some of the entries of a search.
pub(crate) enum Part {
    Whole,
    /// Those with an id from the first to the second, both included.
    Range(u32, u32),
    WithoutId,
    /// Those that meet these filters, in a row. Ids divide them no further.
    Narrowed(String),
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
        let by_prefix_of = |text| Self {
            id: None,
            without_id: WithoutId::Any,
            text,
            divide_text: by_prefix,
        };
        let mut methods = Vec::new();
        if let Some(id) = schema.id_attribute(class) {
            methods.push(Self {
                id: Some(id),
                without_id: schema.without_id(class),
                ..by_prefix_of(&schema.search(class).name)
            });
        }
        for name in schema.name_attributes(class) {
            methods.push(by_prefix_of(name));
        }
        methods.push(Self {
            divide_text: by_order,
            ..by_prefix_of("entryUUID")
        });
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
        if let Some(Ok(text)) = record.value(self.text).map(str::from_utf8)
            && sample.texts.len() < SAMPLE_SIZE
        {
            sample.texts.push(text.to_owned());
        }
    }

    /// The filters, in a row, that the entries of `part` meet.
    pub(crate) fn filter(&self, part: &Part) -> String {
        let id = self.id.unwrap_or_default();
        match part {
            Part::Whole => String::new(),
            Part::Range(low, high) if low == high => format!("({id}={low})"),
            // 389 Directory Server reads just this stretch of its index only if the two stand alone
            // together.
            Part::Range(low, high) => format!("(&({id}>={low})({id}<={high}))"),
            Part::WithoutId => format!("(!({id}=*))"),
            Part::Narrowed(filters) => filters.clone(),
        }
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
        let narrowed = |filter: &str| Part::Narrowed(self.filter(part) + filter);
        match (part, &self.without_id) {
            (Part::Whole, _) if self.id.is_some() => {
                // The ends of a range must have equally many digits. As installed, 389 Directory
                // Server sorts its index of ids as text, and would leave 10000 out of the range
                // from 9000 to 20000 with no error.
                cuts.extend((1..=9).map(|digits| 10_u32.pow(digits) - 1));
                let mut parts = Vec::new();
                let mut low = 0;
                for &cut in cuts.iter() {
                    parts.push(Part::Range(low, cut));
                    low = cut + 1;
                }
                parts.extend([Part::Range(low, u32::MAX), Part::WithoutId]);
                return Some(parts);
            }
            (&Part::Range(low, high), _) => {
                if let Some(cut) = middle(low, high, &sample.ids) {
                    cuts.insert(cut);
                    return Some(vec![Part::Range(low, cut), Part::Range(cut + 1, high)]);
                }
            }
            (Part::WithoutId, WithoutId::None) => return Some(Vec::new()),
            (Part::WithoutId, WithoutId::Among(filter)) => return Some(vec![narrowed(filter)]),
            _ => {}
        }
        let filters = (self.divide_text)(self.text, &sample.texts)?;
        let mut parts = vec![narrowed(&format!("(!{})", filter::any_of(&filters)))];
        parts.extend(filters.iter().map(|filter| narrowed(filter)));
        Some(parts)
    }
}

/// Where to cut a range in two, unless it holds a single id.
fn middle(low: u32, high: u32, sample: &[u32]) -> Option<u32> {
    if low == high {
        return None;
    }
    let mut ids = sample.to_vec();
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

    fn filters(part: &Part, texts: &[&str], cuts: &[u32]) -> Option<Vec<String>> {
        let method = Method {
            id: Some("n"),
            without_id: WithoutId::Any,
            text: "cn",
            divide_text: by_prefix,
        };
        let mut sample = Sample::default();
        sample.texts.extend(texts.iter().copied().map(String::from));
        let parts = method.divide(part, &sample, &mut cuts.iter().copied().collect())?;
        Some(parts.iter().map(|part| method.filter(part)).collect())
    }

    #[test]
    fn ranges_hold_every_id_between_ends_of_one_length_and_entries_with_no_id_have_a_part() {
        let parts = filters(&Part::Whole, &[], &[30, 31]).unwrap();
        let first = [
            "(&(n>=0)(n<=9))",
            "(&(n>=10)(n<=30))",
            "(n=31)",
            "(&(n>=32)(n<=99))",
            "(&(n>=100)(n<=999))",
        ];
        assert_eq!(parts[..5], first);
        let last = ["(&(n>=1000000000)(n<=4294967295))", "(!(n=*))"];
        assert_eq!(parts[11..], last);
    }

    #[test]
    fn names_divide_what_ids_cannot_and_the_rest_has_a_part() {
        assert_eq!(
            filters(&Part::WithoutId, &["ab", "Abc", "abd"], &[]).unwrap(),
            [
                "(!(n=*))(!(|(cn=Abc*)(cn=ab)(cn=abd*)))",
                "(!(n=*))(cn=Abc*)",
                "(!(n=*))(cn=ab)",
                "(!(n=*))(cn=abd*)"
            ]
        );
        assert_eq!(filters(&Part::WithoutId, &["ab", "AB"], &[]), None);
        assert_eq!(filters(&Part::WithoutId, &[], &[]), None);
    }

    #[test]
    fn an_id_that_many_entries_share_gets_a_range_of_its_own_in_two_cuts() {
        let sample = [100; 9];
        assert_eq!(middle(0, 999, &sample), Some(99));
        assert_eq!(middle(100, 999, &sample), Some(100));
        assert_eq!(middle(100, 100, &sample), None);
    }
}
