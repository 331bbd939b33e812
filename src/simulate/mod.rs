//! Plays a job trace to an allocator in virtual time, to show what a policy would do to its users.
//! `docs/simulating.md` describes the formats and the figures.
//!
//! A [`TraceReader`] makes a [`Trace`] of the jobs and the nodes. Running it under a [`Policy`]
//! gives a [`Run`], with its [`Figures`] and a [`JobRow`] for each job.
//!
//! ```
//! use fairshard::Ordering;
//! use fairshard::simulate::{Input, Policy, TraceReader};
//!
//! let jobs = Input::text("jobs", "submit,duration,tenant,gpus\n0,100,a,8\n10,50,b,4\n")?;
//! let nodes = Input::text("nodes", "count,gpus\n1,8\n")?;
//! let trace = TraceReader::new(jobs).nodes(nodes).read()?;
//!
//! let run = trace.run(&Policy::default().ordering(Ordering::Fifo))?;
//! assert_eq!(run.figures().mean_wait_seconds, Some(45.0));
//! let waits: Vec<_> = run.jobs().map(|job| (job.tenant, job.wait_seconds)).collect();
//! assert_eq!(waits, [("a", Some(0.0)), ("b", Some(90.0))]);
//! # Ok::<(), fairshard::simulate::Error>(())
//! ```
//!
//! The same trace and policy give the same run.

mod cluster;
mod driver;
mod empty_cluster;
mod figures;
mod frameworks;
mod idle;
mod input;
mod live_job;
mod outages;
mod policy;
mod read;
mod requests;
mod run;
mod schedule;
mod topology;
mod trace;
mod wording;

pub use figures::{Figures, RackFigures, ResourceHours, TenantFigures};
pub use input::Input;
pub use policy::Policy;
pub use read::TraceReader;
pub use run::{Held, JobRow, Run};
pub use trace::{Capacity, Column, Trace};

/// Why an input cannot be read or run. The message names the file, the line and the cause, and its
/// wording may improve.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
