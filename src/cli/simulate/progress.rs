//! Shows how far a run has come: as a bar on a terminal, and as an occasional line in a log.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::report::units::grouped;

const TIME_BETWEEN_LINES: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    jobs: usize,
    /// When to print next, if standard error cannot show a bar.
    next_line: Option<Instant>,
}

impl Progress {
    /// Adds a bar to those of the other runs.
    pub fn new(bars: &MultiProgress, label: &str, jobs: usize) -> Self {
        let template = "{prefix:15} {wide_bar} {human_pos}/{human_len} jobs";
        let bar = ProgressBar::new(jobs as u64)
            .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
            .with_prefix(label.to_owned())
            .with_finish(ProgressFinish::AndClear);
        let next_line = bars.is_hidden().then(|| Instant::now() + TIME_BETWEEN_LINES);
        Self { bar: bars.add(bar), jobs, next_line }
    }

    pub fn show(&mut self, ended: usize) {
        match self.next_line {
            None => self.bar.set_position(ended as u64),
            Some(due) if due <= Instant::now() => {
                let [ended, jobs] = [ended, self.jobs].map(|count| grouped(count as f64));
                // The run is worth finishing even if nobody reads its progress.
                let _ = writeln!(io::stderr(), "{}: {ended} of {jobs} jobs", self.bar.prefix());
                self.next_line = Some(Instant::now() + TIME_BETWEEN_LINES);
            }
            Some(_) => {}
        }
    }
}
