//! One node's Raft log and multi-version row store.
