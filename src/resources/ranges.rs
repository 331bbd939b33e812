//! Sets of whole numbers, such as ports, kept as sorted ranges.
//!
//! A few ranges are one slice. Many are a balanced tree of such slices, and a changed value shares
//! all but one path of that tree with the original. Taking or returning a port therefore costs the
//! logarithm of the number of ranges.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use super::quantity::Amount;

/// An inclusive range.
pub(crate) type Span = (u64, u64);

/// The most ranges in a leaf. Copying this many costs about as much as one more level of the tree.
const LEAF_SPANS: usize = 32;

/// Ranges that are sorted, disjoint and not adjacent. Equal values may differ in shape.
#[derive(Clone)]
pub(crate) enum Ranges {
    Leaf(Arc<[Span]>),
    Branch(Arc<Branch>),
}

/// Two sides that are not empty, and whose heights differ by at most one.
pub(crate) struct Branch {
    left: Ranges,
    right: Ranges,
    /// The lowest and the highest number.
    bounds: Span,
    count: Amount,
    height: u8,
}

impl Ranges {
    /// The union of ranges that come in any order and may overlap.
    pub fn new(spans: Vec<Span>) -> Self {
        Self::from(&merged(spans)[..])
    }

    /// The ranges in order.
    pub fn iter(&self) -> impl Iterator<Item = Span> {
        let (mut next, mut later) = (Some(self), SmallVec::<[&Self; 16]>::new());
        let leaves = std::iter::from_fn(move || {
            let mut node = next.take().or_else(|| later.pop())?;
            loop {
                match node {
                    Self::Leaf(spans) => return Some(&**spans),
                    Self::Branch(branch) => {
                        later.push(&branch.right);
                        node = &branch.left;
                    }
                }
            }
        });
        leaves.flatten().copied()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Leaf(spans) if spans.is_empty())
    }

    /// How many numbers the ranges cover.
    #[inline]
    pub fn count(&self) -> Amount {
        match self {
            Self::Leaf(spans) => {
                // Disjoint ranges cannot overflow this sum, since each adds one less than it covers.
                let widths: u64 = spans.iter().map(|(low, high)| high - low).sum();
                Amount::from(widths) + spans.len() as Amount
            }
            Self::Branch(branch) => branch.count,
        }
    }

    pub fn contains(&self, other: &Self) -> bool {
        match other {
            Self::Leaf(spans) => spans
                .iter()
                .all(|&(low, high)| self.span_at(low).is_some_and(|span| high <= span.1)),
            Self::Branch(branch) => {
                self.is_same(other) || self.contains(&branch.left) && self.contains(&branch.right)
            }
        }
    }

    /// The lowest `count` numbers, or all if there are fewer.
    pub fn lowest(&self, mut count: Amount) -> Self {
        match self {
            Self::Leaf(spans) => {
                let taken = spans.iter().map_while(|&(low, high)| {
                    let width = count.min(Amount::from(high - low) + 1);
                    count -= width;
                    (width > 0).then(|| (low, low + (width - 1) as u64))
                });
                Self::Leaf(taken.collect())
            }
            Self::Branch(branch) => match count - branch.left.count() {
                ..=0 => branch.left.lowest(count),
                rest => Self::concat(branch.left.clone(), branch.right.lowest(rest)),
            },
        }
    }

    pub fn minus(&self, other: &Self) -> Self {
        match other {
            Self::Leaf(holes) => self.without(holes),
            Self::Branch(branch) if self.overlapping(&[branch.bounds]).is_empty() => self.clone(),
            Self::Branch(branch) => self.minus(&branch.left).minus(&branch.right),
        }
    }

    /// The union of any number of values. Its cost depends little on the size of the largest.
    pub fn union<'a>(first: &'a Self, others: impl Iterator<Item = &'a Self>) -> Self {
        let (mut largest, mut added) = (first, Vec::new());
        for mut other in others {
            if other.height() > largest.height() {
                std::mem::swap(&mut largest, &mut other);
            }
            other.append_to(&mut added);
        }
        if let Self::Leaf(spans) = largest {
            added.extend_from_slice(spans);
            return Self::new(added);
        }
        // Each added range absorbs the ranges that it touches, and then replaces them.
        for (low, high) in &mut added {
            *low = largest.span_at(low.saturating_sub(1)).map_or(*low, |span| span.0);
            *high = largest.span_at(high.saturating_add(1)).map_or(*high, |span| span.1);
        }
        let added = merged(added);
        largest.without(&added).with(&added)
    }

    fn append_to(&self, all: &mut Vec<Span>) {
        match self {
            Self::Leaf(spans) => all.extend_from_slice(spans),
            Self::Branch(_) => all.extend(self.iter()),
        }
    }

    /// The range that covers `number`.
    fn span_at(&self, number: u64) -> Option<Span> {
        match self {
            Self::Leaf(spans) => {
                let found = spans.get(spans.partition_point(|span| span.1 < number));
                found.copied().filter(|span| span.0 <= number)
            }
            Self::Branch(branch) if number <= branch.left.bounds().1 => branch.left.span_at(number),
            Self::Branch(branch) => branch.right.span_at(number),
        }
    }

    /// Those of the sorted `spans` that reach between this value's lowest and highest number.
    fn overlapping<'a>(&self, spans: &'a [Span]) -> &'a [Span] {
        if self.is_empty() {
            return &[];
        }
        let (low, high) = self.bounds();
        let spans = &spans[spans.partition_point(|span| span.1 < low)..];
        &spans[..spans.partition_point(|span| span.0 <= high)]
    }

    /// Removes the sorted `holes`.
    fn without(&self, holes: &[Span]) -> Self {
        match (self, self.overlapping(holes)) {
            (_, []) => self.clone(),
            (Self::Leaf(spans), holes) => Self::from(&subtract(spans, holes)[..]),
            (Self::Branch(branch), holes) => {
                Self::concat(branch.left.without(holes), branch.right.without(holes))
            }
        }
    }

    /// Inserts the sorted `added`, none of which touches a range that is here.
    fn with(&self, added: &[Span]) -> Self {
        match self {
            _ if added.is_empty() => self.clone(),
            Self::Leaf(spans) => Self::new([spans, added].concat()),
            Self::Branch(branch) => {
                let middle = branch.right.bounds().0;
                let (lower, upper) = added.split_at(added.partition_point(|span| span.0 < middle));
                Self::concat(branch.left.with(lower), branch.right.with(upper))
            }
        }
    }

    /// Joins two trees of any heights into a balanced one. All of `left` is below `right`.
    fn concat(left: Self, right: Self) -> Self {
        match (&left, &right) {
            _ if left.is_empty() => right,
            _ if right.is_empty() => left,
            (Self::Leaf(a), Self::Leaf(b)) if a.len() + b.len() <= LEAF_SPANS => {
                Self::Leaf(a.iter().chain(&**b).copied().collect())
            }
            (Self::Branch(tall), _) if tall.height > right.height() + 1 => {
                Self::rotated(tall.left.clone(), Self::concat(tall.right.clone(), right))
            }
            (_, Self::Branch(tall)) if tall.height > left.height() + 1 => {
                Self::rotated(Self::concat(left, tall.left.clone()), tall.right.clone())
            }
            _ => Self::branch(left, right),
        }
    }

    /// Joins two trees whose heights differ by at most two, with the rotations of an AVL tree.
    fn rotated(left: Self, right: Self) -> Self {
        let pair = |left: &Self, right: &Self| Self::branch(left.clone(), right.clone());
        match (&left, &right) {
            (Self::Branch(tall), _) if tall.height > right.height() + 1 => match &tall.right {
                Self::Branch(inner) if inner.height > tall.left.height() => {
                    Self::branch(pair(&tall.left, &inner.left), pair(&inner.right, &right))
                }
                inner => Self::branch(tall.left.clone(), pair(inner, &right)),
            },
            (_, Self::Branch(tall)) if tall.height > left.height() + 1 => match &tall.left {
                Self::Branch(inner) if inner.height > tall.right.height() => {
                    Self::branch(pair(&left, &inner.left), pair(&inner.right, &tall.right))
                }
                inner => Self::branch(pair(&left, inner), tall.right.clone()),
            },
            _ => Self::branch(left, right),
        }
    }

    fn branch(left: Self, right: Self) -> Self {
        debug_assert!(left.height().abs_diff(right.height()) <= 1);
        Self::Branch(Arc::new(Branch {
            bounds: (left.bounds().0, right.bounds().1),
            count: left.count() + right.count(),
            height: left.height().max(right.height()) + 1,
            left,
            right,
        }))
    }

    /// The lowest and the highest number of a value that is not empty.
    fn bounds(&self) -> Span {
        match self {
            Self::Leaf(spans) => (spans[0].0, spans[spans.len() - 1].1),
            Self::Branch(branch) => branch.bounds,
        }
    }

    fn height(&self) -> u8 {
        match self {
            Self::Leaf(_) => 0,
            Self::Branch(branch) => branch.height,
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Branch(a), Self::Branch(b)) if Arc::ptr_eq(a, b))
    }
}

