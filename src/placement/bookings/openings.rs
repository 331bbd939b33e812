//! When each agent will have some amount of one name, behind the whole line.
//!
//! A search for the earliest room reads these few numbers, and mostly those of 64 agents at once. It then
//! needs the outlines of little more than the agents that it books.

use std::ops::Range;

use super::{Outlines, Scene};
use crate::cluster::{ChangeMark, Position, ones};
use crate::placement::model::{TaskShape, greatest_need};
use crate::recent::Recent;
use crate::resources::{Amount, Name, UNIT};
use crate::time::{RunTime, Time};

/// So many amounts keep their timetables.
const MOST: usize = 48;

/// A need is rounded down to so many leading binary digits. With fewer, agents often seem ready before they are.
const BINARY_DIGITS: u32 = 3;

/// The first span that a booking cuts short, and one that covers all further such spans.
type Gaps = [(Time, Time); 2];

const NO_GAPS: Gaps = [(Time::NEVER, Time(0)); 2];

/// When each of 64 agents has the amount: in its gaps, and then for good.
#[derive(Clone)]
struct Word {
    for_good: [Time; 64],
    has_gaps: u64,
    gaps: [Gaps; 64],
    gained_at: [ChangeMark; 64],
}

impl Word {
    const NOTHING: Self = Self {
        for_good: [Time::NEVER; _],
        has_gaps: 0,
        gaps: [NO_GAPS; _],
        gained_at: [ChangeMark::FIRST; _],
    };

    #[inline(always)]
    fn bound_on(&self, bit: usize, from: Time, duration: RunTime) -> Time {
        if self.has_gaps >> bit & 1 == 1 {
            for (start, end) in self.gaps[bit] {
                if from.max(start) + duration <= end {
                    return from.max(start);
                }
            }
        }
        from.max(self.for_good[bit])
    }

    fn set(&mut self, bit: usize, spans: impl Iterator<Item = Range<Time>>) {
        (self.for_good[bit], self.has_gaps) = (Time::NEVER, self.has_gaps & !(1 << bit));
        for (number, span) in spans.enumerate() {
            match (span.end, number) {
                (Time::NEVER, _) => self.for_good[bit] = span.start,
                (end, 0) => {
                    (self.gaps[bit], self.has_gaps) =
                        ([(span.start, end), NO_GAPS[1]], self.has_gaps | 1 << bit)
                }
                (end, _) => self.gaps[bit][1] = (self.gaps[bit][1].0.min(span.start), end),
            }
        }
    }
}

/// The best that any agent of a word has to offer.
#[derive(Clone, Copy, Default)]
struct Summary {
    first_gap: Time,
    /// How long the longest gap is.
    longest: Time,
    for_good: Time,
    gained_at: ChangeMark,
}

impl Summary {
    fn follow(&mut self, word: &Word) {
        (self.first_gap, self.longest) = (Time::NEVER, Time(0));
        for bit in ones(0, word.has_gaps) {
            for (start, end) in word.gaps[bit] {
                self.first_gap = self.first_gap.min(start);
                self.longest = self.longest.max(Time(end.0.saturating_sub(start.0)));
            }
        }
        self.for_good = word.for_good.iter().copied().fold(Time::NEVER, Time::min);
    }
}

/// The openings of all agents for one amount.
#[derive(Default)]
pub struct Timetable {
    words: Vec<Word>,
    summaries: Vec<Summary>,
    read: Option<ChangeMark>,
}

impl Timetable {
    fn catch_up(
        &mut self,
        (name, amount): (&Name, Amount),
        outlines: &mut Outlines,
        scene: Scene<'_>,
    ) {
        let (changes, count) = (&scene.cluster.changes, scene.cluster.pages.len());
        let (read, mark) = (self.read.replace(changes.mark()), changes.mark());
        if read == Some(mark) {
            return;
        }
        self.words.resize(count.div_ceil(64), Word::NOTHING);
        self.summaries.resize(count.div_ceil(64), Summary::default());
        let mut note_gain = |position: Position| {
            self.words[position / 64].gained_at[position % 64] = mark;
            self.summaries[position / 64].gained_at = mark;
        };
        let mut changed =
            match read.and_then(|read| changes.since(read).zip(changes.gains_since(read))) {
                Some((changed, gained)) => {
                    gained.for_each(note_gain);
                    Vec::from_iter(changed)
                }
                None => Vec::from_iter((0..count).inspect(|&position| note_gain(position))),
            };
        changed.sort_unstable();
        changed.dedup();
        for positions in changed.chunk_by(|a, b| a / 64 == b / 64) {
            let word = &mut self.words[positions[0] / 64];
            for &position in positions {
                let is_open = scene.cluster.masks.open.get(position);
                let spans = is_open.then(|| outlines.spans_with(name, amount, position, scene));
                word.set(position % 64, spans.into_iter().flatten());
            }
            self.summaries[positions[0] / 64].follow(word);
        }
    }

    /// No task of this `duration` can start on the agent earlier, if it starts no earlier than `from`.
    #[inline]
    pub fn bound_on(&self, position: Position, from: Time, duration: RunTime) -> Time {
        self.words[position / 64].bound_on(position % 64, from, duration)
    }

    /// The same for each agent of one word of a bitset, by its bit.
    #[inline]
    pub fn bounds_in(&self, word: usize, from: Time, duration: RunTime) -> impl Fn(usize) -> Time {
        let word = &self.words[word];
        move |bit| word.bound_on(bit % 64, from, duration)
    }

    /// The least of those is no earlier than this.
    #[inline]
    pub fn bound_in(&self, word: usize, from: Time, duration: RunTime) -> Time {
        let Summary { first_gap, longest, for_good, .. } = self.summaries[word];
        from.max(if Time(0) + duration <= longest { first_gap.min(for_good) } else { for_good })
    }

    /// One word of the agents that may have gained room since `mark`.
    pub fn gained_in(&self, word: usize, mark: ChangeMark) -> u64 {
        let agents = self.words[word].gained_at.iter().enumerate();
        let gained = agents.map(|(bit, &gained_at)| u64::from(gained_at > mark) << bit);
        if self.summaries[word].gained_at > mark { gained.sum() } else { 0 }
    }
}

#[derive(Default)]
pub struct Openings(Recent<(Name, Amount), Timetable, MOST>);

impl Openings {
    /// A timetable for no more than a task needs. There is none unless it needs some name that is outlined.
    pub fn for_task(
        &mut self,
        shape: &TaskShape,
        outlines: &mut Outlines,
        scene: Scene<'_>,
    ) -> Option<&Timetable> {
        let outlined = shape.amounts().filter(|&(name, need)| need > 0 && outlines.has(name));
        let (name, need) = greatest_need(outlined, scene.cluster)?;
        // Needs are rounded down, so that thousands share a timetable.
        let digits =
            |amount: Amount, kept: u32| amount & -(1 << amount.ilog2().saturating_sub(kept - 1));
        let amount = match need / UNIT {
            0 => digits(need, 1),
            units => UNIT * digits(units, BINARY_DIGITS),
        };
        let timetable = self.0.entry((name.clone(), amount));
        timetable.catch_up((name, amount), outlines, scene);
        Some(timetable)
    }
}
