//! What a team could lose by share, whoever asks.
//!
//! In a long contest most teams that are rich enough to lose a task have none to lose: it has just started, or a
//! guarantee protects it. Finding that out once for each change spares every later search a visit to them.

use smallvec::SmallVec;

use crate::fairness::{Guarantee, QuotaOutlook};
use crate::placement::model::{Candidates, Grade, Needs, amount_of};
use crate::resources::Role;
use crate::time::Time;

/// What each of the `units` holds at least that might go by share, if any might. They are all that `role` has.
/// Those whose protection ends by `newcomers_until` are left out.
pub(super) fn least_losable(
    units: &Candidates,
    role: &Role,
    outlook: &QuotaOutlook<'_>,
    newcomers_until: Option<Time>,
) -> Option<Needs> {
    let summary = units.summary();
    if summary.protected_until.is_some_and(|until| Some(until) > newcomers_until) {
        return Some(units.smallest().map(|(name, held)| (name.clone(), held)).collect());
    }
    let (mut least, guarantees) = (None, SmallVec::<[_; 2]>::from_iter(outlook.guarantees(role)));
    for (grade, held) in &summary.least {
        if !is_protected(held, *grade, units, &guarantees) {
            keep_least(&mut least, held);
        }
    }
    least
}

/// Whether a role's `guarantees` protect its units of a `grade` that hold at least so much: they cover those, or there
/// is only one and the role would fall below it.
fn is_protected(
    held: &Needs,
    grade: Grade,
    units: &Candidates,
    guarantees: &[Guarantee<'_>],
) -> bool {
    let covers = |g: &Guarantee<'_>| {
        let lesser = units.held_below(grade).filter(|held| held.0 == g.name).map(|held| held.1);
        g.surplus() <= lesser.sum()
    };
    let mut of_held = guarantees.iter().filter(|g| amount_of(held, g.name).is_some()).peekable();
    let would_be_lost =
        |g: &Guarantee<'_>| amount_of(held, g.name).is_some_and(|lost| lost > g.surplus());
    matches!(guarantees, [only] if would_be_lost(only))
        || (of_held.peek().is_some() && of_held.all(covers))
}

/// Lowers `least` to what `other` has too.
pub(super) fn keep_least(least: &mut Option<Needs>, other: &Needs) {
    least.get_or_insert_with(|| other.clone()).retain(|(name, least)| {
        amount_of(other, name).inspect(|&held| *least = held.min(*least)).is_some()
    });
}
