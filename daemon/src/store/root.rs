//! The one row from which all else in the store is found.

use std::collections::BTreeMap;

use nsswarm_core::{EditionId, Uptime};
use serde::{Deserialize, Serialize};

use super::State;
use super::database::{Database, DatabaseError, Row, Table};

/// A field with a default can be added to the root as it is. Any other change needs the next
/// number, and a conversion in `legacy`.
const FORMAT: u32 = 1;

/// The names of an edition's files, by what each holds.
pub(super) type EditionFiles = BTreeMap<String, String>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Root {
    format: u32,
    /// `Database::identity`, as it was at the commit.
    pub identity: String,
    pub sequence: u64,
    pub uptime: Uptime,
    pub state: State,
    pub checkpoint: Checkpoint,
    /// The edition that the checkpoint and the history since then must give.
    pub latest: Option<EditionId>,
    pub pinned: EditionFiles,
    /// By source, the file of what its guard holds.
    pub holds: Vec<Option<String>>,
    /// The id of the password hashes that go with the replicas.
    pub hashes: Option<String>,
}

/// The latest edition and the replicas as of one commit, in files. Later commits add rows.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Checkpoint {
    pub sequence: u64,
    pub edition: EditionFiles,
    /// By source.
    pub replicas: Vec<Option<String>>,
    /// How many rows of `Table::Replicas` follow it. This shows if one is missing.
    pub replica_rows: usize,
    /// How many commits with rows follow it, and how large those are.
    pub commits: usize,
    pub bytes: usize,
}

impl Checkpoint {
    pub(super) fn files(&self) -> impl Iterator<Item = &String> {
        self.edition.values().chain(self.replicas.iter().flatten())
    }
}

impl Root {
    /// `None` if the database is empty.
    pub(super) fn read(database: &mut dyn Database) -> Result<Option<Self>, DatabaseError> {
        Self::read_again(database, None)
    }

    /// The same, where the row is probably still the one that was `written` last.
    pub(super) fn read_again(
        database: &mut dyn Database,
        written: Option<(Row, Self)>,
    ) -> Result<Option<Self>, DatabaseError> {
        let Some(row) = database.rows(Table::Root, 0)?.pop() else {
            return Ok(None);
        };
        if let Some((_, root)) = written.filter(|(written, _)| written.stored() == row.stored()) {
            return Ok(Some(root));
        }
        let root: Self = serde_json::from_slice(row.content()?)
            .map_err(|error| DatabaseError::Damaged(error.to_string()))?;
        if root.format > FORMAT {
            let cause = format!("it has format {}, of a later release", root.format);
            return Err(DatabaseError::Damaged(cause));
        }
        Ok(Some(root))
    }

    pub(super) fn row(&mut self) -> Row {
        self.format = FORMAT;
        let json = serde_json::to_vec(self).expect("the root is plain data");
        Row::new(0, &json)
    }

    /// The name of every file that it refers to.
    pub(super) fn files(&self) -> impl Iterator<Item = &String> {
        self.checkpoint
            .files()
            .chain(self.pinned.values())
            .chain(self.holds.iter().flatten())
    }
}
