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
const MOST_BRACKETS: usize = 2000;
/// With every alias written out.
const LARGEST_TREE: usize = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Node {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    pub fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::List(items.into_iter().map(|item| item.as_ref().into()).collect())
    }

    pub fn get(&self, keys: &[&str]) -> Option<&Self> {
        keys.iter().try_fold(self, |node, key| {
            node.entries().iter().find(|(name, _)| name == key).map(|(_, value)| value)
        })
    }

    /// Makes the maps on the way to the last key.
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

    pub fn text(&self) -> Option<&str> {
        if let Self::Scalar(text) = self { Some(text) } else { None }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn entries(&self) -> &[(String, Self)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    /// Replaces every scalar, but no key.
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

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Self::Scalar(text.into())
    }
}

pub fn parse(text: &str) -> Result<Node, serde_yaml::Error> {
    // The YAML scanner takes quadratic time over open brackets, before its own depth limit applies.
    // Only it can tell which are closed again.
    if text.matches(['[', '{']).count() > MOST_BRACKETS {
        return Err(de::Error::custom(format!("it has over {MOST_BRACKETS} opening brackets")));
    }
    let shape =
        Shape(&Cell::new(LARGEST_TREE)).deserialize(serde_yaml::Deserializer::from_str(text))?;
    AsTyped(&shape).deserialize(serde_yaml::Deserializer::from_str(text))
}

/// YAML is not quite a superset: it refuses the escapes that JSON uses for emoji.
pub fn parse_json(text: &str) -> serde_json::Result<Node> {
    if text.trim().is_empty() { Ok(Node::Null) } else { serde_json::from_str(text).map(from_json) }
}

pub fn from_json(value: Value) -> Node {
    match value {
        Value::Null => Node::Null,
        Value::String(text) => Node::Scalar(text),
        Value::Bool(_) | Value::Number(_) => Node::Scalar(value.to_string()),
        Value::Array(items) => Node::List(items.into_iter().map(from_json).collect()),
        Value::Object(entries) => {
            Node::Map(entries.into_iter().map(|(key, value)| (key, from_json(value))).collect())
        }
    }
}

/// With how many bytes the tree may still take.
#[derive(Clone, Copy)]
struct Shape<'a>(&'a Cell<usize>);

impl Shape<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let too_large =
            || E::custom(format!("its aliases make it larger than {} MiB", LARGEST_TREE >> 20));
        self.0.get().checked_sub(bytes).map(|left| self.0.set(left)).ok_or_else(too_large)
    }
}

impl<'de> DeserializeSeed<'de> for Shape<'_> {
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

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value with no !tag")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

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
        from_fn(|| items.next_element_seed(self).transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let entries = from_fn(|| entries.next_entry_seed(PhantomData::<String>, self).transpose());
        entries
            .map(|entry| entry.and_then(|entry| self.spend(entry.0.len()).map(|()| entry)))
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}

/// Reads the node whose shape is already known.
struct AsTyped<'a>(&'a Node);

impl<'de> DeserializeSeed<'de> for AsTyped<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        match self.0 {
            Node::Null => IgnoredAny::deserialize(deserializer).map(|_| Node::Null),
            Node::Scalar(_) => String::deserialize(deserializer).map(Node::Scalar),
            Node::List(_) | Node::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for AsTyped<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the same document as before")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let Node::List(shapes) = self.0 else { return Err(de::Error::custom("unexpected list")) };
        let items =
            shapes.iter().filter_map(|shape| items.next_element_seed(AsTyped(shape)).transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let Node::Map(shapes) = self.0 else { return Err(de::Error::custom("unexpected map")) };
        let (mut own, mut merged) = (Vec::new(), Vec::new());
        for (key, shape) in shapes {
            entries.next_key::<IgnoredAny>()?;
            match entries.next_value_seed(AsTyped(shape))? {
                Node::Map(defaults) if key == MERGE_KEY => merged.extend(defaults),
                value => own.push((key.clone(), value)),
            }
        }
        let taken: HashSet<&String> = own.iter().map(|(key, _)| key).collect();
        merged.retain(|(key, _)| !taken.contains(key));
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
    fn anchors_merge_under_the_keys_beside_them() {
        let tree = parse("- &base {a: 1, b: 2}\n- {<<: *base, b: 3}").unwrap();
        let Node::List(items) = tree else { panic!() };
        assert_eq!(items[1], Node::Map(vec![("b".into(), scalar("3")), ("a".into(), scalar("1"))]));
    }

    #[test]
    fn a_file_of_comments_is_empty() {
        assert_eq!(parse("").unwrap(), Node::Null);
        assert_eq!(parse("# nothing yet\n").unwrap(), Node::Null);
    }

    #[test]
    fn aliases_cannot_blow_a_file_up() {
        let text = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(100_000));
        assert!(parse(&text).unwrap_err().to_string().contains("larger than 4 MiB"));
    }
}
