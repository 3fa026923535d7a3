//! YAML as a tree that keeps what `serde_yaml::Value` loses: repeated keys, and scalars as typed.
//!
//! serde only hands out `1.10` as text when asked for a string, and it can only be asked once the
//! node is known to be a scalar. So the first pass learns the shape and the second reads the text.

use std::{cell::Cell, collections::HashSet, fmt, iter::from_fn, marker::PhantomData};

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::Value;

const MERGE_KEY: &str = "<<";
const MAX_BRACKETS: usize = 2000;
/// The size limit of a document, in bytes, with every alias expanded.
const MAX_TREE_BYTES: usize = 4 << 20;

/// A YAML or JSON value. Every scalar is kept as text, and a map keeps its order and any repeated
/// keys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Node {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    /// Returns a map with these entries.
    pub fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    /// Returns a list of these scalars.
    pub fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::List(items.into_iter().map(|item| item.as_ref().into()).collect())
    }

    /// Returns the value at this path of keys.
    pub fn get(&self, keys: &[&str]) -> Option<&Self> {
        keys.iter().try_fold(self, |node, key| {
            node.entries().iter().find(|(name, _)| name == key).map(|(_, value)| value)
        })
    }

    /// Sets the value at this path of keys, and creates any maps that lead to it.
    pub fn set(&mut self, keys: &[&str], value: Self) {
        let Some((key, rest)) = keys.split_first() else { return *self = value };
        let mut entries = self.entries().to_vec();
        let index = entries.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
            entries.push(((*key).into(), Self::Null));
            entries.len() - 1
        });
        entries[index].1.set(rest, value);
        *self = Self::Map(entries);
    }

    /// Returns the text, if this is a scalar.
    pub fn text(&self) -> Option<&str> {
        if let Self::Scalar(text) = self { Some(text) } else { None }
    }

    /// Returns the items, or none if this is not a list.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// Returns the texts of a list, or the text of a scalar.
    pub fn texts(&self) -> Vec<&str> {
        self.items().iter().chain([self]).filter_map(Self::text).collect()
    }

    /// Returns the entries, or none if this is not a map.
    pub fn entries(&self) -> &[(String, Self)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    /// Returns the same value as JSON, in which every scalar is a string.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Scalar(text) => text.as_str().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(entries) => {
                entries.iter().map(|(key, value)| (key.clone(), value.to_json())).collect()
            }
        }
    }

    /// Returns a copy with `change` applied to every scalar. Keys stay as they are.
    pub fn map_text(&self, change: &mut impl FnMut(&str) -> String) -> Self {
        match self {
            Self::Null => Self::Null,
            Self::Scalar(text) => Self::Scalar(change(text)),
            Self::List(items) => {
                Self::List(items.iter().map(|item| item.map_text(change)).collect())
            }
            Self::Map(entries) => {
                Self::map(entries.iter().map(|(key, value)| (key, value.map_text(change))))
            }
        }
    }
}

impl<T: Into<String>> From<T> for Node {
    fn from(text: T) -> Self {
        Self::Scalar(text.into())
    }
}

/// Parses a YAML document.
pub fn parse(text: &str) -> Result<Node, serde_yaml::Error> {
    // The YAML scanner takes quadratic time over open brackets, before its own depth limit applies.
    // Only it can tell which are closed again, so all of them are counted.
    if text.matches(['[', '{']).count() > MAX_BRACKETS {
        return Err(de::Error::custom(format!("it has over {MAX_BRACKETS} opening brackets")));
    }
    let shape = ShapePass(&Cell::new(MAX_TREE_BYTES))
        .deserialize(serde_yaml::Deserializer::from_str(text))?;
    TextPass(&shape).deserialize(serde_yaml::Deserializer::from_str(text))
}

/// Parses a JSON document. [`parse`] cannot, since YAML rejects JSON's escapes for emoji.
pub fn parse_json(text: &str) -> serde_json::Result<Node> {
    if text.trim().is_empty() { Ok(Node::Null) } else { serde_json::from_str(text).map(from_json) }
}

/// Converts a JSON value.
pub fn from_json(value: Value) -> Node {
    match value {
        Value::Null => Node::Null,
        Value::String(text) => Node::Scalar(text),
        Value::Bool(_) | Value::Number(_) => Node::Scalar(value.to_string()),
        Value::Array(items) => Node::List(items.into_iter().map(from_json).collect()),
        Value::Object(map) => {
            Node::map(map.into_iter().map(|(key, value)| (key, from_json(value))))
        }
    }
}

