//! The decline filters on one agent.
//!
//! Whether a filter contains each part of the agent's ledger is worked out when either changes, and
//! kept as bits. A round then asks "is this offer filtered?" without looking at any resource.

use smallvec::SmallVec;

use super::{Bits, Parts, RefuserStore, StoredRefusers};
use crate::resources::Resources;
use crate::time::Time;
use crate::{Limits, prefetch};

/// Whose a filter is. A member moves to a fresh column when its filters are dropped, so dropping
/// them touches no agent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Column(pub u32);

impl Column {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Twelve bytes: a deadline of 56 bits, the index of a refusal in 18, and a column in 22.
#[derive(Clone, Copy)]
struct Filter([u32; 3]);

const MAX_REFUSALS: usize = 1 << 18;

impl Filter {
    fn new(deadline: Time, column: Column, refusal: usize) -> Self {
        let bits = u128::from(deadline.0) << 40 | (refusal as u128) << 22 | u128::from(column.0);
        Self([bits as u32, (bits >> 32) as u32, (bits >> 64) as u32])
    }

    fn deadline(self) -> Time {
        Time(u64::from(self.0[2]) << 24 | u64::from(self.0[1] >> 8))
    }

    fn refusal(self) -> usize {
        ((self.0[1] & 0xff) << 10 | self.0[0] >> 22) as usize
    }

    fn column(self) -> Column {
        Column(self.0[0] & ((1 << 22) - 1))
    }
}

/// Resources that some filters refuse. The slot is free while `users` is zero.
#[derive(Clone, Default)]
struct Refusal {
    resources: Resources,
    covers: Parts,
    users: u32,
}

/// The filters as rows of bits by column, one row for each set of parts that some filter covers.
#[derive(Clone, Default)]
struct Rows {
    by_cover: SmallVec<[(Parts, Bits); 1]>,
    /// Two filters share a bit, so removing a filter cannot simply clear its own.
    doubled: bool,
}

impl Rows {
    fn row(&mut self, covers: Parts) -> &mut Bits {
        let found = self.by_cover.iter().position(|row| row.0 == covers).unwrap_or_else(|| {
            self.by_cover.push((covers, Bits::default()));
            self.by_cover.len() - 1
        });
        &mut self.by_cover[found].1
    }

    fn insert(&mut self, covers: Parts, column: Column) {
        let row = self.row(covers);
        let doubled = row.get(column.index());
        row.insert(column.index());
        self.doubled |= doubled;
    }
}

/// Fewer filters than this are as quick to scan as rows are to keep.
const DENSE: usize = 24;

#[derive(Clone, Default)]
pub(crate) struct Filters {
    /// By deadline. The first `expired` are gone, and are moved out when they are many.
    list: Vec<Filter>,
    expired: u32,
    refusals: SmallVec<[Refusal; 1]>,
    rows: Option<Box<Rows>>,
    /// At least the columns in the list, modulo 128, which spares most scans of it.
    signature: [u64; 2],
}

impl Filters {
    #[inline]
    fn live(&self) -> &[Filter] {
        &self.list[self.expired as usize..]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.list.len() - self.expired as usize
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.list.get(self.expired as usize).map_or(Time::NEVER, |filter| filter.deadline())
    }

    /// Prefetches what expiry and searches read first.
    #[inline(always)]
    pub fn prefetch_oldest(&self) {
        prefetch::line(self.list.as_ptr().wrapping_add(self.expired as usize));
        self.rows.iter().for_each(|rows| prefetch::line(&**rows));
    }

    /// Prefetches what a new filter writes to.
    #[inline(always)]
    pub fn prefetch_newest(&self) {
        prefetch::line(self.list.as_ptr().wrapping_add(self.list.len()).wrapping_sub(1));
        prefetch::end(&self.list);
        self.rows.iter().for_each(|rows| prefetch::line(&**rows));
    }

    /// Prefetches the first row, once either of the above has brought in its address.
    #[inline(always)]
    pub fn prefetch_row(&self) {
        let first = self.rows.as_ref().and_then(|rows| rows.by_cover.first());
        first.into_iter().for_each(|row| row.1.prefetch());
    }

    /// Soonest deadline first.
    pub fn iter(&self) -> impl Iterator<Item = (Column, Time, &Resources)> {
        let entry = |f: &Filter| (f.column(), f.deadline(), &self.refusals[f.refusal()].resources);
        self.live().iter().map(entry)
    }

    /// Columns that refuse `parts`, though not always all of them, if there are rows.
    #[inline]
    pub fn row(&self, parts: Parts) -> Option<&Bits> {
        self.rows.as_ref()?.by_cover.iter().find(|row| row.0.contains(parts)).map(|row| &row.1)
    }

