//! The native part of the Python package. What reads as Python is in `package/fairshard`.
//!
//! Commands and replies cross as JSON, apart from a round's placements, which are too many for that.
//! All that may take one of the library's locks runs with the interpreter released, since a thread
//! that is about to fork holds those locks while it waits for the interpreter.

mod errors;
mod fork;
mod placements;
mod resources;
mod session;
mod simulate;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        fork::{after_fork, before_fork},
        resources::Resources,
        session::Session,
        simulate::run_simulation,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