/// The first pass, which reads the shape of a node. It counts down the bytes that the tree may
/// still take.
#[derive(Clone, Copy)]
struct ShapePass<'a>(&'a Cell<usize>);

impl ShapePass<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let too_large =
            || E::custom(format!("its aliases make it larger than {} MiB", MAX_TREE_BYTES >> 20));
        self.0.set(self.0.get().checked_sub(bytes).ok_or_else(too_large)?);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ShapePass<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        self.spend(size_of::<usize>())?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, _: $type) -> Result<Node, E> {
            Ok(Node::Scalar(String::new()))
        }
    )*};
}

impl<'de> Visitor<'de> for ShapePass<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value with no !tag")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);
    scalars!(visit_i128: i128, visit_u128: u128);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.spend(text.len()).map(|()| Node::Scalar(String::new()))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = from_fn(|| items.next_element_seed(self).transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let mut shapes = Vec::new();
        while let Some((key, shape)) = entries.next_entry_seed(PhantomData::<String>, self)? {
            self.spend::<A::Error>(key.len())?;
            shapes.push((key, shape));
        }
        Ok(Node::Map(shapes))
    }
}

/// The second pass, which reads the text of a node whose shape is known.
struct TextPass<'a>(&'a Node);

impl<'de> DeserializeSeed<'de> for TextPass<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        match self.0 {
            Node::Null => IgnoredAny::deserialize(deserializer).map(|_| Node::Null),
            Node::Scalar(_) => String::deserialize(deserializer).map(Node::Scalar),
            Node::List(_) | Node::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for TextPass<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the same document as before")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let Node::List(shapes) = self.0 else { return Err(de::Error::custom("unexpected list")) };
        let items =
            shapes.iter().filter_map(|shape| items.next_element_seed(TextPass(shape)).transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let Node::Map(shapes) = self.0 else { return Err(de::Error::custom("unexpected map")) };
        let (mut own, mut merged) = (Vec::new(), Vec::new());
        for (key, shape) in shapes {
            entries.next_key::<IgnoredAny>()?;
            match entries.next_value_seed(TextPass(shape))? {
                Node::Map(defaults) if key == MERGE_KEY => merged.extend(defaults),
                Node::List(maps) if key == MERGE_KEY => {
                    merged.extend(maps.iter().flat_map(Node::entries).cloned())
                }
                value => own.push((key.clone(), value)),
            }
        }
        let mut taken: HashSet<String> = own.iter().map(|(key, _)| key.clone()).collect();
        merged.retain(|(key, _)| taken.insert(key.clone()));
        own.extend(merged);
        Ok(Node::Map(own))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scalar(text: &str) -> Node {
        Node::Scalar(text.into())
    }

    #[test]
    fn scalars_keep_the_text_that_was_typed() {
        let typed = ["1.10", "007", "0x1F", "1e3", "True", "123456789012345678901234567890"];
        let tree = parse(&format!("[{}]", typed.join(", "))).unwrap();
        assert_eq!(tree, Node::List(typed.map(scalar).into()));
    }

    #[test]
    fn a_maps_own_keys_override_merged_ones() {
        let tree = parse("- &base {a: 1, b: 2}\n- {<<: *base, b: 3}").unwrap();
        let Node::List(items) = tree else { panic!() };
        assert_eq!(items[1], Node::Map(vec![("b".into(), scalar("3")), ("a".into(), scalar("1"))]));
    }

    #[test]
    fn the_first_of_several_merged_maps_wins() {
        let tree = parse("- &x {a: 1}\n- &y {a: 2, b: 3}\n- {<<: [*x, *y]}").unwrap();
        assert_eq!(tree.items()[2], Node::map([("a", scalar("1")), ("b", scalar("3"))]));
    }

    #[test]
    fn a_file_of_comments_is_empty() {
        assert_eq!(parse("").unwrap(), Node::Null);
        assert_eq!(parse("# nothing yet\n").unwrap(), Node::Null);
    }

    #[test]
    fn aliases_cannot_expand_past_the_size_limit() {
        let text = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(100_000));
        assert!(parse(&text).unwrap_err().to_string().contains("larger than 4 MiB"));
    }
}
