//! Optimisation, index choice and join strategy.
