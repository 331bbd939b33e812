//! The fragment in `docs/simulating.md`, on the files of the examples.

use fairshard::simulate::{Input, Policy, TraceReader};

use crate::{Outcome, data};

#[test]
fn runs() -> Outcome {
    let trace = TraceReader::new(Input::open(data("jobs.csv"))?)
        .nodes(Input::open(data("nodes.csv"))?)
        .read()?;
    let run = trace.run(&Policy::read(&Input::open(data("weights.jsonl"))?)?)?;
    println!("{:?}", run.figures().mean_wait_seconds);
    for job in run.jobs() {
        println!("{} waited {:?}", job.tenant, job.wait_seconds);
    }

    assert_eq!(run.jobs().filter(|job| job.wait_seconds.is_some()).count(), 250);
    Ok(())
}
