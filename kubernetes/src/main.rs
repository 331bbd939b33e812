//! The `fairshard-kubernetes` command.

use clap::Parser;
use fairshard_kubernetes::driver::{self, Options};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    driver::run(Options::parse()).await
}
