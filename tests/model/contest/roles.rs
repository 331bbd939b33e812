//! The one role tree that all contested clusters draw from.

/// Each role's path, and the index of its parent.
const TREE: [(&str, usize); 9] = [
    ("", 0),
    ("a", 0),
    ("b", 0),
    ("c", 0),
    ("d", 0),
    ("a/x", 1),
    ("a/y", 1),
    ("b/x", 2),
    ("a/x/p", 5),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Role(pub usize);

impl Role {
    pub const ROOT: Self = Self(0);
    /// How many roles there are, with the root.
    pub const COUNT: usize = TREE.len();

    /// All but the root, parents first.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        (1..Self::COUNT).map(Self)
    }

    pub fn path(self) -> &'static str {
        TREE[self.0].0
    }

    pub fn parent(self) -> Self {
        Self(TREE[self.0].1)
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        Self::all().filter(move |child| child.parent() == self)
    }

    /// Itself and its ancestors, without the root.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |role| Some(role.parent())).take_while(|role| role.0 > 0)
    }

    pub fn is_within(self, other: Self) -> bool {
        let mut index = self.0;
        while index > other.0 {
            index = TREE[index].1;
        }
        index == other.0
    }

    /// The roles on its path that are below the point where the path of `other` parts from it.
    pub fn apart_from(self, other: Self) -> impl Iterator<Item = Self> {
        self.lineage().take_while(move |role| !other.is_within(*role))
    }
}
