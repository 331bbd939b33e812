//! A colour for each team.

use std::collections::{BTreeMap, BTreeSet};

use fairshard::Role;

use crate::report::units::shortened;
use crate::show::{Overview, amount, visible};

/// The first seven are Okabe and Ito's, which stay apart under the common kinds of colour blindness.
/// None is near the grey of free room or the black of room that is down.
const COLOURS: [&str; 20] = [
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#6a4fb3",
    "#8c5a3c", "#a6d96a", "#f4a6a0", "#17706e", "#b9a7e8", "#a8234f", "#7fdccb", "#8a8a1f",
    "#fdd0a2", "#2b3f8c", "#e83fb8", "#3d7a1f",
];
const OTHERS: &str = "#9aa0a6";

pub struct Palette {
    colours: BTreeMap<Role, &'static str>,
    pub legend: Vec<Swatch>,
}

pub struct Swatch {
    pub colour: &'static str,
    pub name: String,
    pub amount: String,
}

impl Palette {
    /// Colours go by name, so that a team keeps its own while its use comes and goes. If there are
    /// too few, the largest teams get them.
    pub fn new(overview: &Overview) -> Self {
        let mut used = BTreeMap::<&Role, f64>::new();
        for (role, amount) in overview.agents.iter().flat_map(|agent| &agent.used_by) {
            *used.entry(role).or_default() += amount;
        }
        let parents: BTreeSet<_> =
            overview.teams.iter().filter_map(|team| team.role.parent()).collect();
        let leaves =
            overview.teams.iter().map(|team| &team.role).filter(|role| !parents.contains(role));
        for role in leaves.chain(overview.bookings.iter().map(|booking| &booking.role)) {
            used.entry(role).or_default();
        }
        let mut teams = Vec::from_iter(used);
        teams.sort_by(|a, b| b.1.total_cmp(&a.1));
        let others = teams.split_off(teams.len().min(COLOURS.len()));
        teams.sort_by_key(|&(role, _)| role);

        let coloured = || teams.iter().zip(COLOURS);
        let swatch = |(&(role, used), colour): (&(&Role, f64), _)| Swatch {
            colour,
            name: shortened(&visible(role.as_str())),
            amount: amount(used),
        };
        let rest = (!others.is_empty()).then(|| Swatch {
            colour: OTHERS,
            name: format!("{} more", others.len()),
            amount: amount(others.iter().map(|(_, used)| used).sum()),
        });
        Self {
            colours: coloured().map(|(&(role, _), colour)| (role.clone(), colour)).collect(),
            legend: coloured().map(swatch).chain(rest).collect(),
        }
    }

    pub fn of(&self, role: &Role) -> &'static str {
        self.colours.get(role).copied().unwrap_or(OTHERS)
    }
}
