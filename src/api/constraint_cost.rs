//! Bounds the constraints of one request or framework, all of which are tried on every agent.

use rustc_hash::FxHashSet;

use crate::error::{Quoted, Result, check_limit};
use crate::resources::check_pattern_bytes;
use crate::{Constraints, FrameworkSpec, Limits, Request};

#[derive(Default)]
pub(crate) struct ConstraintCost {
    clauses: usize,
    pattern_bytes: usize,
}

impl ConstraintCost {
    /// A stored request may be past the limits. It can still be amended, if that adds nothing to
    /// what the `old` one costs.
    pub fn check_request(request: &Request, old: Option<&Request>) -> Result<()> {
        let (new, old) = (Self::of_request(request), old.map(Self::of_request).unwrap_or_default());
        if new.clauses <= old.clauses && new.pattern_bytes <= old.pattern_bytes {
            return Ok(());
        }
        new.check().map_err(|error| error.within(format_args!("request {}", Quoted(&request.name))))
    }

    /// Roles with the same list share the work, so it counts once.
    pub fn check_framework(spec: &FrameworkSpec) -> Result<()> {
        let cost = Self::of(FxHashSet::from_iter(spec.constraints.values()));
        cost.check().map_err(|error| error.within(format_args!("framework {}", Quoted(&spec.name))))
    }

    /// A request's own lists are tried again beside each different list of its parts.
    fn of_request(request: &Request) -> Self {
        let Request { constraints, prefer, parts, .. } = request;
        if parts.is_empty() {
            return Self::of([constraints, prefer]);
        }
        let pairs = parts.iter().flat_map(|p| [[constraints, &p.constraints], [prefer, &p.prefer]]);
        Self::of(FxHashSet::from_iter(pairs).into_iter().flatten())
    }

    fn of<'a>(lists: impl IntoIterator<Item = &'a Constraints>) -> Self {
        let mut cost = Self::default();
        for constraint in lists.into_iter().flat_map(Constraints::iter) {
            cost.clauses += 1;
            cost.pattern_bytes = cost.pattern_bytes.saturating_add(constraint.pattern_bytes());
        }
        cost
    }

    fn check(&self) -> Result<()> {
        check_limit("constraints in all", self.clauses, Limits::TOTAL_CLAUSES)?;
        check_pattern_bytes(self.pattern_bytes)
    }
}
