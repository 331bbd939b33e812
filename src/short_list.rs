//! A list of a few borrowed things, which allocates only when it grows long.
//!
//! `SmallVec` does that too, but is invariant in its items. A search could then not be narrowed by
//! a bitset that lives for less long than the others.

use std::ops::Deref;

#[derive(Clone, Default)]
pub(crate) enum ShortList<T, const N: usize> {
    #[default]
    Empty,
    /// So many of the items count, and the rest are filler.
    Inline(usize, [T; N]),
    Long(Vec<T>),
}

impl<T: Copy, const N: usize> ShortList<T, N> {
    #[inline(always)]
    pub fn push(&mut self, item: T) {
        match self {
            Self::Empty => *self = Self::Inline(1, [item; N]),
            Self::Inline(len, items) if *len < N => {
                items[*len] = item;
                *len += 1;
            }
            _ => self.make_long().push(item),
        }
    }

    /// It takes no item, which would have to be put in memory on the usual path too.
    #[cold]
    fn make_long(&mut self) -> &mut Vec<T> {
        match self {
            Self::Long(items) => items,
            _ => {
                *self = Self::Long(self.to_vec());
                self.make_long()
            }
        }
    }
}

impl<T, const N: usize> Deref for ShortList<T, N> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match self {
            Self::Empty => &[],
            Self::Inline(len, items) => &items[..*len],
            Self::Long(items) => items,
        }
    }
}

impl<T: Copy, const N: usize> FromIterator<T> for ShortList<T, N> {
    #[inline(always)]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut list = Self::Empty;
        items.into_iter().for_each(|item| list.push(item));
        list
    }
}
