//! Docker Swarm's generic resources, and a dry run of `docker stack deploy`.
//!
//! ```
//! use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, swarm};
//!
//! let mut allocator = Allocator::new(Config::default());
//! let devices = swarm::node_resources(["GPU=UID1", "GPU=UID2", "SSD=3"])?;
//! allocator.add_agent(AgentSpec::new("n1", devices.checked_add(&"cpus:8".parse()?)?))?;
//! let stack = allocator.add_framework(FrameworkSpec::new("stack"))?;
//!
//! let train = swarm::request(&allocator, "train", &"cpus:2".parse()?, ["GPU=2", "SSD=1"])?;
//! allocator.request(stack, train)?;
//!
//! let variables = swarm::environment(&allocator.place().placements[0].resources)?;
//! assert_eq!(variables["DOCKER_RESOURCE_GPU"], "UID1,UID2");
//! assert_eq!(variables["DOCKER_RESOURCE_SSD"], "1");
//! # Ok::<(), fairshard::Error>(())
//! ```
//!
//! A kind is a resource of the same name. A kind is percent-encoded if it holds `%` or a character
//! that a resource's name cannot hold, or if it is `cpus`, `mem` or `ports`: `my gpu` becomes
//! `my%20gpu`, and `mem` becomes `%6Dem`. [`environment`] decodes it again.

mod cluster;
mod compose;
mod constraint;
mod deployable;
mod format;
mod generic;
mod kind;
mod node;
mod planner;
mod port_list;
mod ports;
mod range_map;
mod reason;
mod setting;
mod source;
mod units;
mod variables;
mod warnings;
mod yaml;

pub use generic::{environment, node_resources, request};
pub use planner::{Pending, Plan, PlannedTask, plan, plan_merged};