/// Sorts ranges, and joins those that overlap or are adjacent.
fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort();
    spans.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1.saturating_add(1);
        if touches {
            kept.1 = kept.1.max(next.1);
        }
        touches
    });
    spans
}

fn subtract(spans: &[Span], mut holes: &[Span]) -> Vec<Span> {
    let mut left = Vec::with_capacity(spans.len() + holes.len());
    'spans: for (index, &(mut low, high)) in spans.iter().enumerate() {
        holes = &holes[holes.partition_point(|hole| hole.1 < low)..];
        if holes.is_empty() {
            left.extend_from_slice(&spans[index..]);
            break;
        }
        for hole in holes.iter().take_while(|hole| hole.0 <= high) {
            if hole.0 > low {
                left.push((low, hole.0 - 1));
            }
            if hole.1 >= high {
                continue 'spans;
            }
            low = hole.1 + 1;
        }
        left.push((low, high));
    }
    left
}

/// The ranges must already be sorted, disjoint and not adjacent.
impl From<&[Span]> for Ranges {
    fn from(spans: &[Span]) -> Self {
        if spans.len() <= LEAF_SPANS {
            return Self::Leaf(spans.into());
        }
        let (left, right) = spans.split_at(spans.len() / 2);
        Self::branch(left.into(), right.into())
    }
}

