//! Copies of who has filtered which agent, side by side, so that reading them follows no pointer.

use super::bits::{BLOCK_BITS, Block};
use super::{Bits, Column};
use crate::prefetch;

/// The columns whose filters refuse one possible offer.
#[derive(Clone, Copy)]
pub(crate) enum Refusers<'a> {
    Listed(&'a [Column]),
    Row(Row<'a>),
}

/// A set of columns, as bits.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a>(pub(super) &'a [Block]);

impl Row<'_> {
    #[inline]
    pub fn contains(self, column: Column) -> bool {
        let index = column.index();
        self.0.get(index / BLOCK_BITS).is_some_and(|block| block[index % BLOCK_BITS])
    }
}

/// Where a [`RefuserStore`] has put one set of columns.
#[derive(Clone, Copy)]
pub(crate) struct StoredRefusers {
    start: u32,
    len: u16,
    is_row: bool,
}

#[derive(Default)]
pub(crate) struct RefuserStore {
    listed: Vec<Column>,
    rows: Vec<Block>,
}

impl RefuserStore {
    /// Makes room for the lists of so many agents, if they have a few filters each.
    pub fn for_agents(agents: usize) -> Self {
        Self { listed: Vec::with_capacity(16 * agents), rows: Vec::new() }
    }

    /// An agent with too many `columns` for a `u16` keeps rows instead.
    #[inline(always)]
    pub(super) fn add_list(&mut self, columns: impl Iterator<Item = Column>) -> StoredRefusers {
        let start = self.listed.len();
        prefetch::ahead(&self.listed);
        self.listed.extend(columns);
        let len = (self.listed.len() - start) as u16;
        StoredRefusers { start: start as u32, len, is_row: false }
    }

    pub(super) fn add_union<'a>(&mut self, rows: impl Iterator<Item = &'a Bits>) -> StoredRefusers {
        let start = self.rows.len();
        for row in rows {
            let (common, further) = row.0.split_at(row.0.len().min(self.rows.len() - start));
            self.rows[start..].iter_mut().zip(common).for_each(|(ours, theirs)| *ours |= theirs);
            self.rows.extend_from_slice(further);
        }
        StoredRefusers { start: start as u32, len: (self.rows.len() - start) as u16, is_row: true }
    }

    #[inline(always)]
    pub fn get(&self, stored: StoredRefusers) -> Refusers<'_> {
        let range = stored.start as usize..stored.start as usize + usize::from(stored.len);
        match stored.is_row {
            true => Refusers::Row(Row(&self.rows[range])),
            false => Refusers::Listed(&self.listed[range]),
        }
    }
}
