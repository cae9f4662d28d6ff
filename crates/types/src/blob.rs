//! Immutable strings that allocate nothing when short and share their bytes when long.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

const INLINE_BYTES: usize = 22;

#[derive(Clone)]
enum Storage {
    Inline { length: u8, bytes: [u8; INLINE_BYTES] },
    Shared(Arc<[u8]>),
}

/// A string of bytes.
#[derive(Clone)]
pub struct Blob(Storage);

/// A string of UTF-8.
#[derive(Clone, Default)]
pub struct Text(Blob);

impl Blob {
    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Storage::Inline { .. } => 0,
            Storage::Shared(bytes) => 2 * size_of::<usize>() + bytes.len(),
        }
    }
}

impl Text {
    #[inline]
    pub fn as_str(&self) -> &str {
        // SAFETY: a `Text` is made only from a `str` or empty, and its bytes never change.
        unsafe { str::from_utf8_unchecked(&self.0) }
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    /// The text without the padding of `char(n)`.
    #[inline]
    pub fn unpadded(&self) -> &str {
        &self[..self.bytes().rposition(|byte| byte != b' ').map_or(0, |last| last + 1)]
    }
}

impl Default for Blob {
    fn default() -> Blob {
        Blob(Storage::Inline { length: 0, bytes: [0; INLINE_BYTES] })
    }
}

impl From<&[u8]> for Blob {
    #[inline]
    fn from(source: &[u8]) -> Blob {
        if source.len() > INLINE_BYTES {
            return Blob(Storage::Shared(source.into()));
        }
        let mut bytes = [0; INLINE_BYTES];
        bytes[..source.len()].copy_from_slice(source);
        Blob(Storage::Inline { length: source.len() as u8, bytes })
    }
}

impl From<Vec<u8>> for Blob {
    fn from(source: Vec<u8>) -> Blob {
        source.as_slice().into()
    }
}

impl From<&str> for Text {
    #[inline]
    fn from(source: &str) -> Text {
        Text(source.as_bytes().into())
    }
}

impl From<String> for Text {
    fn from(source: String) -> Text {
        source.as_str().into()
    }
}

impl Deref for Blob {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Inline { length, bytes } => &bytes[..usize::from(*length)],
            Storage::Shared(bytes) => bytes,
        }
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

macro_rules! behave_as_contents {
    ($($name:ident)*) => {$(
        impl PartialEq for $name {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                **self == **other
            }
        }

        impl Eq for $name {}

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl Ord for $name {
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                (**self).cmp(&**other)
            }
        }

        impl Hash for $name {
            fn hash<H: Hasher>(&self, state: &mut H) {
                (**self).hash(state);
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }
    )*};
}

behave_as_contents!(Blob Text);
