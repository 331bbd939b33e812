//! The tests of `offline` need no server. Those of `cluster` are ignored unless `sandbox.sh` runs them.

mod cluster;
mod objects;
mod offline;
