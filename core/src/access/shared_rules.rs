//! What a head tells its nodes of its rules and its sources.

use nsswarm_proto::Section;
use nsswarm_proto::snapshot::Writer;
use serde::{Deserialize, Serialize};

use crate::config::{Access, SITE_SOURCE, SearchScope};
use crate::packed::SourceId;
use crate::payload::Payload;
use crate::tables::{Rules, SourceRules};

/// The one record of `Section::Rules`, in JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SharedRules {
    /// The rules that bind every node which serves the edition.
    pub access: Access,
    /// The head's sources, in the order of its configuration.
    pub sources: Vec<SharedSource>,
    /// Whether every group has a roster, since a hold or a pin has made the served tables differ
    /// from the directory.
    pub has_all_rosters: bool,
}

/// What the nodes are told of one of a head's sources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedSource {
    pub name: String,
    /// The sources whose users count as members of its groups.
    pub members_from: Vec<String>,
    /// The filter behind `Permit::is_filtered_out`, even if it binds only the head.
    pub filter: Option<String>,
    /// A bundle node compares this with its old tool's.
    pub search_scope: Option<SearchScope>,
    /// Whether the edition carries its HBAC rules.
    #[serde(default)]
    pub has_hbac: bool,
    /// Whether a rule admits its accounts only by their own letter case, though the index folds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub minds_case: bool,
}

impl SharedRules {
    pub fn of(rules: &Rules) -> Self {
        let name = |id: &SourceId| rules.sources[id.0].name.clone();
        let shared = |source: &SourceRules| SharedSource {
            name: source.name.clone(),
            members_from: source.members_from.iter().map(name).collect(),
            filter: source.filter.clone(),
            search_scope: source.search_scope.clone(),
            has_hbac: source.hbac,
            minds_case: source.minds_case,
        };
        Self {
            access: rules.access.for_nodes(),
            sources: rules.sources.iter().map(shared).collect(),
            has_all_rosters: false,
        }
    }

    pub fn source(&self, name: &str) -> Option<&SharedSource> {
        self.sources.iter().find(|source| source.name == name)
    }

    /// The rules that an admin has written: the lists, and the filters.
    pub(crate) fn as_written(&self) -> (Access, Vec<String>) {
        let filters = self.sources.iter().filter_map(|it| it.filter.clone());
        (self.access.clone(), filters.collect())
    }

    pub(super) fn first_source(&self) -> &str {
        self.sources.first().map_or("", |first| &first.name)
    }

    /// The name of a source, unless it is the first. Records name their source in this way.
    pub(crate) fn later_source<'n>(&self, name: &'n str) -> Option<&'n str> {
        Some(name).filter(|&name| name != self.first_source())
    }

    /// The sources whose users `hbac` under `[access]` binds: those whose rules the edition carries.
    /// If it carries none, they are all that could have had some, and their users are refused.
    pub(super) fn sources_under_hbac(&self) -> Vec<&str> {
        let is_bound: fn(&SharedSource) -> bool = if self.sources.iter().any(|it| it.has_hbac) {
            |it| it.has_hbac
        } else if self.sources.iter().any(|it| it.search_scope.is_some()) {
            |it| it.search_scope.is_some()
        } else {
            |it| it.name != SITE_SOURCE
        };
        let bound = self.sources.iter().filter(|it| is_bound(it));
        bound.map(|it| it.name.as_str()).collect()
    }

    /// Whether the groups of one source take the users of another as members.
    pub(super) fn takes_members(&self, of_group: &str, of_user: &str) -> bool {
        let takes = |source: &SharedSource| source.members_from.iter().any(|it| it == of_user);
        of_group == of_user || self.source(of_group).is_some_and(takes)
    }

    /// The rules in a sidecar of logins. `None` if it has none, or some that this release does not
    /// know.
    pub fn read(logins: &Payload) -> Option<Self> {
        let json = logins.records(Section::Rules).next()?.extra();
        let mut is_known = true;
        let mut reader = serde_json::Deserializer::from_slice(json);
        let rules = serde_ignored::deserialize(&mut reader, |_| is_known = false).ok();
        rules.filter(|_| is_known)
    }

    pub fn write(&self, writer: &mut Writer) {
        let json = serde_json::to_vec(self).expect("settings are plain data");
        writer.record(Section::Rules, b"rules", 0, &json);
    }
}
