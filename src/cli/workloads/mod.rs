//! The built-in workloads, shared by `fairshard bench` and the criterion benches.

pub mod cycles;
pub mod scenarios;
