//! Shows how far a run has come: as a bar on a terminal, and as an occasional line in a log.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::style::TemplateError;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::report::units::grouped;

const TIME_BETWEEN_LINES: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    jobs: usize,
    /// When to print next, if standard error cannot show a bar.
    next_line: Option<Instant>,
}

impl Progress {
    pub fn new(label: &str, jobs: usize) -> Result<Self, TemplateError> {
        let template = "{prefix:15} {wide_bar} {human_pos}/{human_len} jobs";
        let bar = ProgressBar::new(jobs as u64)
            .with_style(ProgressStyle::with_template(template)?)
            .with_prefix(label.to_owned())
            .with_finish(ProgressFinish::AndClear);
        let next_line = bar.is_hidden().then(|| Instant::now() + TIME_BETWEEN_LINES);
        Ok(Self { bar, jobs, next_line })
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