    /// Whether one filter of `column` contains all of `parts`.
    #[inline]
    pub fn refuse_parts(&self, column: Column, parts: Parts) -> bool {
        self.may_have(column) && self.look_up(column, parts)
    }

    /// Copies the columns that refuse `parts` to `store`.
    #[inline(always)]
    pub fn copy_refusers(&self, parts: Parts, store: &mut RefuserStore) -> StoredRefusers {
        match (&self.rows, &self.refusals[..]) {
            (Some(rows), _) => {
                let refusing = rows.by_cover.iter().filter(|row| row.0.contains(parts));
                store.add_union(refusing.map(|row| &row.1))
            }
            (None, [only]) if only.covers.contains(parts) => {
                store.add_list(self.live().iter().map(|filter| filter.column()))
            }
            (None, refusals) => {
                let refuses = |filter: &&Filter| refusals[filter.refusal()].covers.contains(parts);
                store.add_list(self.live().iter().filter(refuses).map(|filter| filter.column()))
            }
        }
    }

    #[inline]
    fn may_have(&self, column: Column) -> bool {
        self.signature[column.index() / 64 % 2] >> (column.0 % 64) & 1 == 1
    }

    #[inline]
    fn sign(signature: &mut [u64; 2], column: Column) {
        signature[column.index() / 64 % 2] |= 1 << (column.0 % 64);
    }

    #[inline]
    fn look_up(&self, column: Column, parts: Parts) -> bool {
        match &self.rows {
            Some(rows) => {
                rows.by_cover.iter().any(|row| row.0.contains(parts) && row.1.get(column.index()))
            }
            None => {
                let mut filters = self.live().iter();
                while let Some(filter) = filters.find(|filter| filter.column() == column) {
                    if self.refusals[filter.refusal()].covers.contains(parts) {
                        return true;
                    }
                }
                false
            }
        }
    }

    /// The deadlines of the filters of `column` that contain `offer`.
    pub fn refusing(&self, column: Column, offer: &Resources) -> impl Iterator<Item = Time> {
        let filters = self.refuse_parts(column, Parts::NONE).then(|| self.of(column));
        let refuses = |filter: &Filter| self.refusals[filter.refusal()].resources.contains(offer);
        filters.into_iter().flatten().filter(refuses).map(Filter::deadline)
    }

    fn of(&self, column: Column) -> impl Iterator<Item = Filter> {
        self.live().iter().copied().filter(move |filter| filter.column() == column)
    }

    /// Adds a filter. The columns of any that make way for it go to `dropped`.
    #[inline(always)]
    pub fn insert(
        &mut self,
        (column, deadline): (Column, Time),
        (refused, covers): (&Resources, Parts),
        dropped: &mut Vec<Column>,
    ) {
        if self.len() >= Limits::FILTERS_PER_AGENT {
            self.make_way(column, dropped);
        }
        let refusal = match self.refusals.first_mut() {
            Some(first) if first.covers == covers && first.resources.is_same(refused) => {
                first.users += 1;
                0
            }
            _ => self.use_refusal(refused, covers),
        };
        if self.list.len() == self.list.capacity() {
            self.make_room();
        }
        let filter = Filter::new(deadline, column, refusal);
        self.list.push(filter);
        let live = &mut self.list[self.expired as usize..];
        let (count, mut at) = (live.len(), live.len() - 1);
        while at > 0 && live[at - 1].deadline() > deadline {
            live[at] = live[at - 1];
            at -= 1;
        }
        live[at] = filter;
        Self::sign(&mut self.signature, column);
        match &mut self.rows {
            Some(rows) => rows.insert(covers, column),
            None if count.is_multiple_of(DENSE) => self.rebuild_rows(),
            None => {}
        }
    }

    #[inline(never)]
    fn make_room(&mut self) {
        self.compact();
        // Doubling a long list would waste up to twelve bytes a filter.
        let count = self.list.len();
        if self.list.capacity() - count <= count / 8 {
            self.list.reserve_exact(if count < 64 { (count / 2).max(10) } else { count / 4 });
        }
    }

    fn compact(&mut self) {
        if self.expired > 0 {
            self.list.drain(..std::mem::take(&mut self.expired) as usize);
            self.signature = [0; 2];
            self.list.iter().for_each(|filter| Self::sign(&mut self.signature, filter.column()));
        }
    }

    #[inline(never)]
    fn make_way(&mut self, column: Column, dropped: &mut Vec<Column>) {
        if self.refuse_parts(column, Parts::NONE)
            && self.of(column).count() >= Limits::FILTERS_PER_AGENT
        {
            let mut is_first = true;
            self.retain(|other| other != column || !std::mem::take(&mut is_first), dropped);
        }
        while self.refusals.len() == MAX_REFUSALS && self.refusals.iter().all(|r| r.users > 0) {
            self.expire(Time(self.next_deadline().0 + 1), dropped);
        }
    }

