use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

/// Bytes that parsers tend to get wrong.
const EDGES: [&[u8]; 24] = [
    b"\0",
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"\x80\0\0\0",
    b"\0\0\0\0",
    b"\xc3",
    "é".as_bytes(),
    "\u{10ffff}".as_bytes(),
    b"\\",
    b"'",
    b"\"",
    b"(",
    b")",
    b",",
    b"-",
    b".",
    b" ",
    b"\r\n",
    b"0",
    b"2147483647",
    b"9223372036854775807",
    b"-9223372036854775808",
    b"e400",
    b"infinity",
];

/// Makes a few changes, some of which splice in parts of `other`.
pub fn mutate(rng: &mut SmallRng, input: &[u8], other: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    let part = |rng: &mut SmallRng, length: usize| {
        let (start, longest) = (rng.random_range(0..=length), 1 << rng.random_range(0..6));
        start..length.min(start + rng.random_range(0..=longest))
    };
    for _ in 0..rng.random_range(1..4) {
        let (place, edge) = (part(rng, bytes.len()), *EDGES.choose(rng).expect("there are edges"));
        let (place, replacement) = match rng.random_range(0..8) {
            0 => (place, Vec::new()),
            1 => (place.start..bytes.len(), Vec::new()),
            2 => (place.clone(), bytes[place].repeat(1 << rng.random_range(1..8))),
            3 => (place, other[part(rng, other.len())].to_vec()),
            4 => (place.start..place.start, edge.to_vec()),
            5 => (place.start..bytes.len().min(place.start + edge.len()), edge.to_vec()),
            6 => (place, edge.to_vec()),
            _ => (place.start..bytes.len().min(place.start + 1), vec![rng.random()]),
        };
        bytes.splice(place, replacement);
    }
    bytes
}

/// A mutant of one of the seeds.
pub fn mutant(rng: &mut SmallRng, seeds: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let [input, other] = [(); 2].map(|()| seeds.choose(rng).expect("there are seeds").as_ref());
    mutate(rng, input, other)
}
