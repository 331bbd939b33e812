//! A scheduler for one Kubernetes GPU pool, and an example of how to embed [`fairshard`].
//!
//! | module | does | I/O |
//! |---|---|---|
//! | [`objects`] | reads Kubernetes objects as plain values | none |
//! | [`policy`] | reads the operator's teams and settings | none |
//! | [`scheduler`] | keeps an allocator in step with those values, and turns its rounds into actions | none |
//! | [`driver`] | watches, writes, holds the lease and serves metrics | all |

pub mod driver;
pub mod objects;
pub mod policy;
pub mod scheduler;