    #[inline(never)]
    fn use_refusal(&mut self, refused: &Resources, covers: Parts) -> usize {
        // An agent is mostly refused as it was last time, so a short search finds the twin.
        let mut recent = self.refusals.iter().enumerate().rev().take(8);
        let is_twin = |r: &Refusal| r.resources.is_same(refused) || r.resources == *refused;
        let twin = recent.find(|(_, r)| r.covers == covers && is_twin(r)).map(|(index, _)| index);
        let index =
            twin.or_else(|| self.refusals.iter().position(|r| r.users == 0)).unwrap_or_else(|| {
                self.refusals.push(Refusal::default());
                self.refusals.len() - 1
            });
        if twin.is_none() {
            self.refusals[index] = Refusal { resources: refused.clone(), covers, users: 0 };
        }
        self.refusals[index].users += 1;
        index
    }

    /// Drops the filters whose deadline is before `now`.
    #[inline]
    pub fn expire(&mut self, now: Time, dropped: &mut Vec<Column>) {
        let mut is_refusal_freed = false;
        while let Some(filter) = self.list.get(self.expired as usize).filter(|f| f.deadline() < now)
        {
            self.expired += 1;
            let refusal = &mut self.refusals[filter.refusal()];
            refusal.users -= 1;
            is_refusal_freed |= refusal.users == 0;
            dropped.push(filter.column());
            if let Some(rows) = &mut self.rows {
                rows.row(refusal.covers).remove(filter.column().index());
            }
        }
        if self.rows.as_ref().is_some_and(|rows| rows.doubled || self.len() < DENSE / 2) {
            self.rebuild_rows();
        }
        if is_refusal_freed || self.list.capacity() > 4 * self.len() + 64 {
            self.trim();
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Column) -> bool, dropped: &mut Vec<Column>) {
        let before = dropped.len();
        self.compact();
        self.list.retain(|filter| {
            let kept = keep(filter.column());
            if !kept {
                self.refusals[filter.refusal()].users -= 1;
                dropped.push(filter.column());
            }
            kept
        });
        if dropped.len() > before {
            self.rebuild_rows();
            self.trim();
        }
    }

    fn trim(&mut self) {
        let used = self.refusals.iter().rposition(|r| r.users > 0).map_or(0, |last| last + 1);
        self.refusals.truncate(used);
        if self.list.capacity() > 4 * self.len() + 64 {
            self.compact();
            self.list.shrink_to(2 * self.len());
        }
    }

    /// Works out afresh which parts each filter contains, after the ledger has changed.
    pub fn match_parts(&mut self, covers: impl Fn(&Resources) -> Parts) {
        let mut changed = false;
        for refusal in self.refusals.iter_mut().filter(|refusal| refusal.users > 0) {
            let covers = covers(&refusal.resources);
            changed |= std::mem::replace(&mut refusal.covers, covers) != covers;
        }
        if changed && self.rows.is_some() {
            self.rebuild_rows();
        }
    }

    fn rebuild_rows(&mut self) {
        // A row may take up to 32 bytes for each filter, so that memory follows the filters.
        let widest = self.live().iter().map(|filter| filter.column().index()).max();
        let is_worth = self.len() >= DENSE.max(widest.unwrap_or(0) / 256);
        self.rows = is_worth.then(|| {
            let mut rows = Box::<Rows>::default();
            for filter in self.live() {
                rows.insert(self.refusals[filter.refusal()].covers, filter.column());
            }
            rows
        });
    }

    /// Whether the counts, the order and the rows follow from the filters.
    pub fn is_consistent(&self, covers: Option<impl Fn(&Resources) -> Parts>) -> bool {
        let mut users = vec![0; self.refusals.len()];
        let mut expected = Rows::default();
        for filter in self.live() {
            users[filter.refusal()] += 1;
            expected.insert(self.refusals[filter.refusal()].covers, filter.column());
        }
        let mut live = self.refusals.iter().filter(|refusal| refusal.users > 0);
        let bits = |rows: &Rows| -> std::collections::BTreeSet<_> {
            rows.by_cover.iter().flat_map(|(c, row)| row.iter().map(|bit| (*c, bit))).collect()
        };
        self.live().iter().is_sorted_by_key(|filter| filter.deadline())
            && self.live().iter().all(|filter| self.refuse_parts(filter.column(), Parts::NONE))
            && self.refusals.iter().map(|refusal| refusal.users).eq(users)
            && covers.is_none_or(|covers| live.all(|r| r.covers == covers(&r.resources)))
            && self.rows.as_ref().is_none_or(|rows| bits(rows) == bits(&expected))
    }
}