impl PartialEq for Ranges {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Leaf(a), Self::Leaf(b)) => a == b,
            _ => self.count() == other.count() && self.cmp(other).is_eq(),
        }
    }
}

impl Eq for Ranges {}

impl Ord for Ranges {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.is_same(other) { Ordering::Equal } else { self.iter().cmp(other.iter()) }
    }
}

impl PartialOrd for Ranges {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Ranges {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.count().hash(state);
        self.iter().for_each(|span| span.hash(state));
    }
}

impl Ranges {
    pub(super) fn write_text(&self, text: &mut String) {
        let mut digits = itoa::Buffer::new();
        text.push('[');
        for (index, (low, high)) in self.iter().enumerate() {
            if index > 0 {
                text.push(',');
            }
            text.push_str(digits.format(low));
            text.push('-');
            text.push_str(digits.format(high));
        }
        text.push(']');
    }
}

impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write_text(&mut text);
        f.write_str(&text)
    }
}

impl fmt::Debug for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::hash::BuildHasher;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use rustc_hash::FxBuildHasher;

    use super::*;

    fn numbers(spans: impl Iterator<Item = Span>) -> BTreeSet<u64> {
        spans.flat_map(|(low, high)| low..=high).collect()
    }

    fn spans() -> impl Strategy<Value = Vec<Span>> {
        let span = |widest: u64| (0..3000u64, 0..widest).prop_map(|(low, more)| (low, low + more));
        prop_oneof![vec(span(2), 0..3), vec(span(900), 0..3), vec(span(2), 0..900)]
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn arithmetic_agrees_with_a_plain_set(
            offset in prop_oneof![Just(0), Just(u64::MAX - 2990)],
            steps in vec((0..5, spans(), 0..2000usize), 1..20),
        ) {
            let shift = |(low, high): Span| (low.saturating_add(offset), high.saturating_add(offset));
            let (mut ranges, mut set) = (Ranges::new(Vec::new()), BTreeSet::new());
            for (step, spans, count) in steps {
                let other = Ranges::new(spans.iter().copied().map(shift).collect());
                let other_set = numbers(spans.into_iter().map(shift));
                prop_assert_eq!(ranges.contains(&other), set.is_superset(&other_set));
                let before = ranges.clone();
                (ranges, set) = match step {
                    0 => (ranges.minus(&other), &set - &other_set),
                    1 => (other.minus(&ranges), &other_set - &set),
                    2 => (ranges.lowest(count as Amount), set.into_iter().take(count).collect()),
                    _ => (Ranges::union(&ranges, [&other].into_iter()), &set | &other_set),
                };
                prop_assert!(step == 1 || before.contains(&ranges) || ranges.contains(&before));
                let rebuilt = Ranges::new(set.iter().map(|&number| (number, number)).collect());
                prop_assert_eq!(&ranges, &rebuilt);
                prop_assert_eq!(ranges.count(), set.len() as Amount);
                prop_assert_eq!(FxBuildHasher.hash_one(&ranges), FxBuildHasher.hash_one(&rebuilt));
            }
        }
    }

    #[test]
    fn the_tree_stays_shallow_when_it_grows_at_one_end() {
        let mut ranges = Ranges::new(Vec::new());
        for port in 0..10_000 {
            ranges = Ranges::union(&ranges, [&Ranges::new(vec![(2 * port, 2 * port)])].into_iter());
        }
        assert!(ranges.height() <= 12, "{}", ranges.height());
    }
}
