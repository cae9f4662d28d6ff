//! One client's statements, transactions and settings.
