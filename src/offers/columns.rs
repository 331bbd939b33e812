//! Hands out the columns that filters are kept under, and counts the filters in each.
//!
//! Dropping a member's filters only retires its column. They linger, unread, until they expire or a
//! sweep removes them, and then the column is used again.

use crate::cluster::{Bits, Column};

#[derive(Clone, Default)]
pub(super) struct Columns {
    filters: Vec<u32>,
    free: Vec<Column>,
    pub retired: Bits,
    retired_columns: usize,
    retired_filters: u64,
    pub live_filters: u64,
}

impl Columns {
    pub fn take(&mut self) -> Column {
        self.free.pop().unwrap_or_else(|| {
            self.filters.push(0);
            Column(self.filters.len() as u32 - 1)
        })
    }

    pub fn len(&self) -> usize {
        self.filters.len()
    }

    pub fn filters(&self, column: Column) -> u32 {
        self.filters[column.index()]
    }

    pub fn retire(&mut self, column: Column) {
        let filters = u64::from(self.filters(column));
        if filters == 0 {
            return self.free.push(column);
        }
        self.retired.insert(column.index());
        self.retired_columns += 1;
        self.retired_filters += filters;
        self.live_filters -= filters;
    }

    #[inline]
    pub fn count_filters(&mut self, column: Column, count: u32) {
        self.filters[column.index()] += count;
        self.live_filters += u64::from(count);
    }

    /// Takes note of the filters that a page has dropped, and empties the list.
    pub fn count_dropped(&mut self, dropped: &mut Vec<Column>) {
        let mut live = 0;
        for column in std::mem::take(dropped) {
            self.filters[column.index()] -= 1;
            if !self.retired.get(column.index()) {
                live += 1;
                continue;
            }
            self.retired_filters -= 1;
            if self.filters(column) == 0 {
                self.retired.remove(column.index());
                self.retired_columns -= 1;
                self.free.push(column);
            }
        }
        self.live_filters -= live;
    }

    /// Whether enough lingers to pay for a visit to each of so many agents.
    pub fn need_sweep(&self, agents: usize) -> bool {
        let in_use = self.filters.len() - self.free.len() - self.retired_columns;
        self.retired_filters > self.live_filters + agents as u64
            || self.retired_columns > in_use + 256
    }
}
