//! What a type expects at a key. The type is asked through serde, so that no list of keys can fall behind it.

use std::fmt;

use serde::de::value::MapDeserializer;
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

#[derive(Debug)]
pub enum Shape {
    /// A table with these keys.
    Table(&'static [&'static str]),
    /// One of these words.
    Choice(&'static [&'static str]),
    List,
    Other,
}

/// What `T` expects under the keys of `path`.
pub fn at<T: DeserializeOwned>(path: &[String]) -> Shape {
    T::deserialize(Probe(path)).err().unwrap_or(Shape::Other)
}

/// The keys that `T` takes in the table at `path`. There are none if that is no table.
pub fn keys_at<T: DeserializeOwned>(path: &[String]) -> &'static [&'static str] {
    match at::<T>(path) {
        Shape::Table(keys) => keys,
        _ => &[],
    }
}

/// The dotted names of the tables below `path` that take `key`.
pub fn tables_with<T: DeserializeOwned>(key: &str, path: &[String]) -> Vec<String> {
    let mut tables = Vec::new();
    for &name in keys_at::<T>(path) {
        let mut table = path.to_vec();
        table.push(name.to_owned());
        if keys_at::<T>(&table).contains(&key) {
            tables.push(table.join("."));
        }
        tables.extend(tables_with::<T>(key, &table));
    }
    tables
}

/// An input that holds only the keys of one path. At the path's end it stops, and what the type asked for is its error.
struct Probe<'a>(&'a [String]);

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Shape;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Shape> {
        let Some((key, rest)) = self.0.split_first() else {
            return Err(Shape::Table(keys));
        };
        let only_entry = std::iter::once((key.as_str(), Probe(rest)));
        visitor.visit_map(MapDeserializer::new(only_entry))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Shape> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        words: &'static [&'static str],
        _visitor: V,
    ) -> Result<V::Value, Shape> {
        Err(Shape::Choice(words))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, _visitor: V) -> Result<V::Value, Shape> {
        Err(Shape::List)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _visitor: V) -> Result<V::Value, Shape> {
        Err(Shape::Other)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct newtype_struct tuple tuple_struct map identifier ignored_any
    }
}

impl IntoDeserializer<'_, Shape> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl de::Error for Shape {
    fn custom<T: fmt::Display>(_message: T) -> Self {
        Self::Other
    }
}

impl std::error::Error for Shape {}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}
