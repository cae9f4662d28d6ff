//! Tables and indexes over the key space.
