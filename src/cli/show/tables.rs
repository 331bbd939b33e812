//! The overview as tables, for the terminal and for the report.

use std::collections::BTreeSet;
use std::fmt;

use fairshard::{Quantities, WaitCause};

use super::Overview;
use super::overview::{Domain, Queued, Team};
use crate::report::Table;
use crate::report::units::{counted, grouped, shortened, timespan};

/// A table with a heading, which says what of it is left out.
pub struct Listing {
    pub heading: String,
    pub table: Table,
    /// The columns that hold words, and so are aligned left.
    words: &'static [usize],
}

impl Listing {
    pub fn has_words(&self, column: usize) -> bool {
        self.words.contains(&column)
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.heading)?;
        if self.table.rows.is_empty() { Ok(()) } else { self.table.write(f, self.words) }
    }
}

/// A user's text, without the characters that would move a terminal's cursor.
pub fn visible(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

fn name(text: &str) -> String {
    shortened(&visible(text))
}

/// An amount to two decimals, which is enough to tell parts of a GPU apart.
pub fn amount(value: f64) -> String {
    grouped(if value < 1.0 { value } else { (value * 100.0).round() / 100.0 })
}

fn or_dash(value: f64) -> String {
    if value > 0.0 { amount(value) } else { "-".into() }
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Table {
    Table { header: header.map(String::from).into(), rows: rows.map(Vec::from).collect() }
}

pub fn headline(overview: &Overview) -> String {
    let change = overview.sequence.map(|number| format!(", change {number}")).unwrap_or_default();
    let when = format!("At second {}{change}", grouped(overview.seconds.floor()));
    let (resource, Some(all)) = (name(&overview.resource), overview.domains.first()) else {
        return format!("{when}: no agent has {}.", name(&overview.resource));
    };
    let [total, used, booked, down, free] =
        [all.room.total, all.room.used, all.room.booked, all.room.down, all.room.free].map(amount);
    let agents = counted(all.agents, "agent");
    format!(
        "{when}: {total} {resource} on {agents}; {used} used, {free} free, {booked} idle for bookings, {down} down."
    )
}

/// The teams, the queue and the free room, with at most `rows` rows each.
pub fn listings(overview: &Overview, rows: usize) -> Vec<Listing> {
    let depths = usize::from(!overview.levels.is_empty())..=overview.levels.len();
    let free_room = depths.map(|depth| free_room(overview, depth, rows));
    [teams(overview, rows), queue(overview, rows)].into_iter().chain(free_room).collect()
}

/// The `most` items of the greatest size, or all of them in their own order if they are no more.
fn largest<T>(mut items: Vec<T>, most: usize, size: impl Fn(&T) -> f64) -> Vec<T> {
    if items.len() > most {
        items.sort_by(|a, b| size(b).total_cmp(&size(a)));
        items.truncate(most);
    }
    items
}

fn of(quantities: &Quantities, name: &str) -> f64 {
    quantities.get(name).map_or(0.0, |amount| amount.to_f64())
}

fn teams(overview: &Overview, most: usize) -> Listing {
    let (resource, all) = (overview.resource.as_str(), overview.teams.len());
    let size = |team: &&Team| of(&team.used, resource) + team.waiting;
    let mut shown = largest(overview.teams.iter().collect(), most, size);
    shown.sort_by(|a, b| a.role.as_str().split('/').cmp(b.role.as_str().split('/')));
    let rows = shown.iter().flat_map(|team| {
        // A quota may name one model, as in `gpu/h100`, and that gets a row of its own.
        let named = team.guarantee.iter().chain(team.limit.iter()).map(|(name, _)| name);
        let is_model =
            |name: &&str| name.strip_prefix(resource).is_some_and(|rest| rest.starts_with('/'));
        let names: BTreeSet<_> = named.filter(is_model).chain([resource]).collect();
        names.into_iter().map(move |counted| team_row(team, counted, counted == resource))
    });
    let header =
        ["team", "guarantee", "limit", "used", "borrowed", "lent", "owed", "waiting", "requests"];
    let heading = match shown.len() {
        _ if all == 0 => "Teams: none".into(),
        count if count == all => format!("Teams, in {}", name(resource)),
        count => {
            format!("Teams, in {}: the {count} of {all} that use and want the most", name(resource))
        }
    };
    Listing { heading, table: table(header, rows), words: &[0] }
}

fn team_row(team: &Team, resource: &str, is_main: bool) -> [String; 9] {
    let [guarantee, used, borrowed, lent, owed] =
        [&team.guarantee, &team.used, &team.borrowed, &team.lent, &team.owed]
            .map(|all| or_dash(of(all, resource)));
    let limit = team.limit.get(resource).map_or("-".into(), |limit| amount(limit.to_f64()));
    let (label, waiting, requests) = match is_main {
        true => {
            (name(team.role.as_str()), or_dash(team.waiting), or_dash(team.waiting_requests as f64))
        }
        false => (format!("  {}", name(resource)), String::new(), String::new()),
    };
    [label, guarantee, limit, used, borrowed, lent, owed, waiting, requests]
}

fn queue(overview: &Overview, most: usize) -> Listing {
    let row = |(place, queued): (usize, &Queued)| {
        let starts = match queued.starts_at.map(|time| time - overview.seconds) {
            None => "-".into(),
            Some(..=0.0) => "now".into(),
            Some(seconds) => format!("in {}", timespan(seconds)),
        };
        [
            place.to_string(),
            name(&queued.request),
            name(queued.role.as_str()),
            grouped(queued.wanted as f64),
            or_dash(queued.amount),
            timespan(overview.seconds - queued.since),
            starts,
            why(queued.cause),
        ]
    };
    let header =
        ["#", "request", "team", "tasks", &name(&overview.resource), "waited", "starts", "why"];
    let table = table(header, (1..).zip(&overview.queue).take(most).map(row));
    let heading = match (table.rows.len(), overview.waiting_requests) {
        (_, 0) => "Queue: nothing waits".into(),
        (shown, all) if shown == all => format!("Queue: {}", counted(all, "request")),
        (shown, all) => format!("Queue: the first {shown} of {}", counted(all, "request")),
    };
    Listing { heading, table, words: &[1, 2, 7] }
}

fn why(cause: WaitCause) -> String {
    let words = match cause {
        WaitCause::Turn => "it fits, and waits for a round",
        WaitCause::Victims => "its victims have yet to stop",
        WaitCause::Held => "the room is booked for others",
        WaitCause::Maintenance => "maintenance is in the way",
        WaitCause::Domain => "no one domain has room for all of it",
        WaitCause::Gang => "there is room for only some of it",
        WaitCause::TooLittle => "no agent has room for a task",
        WaitCause::Guarantees => "the room is guaranteed to others",
        WaitCause::Limit => "its team is at its limit",
        WaitCause::GangIsStopping => "the rest of its gang has yet to stop",
        WaitCause::Inactive => "its framework is deactivated",
        other => return other.to_string(),
    };
    words.into()
}

fn free_room(overview: &Overview, depth: usize, most: usize) -> Listing {
    let all: Vec<_> = overview.domains.iter().filter(|domain| domain.path.len() == depth).collect();
    let (count, shown) = (all.len(), largest(all, most, |domain| domain.room.free));
    let row = |domain: &&Domain| {
        let Domain { path, agents, free_agents, room, most_free_on_one } = domain;
        [
            overview.label(path),
            grouped(*agents as f64),
            amount(room.total),
            or_dash(room.used),
            or_dash(room.booked),
            or_dash(room.down),
            or_dash(room.free),
            or_dash(*free_agents as f64),
            or_dash(*most_free_on_one),
        ]
    };
    let level = overview.levels[..depth].last().map(|level| name(level));
    let by = level.as_ref().map(|level| format!(" by {level}")).unwrap_or_default();
    let heading = match shown.len() {
        _ if count == 0 => format!("Free room{by}: none"),
        shown if shown == count => format!("Free room{by}"),
        shown => format!("Free room{by}: the {shown} of {} with the most", grouped(count as f64)),
    };
    let first = level.unwrap_or_default();
    let header =
        [&first, "agents", "total", "used", "booked", "down", "free", "free agents", "most on one"];
    Listing { heading, table: table(header, shown.iter().map(row)), words: &[0] }
}

impl Overview {
    /// What a domain is called, with the wider ones that it lies in.
    pub fn label(&self, path: &[Option<String>]) -> String {
        let names = path.iter().zip(&self.levels).map(|(domain, level)| match domain {
            Some(domain) => name(domain),
            None => format!("(no {})", name(level)),
        });
        if path.is_empty() { "all".into() } else { Vec::from_iter(names).join(" / ") }
    }
}
