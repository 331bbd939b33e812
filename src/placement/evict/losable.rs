//! What a team could lose by share, whoever asks.
//!
//! In a long contest most teams that are rich enough to lose a task have none to lose: it has just started, or a
//! guarantee protects it. Finding that out once for each change spares every later search a visit to them.

use crate::cluster::widen;
use crate::fairness::{Guarantee, QuotaOutlook};
use crate::placement::model::{Candidates, Grade, Needs};
use crate::resources::{Amount, Name, Role};
use crate::time::Time;

/// What each of the `units` holds at least that might go by share, if any might. They are all that `role` has.
/// Those whose protection ends by `newcomers_until` are left out.
pub(super) fn least_losable(
    units: &Candidates,
    role: &Role,
    outlook: &QuotaOutlook<'_>,
    newcomers_until: Option<Time>,
) -> Option<Needs> {
    let mut least = None::<Needs>;
    for (names, lists) in units.lists() {
        let is_awaited = |until| Some(until) > newcomers_until;
        let latest = lists.first().and_then(|list| list.last()?.protected_until);
        if lists.is_empty() || latest.is_some_and(is_awaited) {
            return Some(units.smallest().map(|(name, held)| (name.clone(), held)).collect());
        }
        for grade in units.grades() {
            let amounts =
                lists.iter().map(|list| Some(widen(Candidates::first_free(list, grade)?.amount)));
            let Some(held) = names
                .iter()
                .cloned()
                .zip(amounts)
                .map(|(name, held)| Some((name, held?)))
                .collect::<Option<Needs>>()
            else {
                continue;
            };
            if !is_protected(&held, grade, units, outlook.guarantees(role)) {
                keep_least(&mut least, &held);
            }
        }
    }
    least
}

/// Whether some `guarantees` cover the units of a `grade` that hold at least so much, or could not be kept without one.
fn is_protected<'a>(
    held: &Needs,
    grade: Grade,
    units: &Candidates,
    guarantees: impl Iterator<Item = Guarantee<'a>>,
) -> bool {
    let (mut is_any_held, mut is_covered, mut is_any_kept) = (false, true, false);
    for Guarantee { name, amount, consumed } in guarantees {
        let Some(lost) = amount_of(held, name) else { continue };
        let lesser: Amount =
            units.held_below(grade).filter(|held| held.0 == name).map(|held| held.1).sum();
        is_any_held = true;
        is_covered &= consumed - lesser <= amount;
        is_any_kept |= consumed - lost.max(1) >= amount;
    }
    is_any_held && (is_covered || !is_any_kept)
}

pub(super) fn amount_of(needs: &Needs, name: &Name) -> Option<Amount> {
    needs.iter().find(|need| need.0 == *name).map(|need| need.1)
}

/// Lowers `least` to what `other` has too.
pub(super) fn keep_least(least: &mut Option<Needs>, other: &Needs) {
    least.get_or_insert_with(|| other.clone()).retain(|(name, least)| {
        amount_of(other, name).inspect(|&held| *least = held.min(*least)).is_some()
    });
}
