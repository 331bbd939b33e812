//! The map of blocks, racks and agents. An agent is a bar, which its teams fill from the left.

use std::collections::HashMap;
use std::hash::Hash;

use super::palette::Palette;
use crate::report::units::{counted, shortened};
use crate::show::{Agent, Overview, amount, visible};

/// The most agents that are drawn with their names, and with the names of their racks.
const MOST_LARGE: usize = 96;
const MOST_MEDIUM: usize = 2500;

/// A browser takes too long over more agents than this.
const MOST_DRAWN: usize = 100_000;

/// A larger rack is drawn as several columns.
const MOST_IN_COLUMN: usize = 24;

/// An agent with so many devices or fewer has a line between each two.
const MOST_TICKS: f64 = 16.0;

const FREE: &str = "var(--free)";
const DOWN: &str = "var(--down)";

pub struct Map {
    /// The class that says how large an agent is drawn.
    pub scale: &'static str,
    pub about: String,
    pub blocks: Vec<Block>,
}

/// A domain of the level above the racks.
pub struct Block {
    pub name: String,
    pub summary: String,
    pub racks: Vec<Rack>,
}

/// A domain of the narrowest level.
pub struct Rack {
    pub name: String,
    pub columns: Vec<Vec<Bar>>,
}

pub struct Bar {
    /// Both are empty unless agents are drawn large.
    pub name: String,
    pub requests: String,
    pub tooltip: String,
    /// It holds only numbers and colours of ours.
    pub style: String,
    pub is_down: bool,
}

impl Map {
    pub fn new(overview: &Overview, palette: &Palette) -> Self {
        let (count, depth) = (overview.agents.len(), overview.levels.len());
        let is_large = count <= MOST_LARGE;
        let rack = |agents: Vec<&Agent>| {
            let columns = agents.len().div_ceil(if is_large { 8 } else { MOST_IN_COLUMN });
            let bar = |agent: &&Agent| Bar::new(agent, overview, palette, is_large);
            let column = |agents: &[&Agent]| agents.iter().map(bar).collect();
            let own =
                agents[0].path.last().map(|own| own.as_deref().map_or("(none)".into(), visible));
            Rack {
                name: own.unwrap_or_default(),
                columns: agents.chunks(agents.len().div_ceil(columns)).map(column).collect(),
            }
        };
        let block = |agents: Vec<&Agent>| {
            let sum = |part: fn(&Agent) -> f64| amount(agents.iter().copied().map(part).sum());
            let (free, total) = (sum(|agent| agent.room.free), sum(|agent| agent.room.total));
            let path = &agents[0].path[..depth.saturating_sub(1)];
            Block {
                name: if path.is_empty() { String::new() } else { overview.label(path) },
                summary: format!("{free} of {total} free"),
                racks: grouped_by(agents, |agent| &agent.path).into_iter().map(rack).collect(),
            }
        };
        let drawn = overview.agents.iter().take(MOST_DRAWN).collect();
        let blocks = grouped_by(drawn, |agent| &agent.path[..depth.saturating_sub(1)]);
        Self {
            scale: match count {
                ..=MOST_LARGE => "large",
                _ if count <= MOST_MEDIUM => "medium",
                _ => "small",
            },
            about: about(overview),
            blocks: blocks.into_iter().map(block).collect(),
        }
    }
}

fn about(overview: &Overview) -> String {
    let resource = shortened(&visible(&overview.resource));
    let mut about = format!("Each bar is the {resource} of one agent");
    if let Some(level) = overview.levels.last() {
        about += &format!(", and each group of bars is one {}", visible(level));
    }
    about += ". Point at a bar to see what runs there.";
    if overview.other_agents > 0 {
        about +=
            &format!(" Left out: {} with no {resource}.", counted(overview.other_agents, "agent"));
    }
    if overview.agents.len() > MOST_DRAWN {
        about += &format!(" Only the first {} are drawn.", counted(MOST_DRAWN, "agent"));
    }
    about
}

/// The groups are in the order of their first agents.
fn grouped_by<'a, K: Eq + Hash>(
    agents: Vec<&'a Agent>,
    key: impl Fn(&'a Agent) -> K,
) -> Vec<Vec<&'a Agent>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for agent in agents {
        let place = *places.entry(key(agent)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(agent);
    }
    groups
}

impl Bar {
    fn new(agent: &Agent, overview: &Overview, palette: &Palette, is_large: bool) -> Self {
        let whole = agent.room.total.max(agent.room.used);
        let percent = |amount: f64| (amount / whole * 1000.0).round().min(1000.0) / 10.0;
        let (mut stops, mut filled) = (Vec::new(), 0.0);
        for (role, amount) in &agent.used_by {
            filled += amount;
            stops.push((palette.of(role), percent(filled)));
        }
        if percent(filled) < 100.0 {
            stops.push((if agent.is_down { DOWN } else { FREE }, 100.0));
        }
        let mut style = match stops[..] {
            [(only, _)] => format!("background:{only}"),
            _ => {
                let stops = stops.iter().map(|(colour, end)| format!(",{colour} 0 {end}%"));
                format!("background:linear-gradient(90deg{})", String::from_iter(stops))
            }
        };
        if agent.kept > 0.0 {
            style += &format!(";--booked:{}%", percent(agent.kept));
        }
        if is_large && whole <= MOST_TICKS && whole.fract() == 0.0 {
            style += &format!(";--devices:{whole}");
        }
        let if_large = |text: String| if is_large { text } else { String::new() };
        Self {
            name: if_large(visible(&agent.name)),
            requests: if_large(requests(agent).unwrap_or_default()),
            tooltip: tooltip(agent, overview),
            style,
            is_down: agent.is_down,
        }
    }
}

fn requests(agent: &Agent) -> Option<String> {
    const SHOWN: usize = 4;
    let names = agent.requests.iter().take(SHOWN).map(|name| shortened(&visible(name)));
    let more = (agent.requests.len() > SHOWN).then(|| "…".into());
    (!agent.requests.is_empty()).then(|| Vec::from_iter(names.chain(more)).join(", "))
}

fn tooltip(agent: &Agent, overview: &Overview) -> String {
    let mut lines = vec![visible(&agent.name)];
    lines.extend((!agent.path.is_empty()).then(|| overview.label(&agent.path)));
    let used = agent.used_by.iter().map(|(role, used)| (visible(role.as_str()), *used));
    let others =
        [("booked", agent.kept), ("free", agent.room.free)].map(|(name, of)| (name.into(), of));
    let amounts = used.chain(others).filter(|(_, of)| *of > 0.0);
    lines.extend(amounts.map(|(name, of)| format!("{name}: {}", amount(of))));
    lines.extend(requests(agent).map(|names| format!("runs {names}")));
    lines.extend(agent.is_down.then(|| "down: it takes no task".into()));
    lines.join("\n")
}
