//! The members of a set, such as an agent's GPUs.
//!
//! A short set is some bits over a list that it shares with the set that it was taken from. So giving a
//! task its devices, and taking them back, copies and compares no name.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub(crate) type Member = Arc<str>;

/// Sorted and distinct. The box keeps a pointer to the list one word wide.
struct List(Box<[Member]>);

#[derive(Clone)]
pub(crate) struct Members {
    list: Arc<List>,
    /// Which of a short list are members. All of a longer one are, and this is then 0.
    bits: u64,
}

const SHORT: usize = u64::BITS as usize;

impl Members {
    /// The `members` must be sorted and distinct.
    pub fn from_sorted(members: Vec<Member>) -> Self {
        let bits = if (1..=SHORT).contains(&members.len()) {
            u64::MAX >> (SHORT - members.len())
        } else {
            0
        };
        Self { list: Arc::new(List(members.into())), bits }
    }

    /// The bits mostly tell, and spare a visit to the list.
    #[inline]
    fn is_short(&self) -> bool {
        self.bits != 0 || self.list.0.len() <= SHORT
    }

    #[inline]
    fn with_bits(&self, bits: u64) -> Self {
        Self { list: self.list.clone(), bits }
    }

    #[inline]
    fn shares_bits_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.list, &other.list) && self.is_short()
    }

    #[inline]
    pub fn len(&self) -> usize {
        if self.is_short() { self.bits.count_ones() as usize } else { self.list.0.len() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bits == 0 && self.is_short()
    }

    #[inline]
    pub fn prefetch(&self) {
        crate::prefetch::counts(&*self.list);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> + Clone {
        let is_long = !self.is_short();
        let listed = self.list.0.iter().enumerate();
        listed.filter(move |(at, _)| is_long || self.bits >> at & 1 == 1).map(|(_, member)| member)
    }

    pub fn has(&self, member: &Member) -> bool {
        self.list
            .0
            .binary_search(member)
            .is_ok_and(|at| !self.is_short() || self.bits >> at & 1 == 1)
    }

    /// The members of `other` as bits over this list, if that is short and has them all.
    #[inline]
    fn bits_of(&self, other: &Self) -> Option<u64> {
        if self.shares_bits_with(other) {
            return Some(other.bits);
        }
        let bit = |member| Some(1 << self.list.0.binary_search(member).ok()?);
        self.is_short().then(|| other.iter().map(bit).sum::<Option<u64>>())?
    }

    #[inline]
    pub fn contains(&self, other: &Self) -> bool {
        match self.shares_bits_with(other) {
            true => other.bits & !self.bits == 0,
            false => other.iter().all(|member| self.has(member)),
        }
    }

    /// The union, in one sort however many sets there are.
    pub fn union<'a>(&self, mut others: impl Iterator<Item = &'a Self>) -> Self {
        let mut union = self.clone();
        while let Some(other) = others.next() {
            if let Some(bits) = union.bits_of(other) {
                union.bits |= bits;
            } else if let Some(bits) = other.bits_of(&union) {
                union = other.with_bits(other.bits | bits);
            } else {
                let mut all = Vec::from_iter(union.iter().chain(other.iter()).cloned());
                all.extend(others.flat_map(Self::iter).cloned());
                all.sort();
                all.dedup();
                return Self::from_sorted(all);
            }
        }
        union
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        match self.shares_bits_with(other) {
            true => self.bits |= other.bits,
            false => *self = self.union([other].into_iter()),
        }
    }

    #[inline]
    pub fn subtract(&mut self, other: &Self) {
        match self.shares_bits_with(other) {
            true => self.bits &= !other.bits,
            false => *self = self.minus(other),
        }
    }

    pub fn minus(&self, other: &Self) -> Self {
        if let Some(bits) = self.bits_of(other) {
            return self.with_bits(self.bits & !bits);
        }
        // Tasks take the lowest members, so removing a prefix is the usual case.
        let common =
            self.iter().zip(other.iter()).take_while(|(ours, theirs)| ours == theirs).count();
        let is_prefix = common == other.len();
        Self::from_sorted(
            self.iter().skip(common).filter(|m| is_prefix || !other.has(m)).cloned().collect(),
        )
    }

    /// The first `count` members, or all if there are no more.
    pub fn lowest(&self, count: usize) -> Self {
        if !self.is_short() {
            return Self::from_sorted(self.iter().take(count).cloned().collect());
        }
        let rest = (0..count.min(SHORT)).fold(self.bits, |rest, _| rest & rest.wrapping_sub(1));
        self.with_bits(self.bits & !rest)
    }

    /// Some of its members, which are in order.
    pub fn part(&self, members: Vec<Member>) -> Self {
        let part = Self::from_sorted(members);
        self.bits_of(&part).map_or(part, |bits| self.with_bits(bits))
    }
}

impl PartialEq for Members {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match Arc::ptr_eq(&self.list, &other.list) {
            true => self.bits == other.bits,
            false => self.len() == other.len() && self.iter().eq(other.iter()),
        }
    }
}

impl Eq for Members {}

impl Ord for Members {
    fn cmp(&self, other: &Self) -> Ordering {
        let [ours, theirs] = [self, other].map(|members| members.bits.trailing_zeros());
        match self.shares_bits_with(other) && self.bits != 0 && other.bits != 0 {
            true if self.bits == other.bits || ours != theirs => ours.cmp(&theirs),
            _ => self.iter().cmp(other.iter()),
        }
    }
}

impl PartialOrd for Members {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Members {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.len().hash(state);
        self.iter().for_each(|member| member.hash(state));
    }
}

impl fmt::Debug for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn sets_agree_with_plain_ones_whichever_lists_they_share() {
        let range = |from: usize, to| {
            Members::from_sorted((from..to).map(|n| format!("{n:03}").into()).collect())
        };
        let mut all =
            vec![range(0, 0), range(0, 8), range(3, 5), range(6, 70), range(0, 65), range(60, 200)];
        for whole in all.clone() {
            all.extend([
                whole.lowest(1),
                whole.lowest(64),
                whole.minus(&whole.lowest(2)),
                whole.minus(&range(4, 7)),
            ]);
        }
        let plain = |members: &Members| BTreeSet::from_iter(members.iter().cloned());
        for (a, b) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
            let (ours, theirs) = (plain(a), plain(b));
            assert_eq!((a.len(), a.is_empty()), (ours.len(), ours.is_empty()));
            assert_eq!((a == b, a.cmp(b)), (ours == theirs, ours.cmp(&theirs)));
            assert_eq!(a.contains(b), ours.is_superset(&theirs));
            assert!(a.minus(b).iter().eq(ours.difference(&theirs)));
            assert!(a.union([b, a].into_iter()).iter().eq(ours.union(&theirs)));
            assert!(a.lowest(b.len()).iter().eq(ours.iter().take(b.len())));
        }
    }
}
