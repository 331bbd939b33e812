//! Random jobs, and the requests that ask for them.

use std::time::Duration;

use fairshard::{Constraint, Constraints, Field, FrameworkId, Part, Request, Resources, Strategy};

use crate::node::{Node, WHOLE};
use crate::world::Theme;

#[derive(Debug, Clone)]
pub struct Shape {
    pub cpus: u64,
    /// In thousandths.
    pub gpu: u64,
    /// How many tasks are still wanted.
    pub wanted: u64,
    pub max_per_agent: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rack {
    Any,
    Preferred,
    Required,
}

#[derive(Debug, Clone)]
pub struct Job {
    pub framework: FrameworkId,
    pub name: String,
    pub parts: Vec<Shape>,
    pub is_gang: bool,
    pub min_count: Option<u64>,
    pub rack: Rack,
    pub tolerates: bool,
    pub duration: Option<u64>,
    pub is_preemptible: bool,
    pub priority: i32,
    /// The latest start that it has been told of.
    pub promised: Option<u64>,
}

impl Shape {
    fn random(dice: &mut fastrand::Rng) -> Self {
        Self {
            cpus: dice.u64(1..=4),
            gpu: [0, 0, 300, 500, 700, WHOLE, WHOLE, 2 * WHOLE, 4 * WHOLE][dice.usize(..9)],
            wanted: dice.u64(1..=4),
            max_per_agent: (dice.u8(..6) == 0).then(|| dice.u64(1..=2)),
        }
    }

    fn resources(&self) -> Resources {
        format!("cpus:{};gpu:{}", self.cpus, self.gpu as f64 / WHOLE as f64).parse().unwrap()
    }
}

impl Job {
    pub fn random(
        framework: FrameworkId,
        name: String,
        theme: Theme,
        dice: &mut fastrand::Rng,
    ) -> Self {
        let is_gang = dice.bool();
        let parts: Vec<_> = (0..1 + usize::from(is_gang && dice.u8(..4) == 0))
            .map(|_| Shape::random(dice))
            .collect();
        let is_elastic = theme.elastic && is_gang && parts.len() == 1 && dice.u8(..3) == 0;
        let is_timed = theme.all_timed || dice.u8(..3) > 0;
        Self {
            min_count: is_elastic.then(|| dice.u64(1..=parts[0].wanted)),
            rack: if is_gang {
                [Rack::Any, Rack::Preferred, Rack::Required][dice.usize(..3)]
            } else {
                Rack::Any
            },
            tolerates: dice.u8(..3) == 0,
            duration: is_timed.then(|| dice.u64(1..=12)),
            is_preemptible: theme.contested && dice.u8(..3) > 0,
            priority: if theme.contested { dice.i32(0..=1) } else { 0 },
            promised: None,
            framework,
            name,
            parts,
            is_gang,
        }
    }

    pub fn wanted(&self) -> u64 {
        self.parts.iter().map(|part| part.wanted).sum()
    }

    pub fn admits(&self, node: &Node) -> bool {
        (self.tolerates || !node.is_tainted) && (self.rack == Rack::Any || node.rack.is_some())
    }

    pub fn request(&self, dice: &mut fastrand::Rng) -> Request {
        let part = |(index, shape): (usize, &Shape)| {
            let part = Part::new(format!("p{index}"), shape.resources()).count(shape.wanted);
            shape.max_per_agent.into_iter().fold(part, Part::max_per_agent)
        };
        let mut request = match &self.parts[..] {
            [only] => {
                let request = Request::new(&self.name, only.resources()).count(only.wanted);
                only.max_per_agent.into_iter().fold(request, Request::max_per_agent)
            }
            parts => Request::of_parts(&self.name, parts.iter().enumerate().map(part)),
        };
        let strategies =
            [Strategy::FirstFit, Strategy::Pack, Strategy::Spread, Strategy::LeastWaste];
        request = request.strategy(strategies[dice.usize(..4)]).priority(self.priority);
        request = self.min_count.into_iter().fold(request, Request::min_count);
        request =
            self.duration.map(Duration::from_secs).into_iter().fold(request, Request::duration);
        if dice.u8(..4) == 0 {
            let rack = Constraint::equals(Field::Attribute("rack"), "r1").unwrap();
            request = request.prefer(Constraints::all([rack]).unwrap());
        }
        request = if self.is_gang { request.gang() } else { request };
        request = if self.tolerates { request.tolerates("pool") } else { request };
        request = if self.is_preemptible { request.preemptible() } else { request };
        match self.rack {
            Rack::Any => request,
            Rack::Preferred => request.preferred_level("rack"),
            Rack::Required => request.required_level("rack"),
        }
    }
}
