//! HTML reports: one file each, with no script and nothing to fetch.

mod axis;
mod bench;
mod chart;
mod cluster;
mod losses;
mod page;
mod simulation;
mod table;
mod timeline;
pub mod units;

pub use bench::{RoundSample, bench};
pub use cluster::cluster;
pub use simulation::simulation;
pub use table::Table;

pub fn save(path: &std::path::Path, page: &str) -> Result<(), String> {
    std::fs::write(path, page).map_err(|error| format!("cannot write {}: {error}", path.display()))
}
