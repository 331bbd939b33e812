//! The programs, logs and commands in the manual of release f1cb401 still run.
//!
//! The files here stand for what users have written. They change only by a step that
//! `docs/upgrading.md` gives, and then say so. `python/tests/test_upgrade.py` runs those in Python.

mod commands;

mod programs {
    #[expect(unused_variables, reason = "examples show values without using them")]
    mod api;
    mod embed;
    mod gpu_teams;
    mod hoarding;
    mod production;
    mod readme;
    mod service;
    mod simulating;
    mod starvation;
    mod tokio;
}

use std::path::{Path, PathBuf};

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn frozen(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/upgrade").join(name)
}

fn data(name: &str) -> PathBuf {
    frozen("examples/data").join(name)
}
