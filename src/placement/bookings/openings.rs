//! When each agent will have some amount of one name, behind the whole line.
//!
//! A search for the earliest room reads these few numbers, and mostly those of 64 agents at once. It then
//! needs the outlines of little more than the agents that it books.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Outlines, Scene};
use crate::cluster::{Bits, ChangeMark, Position};
use crate::placement::model::{TaskShape, greatest_need};
use crate::resources::{Amount, Name, UNIT};
use crate::time::{RunTime, Time};

/// So many amounts keep their timetables.
const MOST: usize = 24;

/// The times during which one agent has the amount.
#[derive(Clone, Copy)]
struct Opening {
    /// The first span that a booking cuts short, and one that covers all further such spans.
    gaps: [(Time, Time); 2],
    for_good: Time,
    gained_at: ChangeMark,
}

impl Opening {
    fn of(spans: impl Iterator<Item = Range<Time>>, gained_at: ChangeMark) -> Self {
        let mut this = Self { gaps: [(Time::NEVER, Time(0)); 2], for_good: Time::NEVER, gained_at };
        for (number, span) in spans.enumerate() {
            match span.end {
                Time::NEVER => this.for_good = span.start,
                end => {
                    let gap = &mut this.gaps[number.min(1)];
                    *gap = (gap.0.min(span.start), end);
                }
            }
        }
        this
    }
}

/// The best that any of 64 agents has to offer.
#[derive(Clone, Copy)]
struct Summary {
    first_gap: Time,
    /// How long the longest gap is.
    longest: Time,
    for_good: Time,
    gained_at: ChangeMark,
}

impl Summary {
    fn of(openings: &[Opening]) -> Self {
        let gaps = || openings.iter().flat_map(|opening| opening.gaps);
        Self {
            first_gap: gaps().map(|gap| gap.0).fold(Time::NEVER, Time::min),
            longest: Time(
                gaps().map(|(start, end)| end.0.saturating_sub(start.0)).fold(0, u64::max),
            ),
            for_good: openings.iter().map(|one| one.for_good).fold(Time::NEVER, Time::min),
            gained_at: openings.iter().map(|one| one.gained_at).max().unwrap_or_default(),
        }
    }
}

/// The openings of all agents for one amount.
#[derive(Default)]
pub struct Timetable {
    agents: Vec<Opening>,
    words: Vec<Summary>,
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
        let nothing = Opening::of(std::iter::empty(), mark);
        self.agents.resize(count, nothing);
        self.words.resize(count.div_ceil(64), Summary::of(&[]));
        let known = read.and_then(|read| changes.since(read).zip(changes.gains_since(read)));
        let changed: Bits = match known {
            Some((changed, gained)) => {
                gained.for_each(|position| self.agents[position].gained_at = mark);
                changed.collect()
            }
            None => {
                self.agents.fill(nothing);
                (0..count).collect()
            }
        };
        let mut changed = changed.iter().peekable();
        while let Some(position) = changed.next() {
            let is_open = scene.cluster.masks.open.get(position);
            let spans = is_open.then(|| outlines.spans_with(name, amount, position, scene));
            let opening = &mut self.agents[position];
            *opening = Opening::of(spans.into_iter().flatten(), opening.gained_at);
            let word = position / 64;
            if changed.peek().is_none_or(|next| next / 64 != word) {
                self.words[word] = Summary::of(&self.agents[64 * word..count.min(64 * word + 64)]);
            }
        }
    }

    /// No task of this `duration` can start on the agent earlier, if it starts no earlier than `from`.
    #[inline]
    pub fn bound_on(&self, position: Position, from: Time, duration: RunTime) -> Time {
        let Opening { gaps, for_good, .. } = &self.agents[position];
        let fitting = gaps.iter().find(|(start, end)| from.max(*start) + duration <= *end);
        from.max(fitting.map_or(*for_good, |gap| gap.0))
    }

    /// The same for all the agents of one word of a bitset.
    #[inline]
    pub fn bound_in(&self, word: usize, from: Time, duration: RunTime) -> Time {
        let Summary { first_gap, longest, for_good, .. } = self.words[word];
        from.max(if Time(0) + duration <= longest { first_gap.min(for_good) } else { for_good })
    }

    /// One word of the agents that may have gained room since `mark`.
    pub fn gained_in(&self, word: usize, mark: ChangeMark) -> u64 {
        let agents = self.agents[64 * word..].iter().take(64).enumerate();
        let gained = agents.map(|(bit, opening)| u64::from(opening.gained_at > mark) << bit);
        if self.words[word].gained_at > mark { gained.sum() } else { 0 }
    }
}

#[derive(Default)]
pub struct Openings(FxHashMap<(Name, Amount), Timetable>);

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
        // Needs are rounded down to a power of two units, so that thousands share a timetable.
        let amount = match need / UNIT {
            0 => 1 << need.ilog2(),
            units => UNIT << units.ilog2(),
        };
        let key = (name.clone(), amount);
        if self.0.len() == MOST && !self.0.contains_key(&key) {
            let oldest = self.0.values().map(|known| known.read).min();
            self.0.retain(|_, known| Some(known.read) != oldest);
        }
        let timetable = self.0.entry(key).or_default();
        timetable.catch_up((name, amount), outlines, scene);
        Some(timetable)
    }
}
