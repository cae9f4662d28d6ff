//! The threads, sockets and files that run a node.
