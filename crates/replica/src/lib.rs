//! Raft groups, leases, locks and commit, free of I/O.
