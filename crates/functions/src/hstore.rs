//! The operators and functions of the `hstore` extension.

use itertools::Itertools;
use weft_types::json::write_string;
use weft_types::{Array, Dimension, Hstore, SqlResult, Type, Value, sql_error};

use crate::CastContext::Explicit;
use crate::declare::{Argument, Encoded, List, Output, Texts, Typed};
use crate::json::Document;
use crate::registry::Declarations;

impl Typed for Hstore {
    fn ty() -> Type {
        Type::Hstore
    }
}

impl<'a> Argument<'a> for Hstore {
    fn take(args: &mut &'a [Value]) -> Option<Hstore> {
        Hstore::from_bytes(&Encoded::take(args)?)
    }
}

impl Output for Hstore {
    fn into_value(self) -> Value {
        self.into()
    }
}

columns!(Pair { key: String, value: Option<String> });

type Keys<'a> = Texts<&'a Array>;

pub(crate) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["->", "fetchval"] (map: Hstore, key: &str) -> Option<String> = map.get(key).cloned().flatten();
        scalar ["->", "slice_array"] (map: Hstore, keys: Keys) -> Texts<Array> =
            Texts(keys.map(Type::Text, |key| Ok(key.as_str().and_then(|key| map.get(key)?.clone()).into_value()))?);
        scalar ["||", "hs_concat"] (old: Hstore, new: Hstore) -> Hstore = new.pairs().chain(old.pairs()).collect();
        scalar ["?", "exist", "isexists"] (map: Hstore, key: &str) -> bool = map.get(key).is_some();
        scalar ["defined", "isdefined"] (map: Hstore, key: &str) -> bool = map.get(key).is_some_and(Option::is_some);
        scalar ["?&", "exists_all"] (map: Hstore, keys: Keys) -> bool = strings(&keys).all(|key| map.get(key).is_some());
        scalar ["?|", "exists_any"] (map: Hstore, keys: Keys) -> bool = strings(&keys).any(|key| map.get(key).is_some());
        scalar ["@>", "hs_contains"] (whole: Hstore, part: Hstore) -> bool = part.pairs().all(|pair| has(&whole, &pair));
        scalar ["<@", "hs_contained"] (part: Hstore, whole: Hstore) -> bool = part.pairs().all(|pair| has(&whole, &pair));
        scalar ["-", "delete"] (map: Hstore, key: &str) -> Hstore = map.pairs().filter(|pair| pair.0 != key).collect();
        scalar ["-", "delete"] (map: Hstore, keys: Keys) -> Hstore = {
            let keys: Hstore = strings(&keys).map(|key| (key.into(), None)).collect();
            map.pairs().filter(|pair| keys.get(&pair.0).is_none()).collect()
        };
        scalar ["-", "delete"] (map: Hstore, other: Hstore) -> Hstore = map.pairs().filter(|pair| !has(&other, pair)).collect();
        scalar ["slice"] (map: Hstore, keys: Keys) -> Hstore =
            strings(&keys).filter_map(|key| Some((key.into(), map.get(key)?.clone()))).collect();
        scalar ["hstore", "tconvert"] (key: Option<&str>, value: Option<&str>) -> Option<Hstore> =
            key.map(|key| Hstore::from_iter([(key.into(), value.map(String::from))]));
        scalar ["hstore"] (keys: Option<Keys>, values: Option<Keys>) -> Option<Hstore> =
            keys.map(|keys| zipped(&keys, values.map(|values| values.0))).transpose()?;
        scalar ["hstore", Explicit] (pairs: Keys) -> Hstore = match pairs.dimensions() {
            [] | [_] if pairs.values().len() % 2 == 1 => {
                return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "array must have even number of elements"));
            }
            [] | [_] | [_, Dimension { length: 2, .. }] => from_values(pairs.values().iter().tuples())?,
            _ => return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "array must have two columns")),
        };
        scalar ["akeys"] (map: Hstore) -> List<String> = List(map.pairs().map(|pair| pair.0).collect());
        scalar ["avals"] (map: Hstore) -> List<Option<String>> = List(map.pairs().map(|pair| pair.1).collect());
        set ["skeys"] (map: Hstore) -> String = map.pairs().map(|pair| Ok(pair.0));
        set ["svals"] (map: Hstore) -> Option<String> = map.pairs().map(|pair| Ok(pair.1));
        set ["each"] (map: Hstore) -> Pair = map.pairs().map(|(key, value)| Ok(Pair { key, value }));
        scalar ["%%", "hstore_to_array"] (map: Hstore) -> Texts<Array> = Texts(Array::new(Type::Text, flattened(map)));
        scalar ["%#", "hstore_to_matrix"] (map: Hstore) -> Texts<Array> = Texts(match flattened(map) {
            values if values.is_empty() => Array::new(Type::Text, values),
            values => {
                let dimensions = [values.len() as i32 / 2, 2].map(|length| Dimension { lower: 1, length });
                Array::with_dimensions(Type::Text, dimensions.into(), values)?
            }
        });
        scalar ["hstore_to_json", Explicit] (map: Hstore) -> Document<false> = Document::new(json(map))?;
        scalar ["hstore_to_jsonb", Explicit] (map: Hstore) -> Document<true> = Document::new(json(map))?;
    }
}

fn strings(array: &Array) -> impl Iterator<Item = &str> {
    array.values().iter().filter_map(Value::as_str)
}

fn has(map: &Hstore, (key, value): &(String, Option<String>)) -> bool {
    map.get(key) == Some(value)
}

fn from_values<'a>(pairs: impl Iterator<Item = (&'a Value, &'a Value)>) -> SqlResult<Hstore> {
    let pair = |(key, value): (&Value, &Value)| match key.as_str() {
        Some(key) => Ok((key.into(), value.as_str().map(String::from))),
        None => Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for hstore key")),
    };
    pairs.map(pair).collect()
}

fn zipped(keys: &Array, values: Option<&Array>) -> SqlResult<Hstore> {
    if keys.dimensions().len() > 1 {
        return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts"));
    } else if values.is_some_and(|values| values.dimensions() != keys.dimensions()) {
        return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "arrays must have same bounds"));
    }
    let values = values.into_iter().flat_map(Array::values).chain(std::iter::repeat(&Value::Null));
    from_values(keys.values().iter().zip(values))
}

fn flattened(map: Hstore) -> Vec<Value> {
    map.pairs().flat_map(|(key, value)| [key.into_value(), value.into_value()]).collect()
}

fn json(map: Hstore) -> Vec<u8> {
    let mut out = vec![b'{'];
    for (position, (key, value)) in map.pairs().enumerate() {
        out.extend(if position == 0 { "" } else { ", " }.bytes());
        write_string(&key, &mut out);
        out.extend(b": ");
        match value {
            Some(value) => write_string(&value, &mut out),
            None => out.extend(b"null"),
        }
    }
    out.push(b'}');
    out
}
