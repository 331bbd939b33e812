//! Runs policies side by side, and says how each has done as soon as it ends.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use fairshard::simulate::{Policy, Trace};
use indicatif::MultiProgress;

use super::progress::Progress;
use super::{Scenario, summary};

/// A [`Scenario`] that has yet to run.
pub struct Plan {
    pub label: String,
    pub name: Option<String>,
    pub policy: Policy,
}

/// The runs, in the order of their plans. The first that fails stops the others.
pub fn side_by_side<'a>(
    trace: &'a Trace,
    plans: &[Plan],
    threads: NonZeroUsize,
) -> Result<Vec<Scenario<'a>>, String> {
    let (next, failure, bars) = (AtomicUsize::new(0), OnceLock::new(), MultiProgress::new());
    let ended: Vec<_> = plans.iter().map(|_| OnceLock::new()).collect();
    let work = || {
        while let Some((plan, slot)) = plans.iter().zip(&ended).nth(next.fetch_add(1, Relaxed)) {
            match plan.run(trace, &bars, || failure.get().is_some()) {
                Ok(Some(scenario)) => {
                    if plans.len() > 1 {
                        // The other runs are worth finishing even if nobody reads this.
                        let line = summary::headline(trace, &scenario);
                        _ = bars.suspend(|| writeln!(io::stderr(), "{line}"));
                    }
                    _ = slot.set(scenario);
                }
                Ok(None) => return,
                Err(error) => _ = failure.set(error),
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads.get().min(plans.len()) {
            // If the system has no more threads, those that it has given do the work.
            _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    match failure.into_inner() {
        Some(error) => Err(error),
        None => Ok(ended.into_iter().filter_map(OnceLock::into_inner).collect()),
    }
}

impl Plan {
    fn run<'a>(
        &self,
        trace: &'a Trace,
        bars: &MultiProgress,
        is_stopped: impl Fn() -> bool,
    ) -> Result<Option<Scenario<'a>>, String> {
        let mut progress = Progress::new(bars, &self.label, trace.job_count());
        let run = trace.run_until_stopped(&self.policy, |ended| {
            progress.show(ended);
            if is_stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let run = run.map_err(|error| match &self.name {
            Some(name) => format!("under {name}: {error}"),
            None => error.to_string(),
        })?;
        Ok(run.map(|run| Scenario { label: self.label.clone(), policy: self.name.clone(), run }))
    }
}
