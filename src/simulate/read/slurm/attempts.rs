//! Keeps one row for each run of a job, where exports overlap.

use std::collections::{HashMap, HashSet, hash_map};
use std::time::Duration;

use crate::simulate::read::draft::{Draft, Entry};

const LISTED_TWICE: &str = "listed twice";

/// One run of a job. Slurm uses an id again for a job that is requeued, and once its ids wrap around.
#[derive(PartialEq, Eq, Hash)]
pub struct Attempt {
    pub id: Box<str>,
    pub submit: Duration,
    pub start: Option<Duration>,
}

#[derive(Default)]
pub struct Attempts {
    rows: Vec<Listed>,
    positions: HashMap<Attempt, usize>,
    repeats: usize,
}

struct Listed {
    entry: Entry,
    is_live: bool,
}

impl Listed {
    /// Of two rows for one run, the greater was exported later.
    fn progress(&self) -> Option<(bool, Duration)> {
        self.entry.job.as_ref().ok().map(|job| (!self.is_live, job.duration))
    }
}

impl Attempts {
    /// A row without an `attempt` is taken for no other.
    pub fn add(&mut self, attempt: Option<Attempt>, is_live: bool, entry: Entry) {
        let row = Listed { entry, is_live };
        match attempt.map(|attempt| self.positions.entry(attempt)) {
            Some(hash_map::Entry::Occupied(position)) => {
                let known = &mut self.rows[*position.get()];
                if row.progress() > known.progress() {
                    *known = row;
                }
                self.repeats += 1;
                return;
            }
            Some(hash_map::Entry::Vacant(position)) => _ = position.insert(self.rows.len()),
            None => {}
        }
        self.rows.push(row);
    }

    pub fn finish(mut self, draft: &mut Draft) {
        // A job that still waited at one export has a start in the next.
        let started = self.positions.keys().filter(|attempt| attempt.start.is_some());
        let started: HashSet<_> = started.map(|attempt| (&attempt.id, attempt.submit)).collect();
        for (attempt, &position) in &self.positions {
            if attempt.start.is_none() && started.contains(&(&attempt.id, attempt.submit)) {
                self.rows[position].entry.job = Err(LISTED_TWICE);
            }
        }
        (0..self.repeats).for_each(|_| draft.skip(LISTED_TWICE));
        self.rows.into_iter().for_each(|row| draft.add(row.entry));
    }
}
