//! How important a batch or a task is within its role.

/// A request's priority, with a gang's extras just below it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Grade {
    pub priority: i32,
    /// It is no extra: it is in no gang, or is part of its gang's minimum.
    pub is_essential: bool,
}

impl Grade {
    pub const LOWEST: Self = Self { priority: i32::MIN, is_essential: false };
    pub const HIGHEST: Self = Self::of(i32::MAX);

    /// The grade of what is no extra.
    pub const fn of(priority: i32) -> Self {
        Self { priority, is_essential: true }
    }
}
