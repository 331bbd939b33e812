//! Draws values from a vocabulary that is small enough for them to meet and to tie.

use std::time::Duration;

use fairshard::{Capability, Field, Ordering, RoleOrdering, Strategy};

use super::bag::{Amounts, Bag, Kind, Name, ONE, Piece, Reservation, Role, Source, is_within};
use super::call::*;
use crate::choices::Choices;

/// `eng/+ops` sorts before `eng/.`, and `eng-x` between `eng` and its children.
pub const ROLES: [Role; 10] =
    ["*", "eng", "eng/a", "eng/b", "eng/a/x", "eng/+ops", "eng-x", "web", "web/a", "db"];
const ORDERINGS: [Ordering; 5] =
    [Ordering::Drf, Ordering::Random, Ordering::Fifo, Ordering::Fair, Ordering::SizeBasedFair];
const DEVICES: [Name; 4] = ["u0", "u1", "u2", "u3"];

pub fn scalar(name: Name, amount: u64) -> (Kind, u64) {
    (Kind::new(name, Piece::Divisible), amount)
}

impl Choices<'_> {
    pub fn role(&mut self) -> Role {
        self.of(&ROLES)
    }

    /// A role that can have reservations and quota.
    pub fn named_role(&mut self) -> Role {
        self.of(&ROLES[1..])
    }

    pub fn ordering(&mut self) -> Ordering {
        self.of(&ORDERINGS)
    }

    pub fn wait(&mut self) -> Duration {
        Duration::from_millis(self.of(&[1000, 0, 500, 1000, 2000, 5000, 5000, 30_000]))
    }

    pub fn refusal(&mut self) -> Duration {
        if self.one_in(8) { Duration::from_secs(self.of(&[1000, 1 << 30])) } else { self.wait() }
    }

    pub fn settings(&mut self) -> Settings {
        let mesos = vec![[("cpus", 10)].into(), [("mem", 32 * ONE)].into()];
        Settings {
            interval: Duration::from_millis(self.of(&[1000, 1000, 0, 3000])),
            min_allocatable: self.maybe(3, Self::shapes).unwrap_or(mesos),
            fairness_exclude: self
                .maybe(4, |c| c.of(&["mem", "gpus", "gpu", "cpus"]))
                .into_iter()
                .collect(),
            filter_gpu_resources: !self.one_in(3),
            region: self.maybe(2, |_| "east"),
            role_ordering: if self.one_in(5) { RoleOrdering::Random } else { RoleOrdering::Drf },
            ordering: self.maybe(3, Self::ordering).unwrap_or_default(),
            seed: self.between(0, 255),
            shuffle_agents: self.one_in(5),
            offer_timeout: self.maybe(3, Self::wait),
            preemption: false,
        }
    }

    fn amounts(&mut self, least: u64, most: u64) -> Amounts {
        let steps =
            [("cpus", ONE), ("cpus", 500), ("mem", 256 * ONE), ("disk", 50 * ONE), ("gpu", 500)];
        let entry = |c: &mut Self| {
            let (name, step) =
                c.maybe(10, |c| (c.of(&["ports", "gpus"]), ONE)).unwrap_or_else(|| c.of(&steps));
            (name, step * c.between(least, most))
        };
        self.list(1, 2, entry).into_iter().collect()
    }

    fn shapes(&mut self) -> Vec<Amounts> {
        self.list(0, 2, |c| c.amounts(1, 3))
    }

    pub fn quota(&mut self) -> Quota {
        Quota {
            guarantees: self.maybe(2, |c| c.amounts(1, 8)).unwrap_or_default(),
            limits: self.maybe(2, |c| c.amounts(0, 14)).unwrap_or_default(),
        }
    }

    /// A `plain` total has no reservations, special disks or revocable resources.
    pub fn total(&mut self, plain: bool) -> Bag {
        let cpus = scalar("cpus", self.of(&[4000, 2000, 1000, 8000, 2500, 0]));
        let mut total =
            Bag::from_iter([cpus, scalar("mem", self.of(&[1024, 2048, 512, 16]) * ONE)]);
        for _ in 0..self.below(if plain { 3 } else { 6 }) {
            let reservation =
                Reservation { role: self.named_role(), dynamic: self.one_in(2), label: None };
            let stack = if !plain && self.one_in(2) { vec![reservation] } else { vec![] };
            let disk = Kind::new("disk", Piece::Divisible);
            let items = match self.below(if plain { 4 } else { 10 }) {
                0 => vec![scalar("disk", 100 * ONE)],
                1 => vec![scalar("gpus", self.between(1, 2) * ONE)],
                2 => self.list(1, 5, |c| (Kind::new("gpu", Piece::Member(c.of(&DEVICES))), ONE)),
                3 => self.list(1, 5, |c| (Kind::new("ports", Piece::Port(c.between(80, 84))), ONE)),
                4 => vec![(Kind { revocable: true, ..scalar("cpus", 0).0 }, 2 * ONE)],
                5 => {
                    let (root, size) = self.of(&[("/m1", 100 * ONE), ("/m2", 40 * ONE)]);
                    vec![(
                        Kind {
                            source: Some(Source::Mount(root)),
                            piece: Piece::Whole(size),
                            ..disk
                        },
                        size,
                    )]
                }
                6 => vec![(Kind { source: Some(Source::Path("/p")), ..disk }, 60 * ONE)],
                7 => {
                    let (volume, stack) = (Some(self.of(&["v1", "v2"])), vec![reservation]);
                    let (shared, piece) = (!self.one_in(3), Piece::Whole(30 * ONE));
                    vec![(Kind { volume, stack, shared, piece, ..disk }, 30 * ONE)]
                }
                _ => vec![scalar("cpus", 2 * ONE), scalar("mem", 256 * ONE)],
            };
            for (mut kind, amount) in items {
                let is_same_thing =
                    |other: &Kind| (other.source, other.piece) == (kind.source, kind.piece);
                if kind.piece == Piece::Divisible || total.sum(is_same_thing) == 0 {
                    if kind.stack.is_empty() {
                        kind.stack = stack.clone();
                    }
                    total.put(kind, amount);
                }
            }
        }
        total
    }

    /// Some of `bag`, or now and then all of it.
    pub fn part(&mut self, bag: &Bag) -> Bag {
        if self.one_in(5) {
            return bag.clone();
        }
        let part = |(kind, amount): (&Kind, u64)| {
            let amount = amount * self.of(&[0, 1, 2, 4, 4]) / 4;
            (kind.clone(), amount - amount % kind.grain())
        };
        bag.iter().map(part).collect()
    }

    /// An operation on `pool` that is usually possible. Reservations are usually for `role`.
    pub fn operation(&mut self, pool: &Bag, role: Role) -> Option<Operation> {
        let is_disk = |(kind, _): &(&Kind, u64)| kind.name == "disk" && !kind.stack.is_empty();
        let disk = self.maybe(2, |c| c.any(pool.iter().filter(is_disk))).flatten();
        let (kind, whole) = disk.or_else(|| self.any(pool.iter()))?;
        let amount = if kind.grain() > 1 {
            kind.grain()
        } else {
            (whole * self.of(&[1, 2, 2, 2, 3]) / 2).max(1)
        };
        let role = self.maybe(8, Self::named_role).unwrap_or(role);
        let can_refine =
            role != "*" && kind.owner().is_none_or(|owner| owner != role && is_within(role, owner));
        let mut kind = kind.clone();
        let verb = if kind.volume.is_some() {
            if self.one_in(10) { Verb::Unreserve } else { Verb::DestroyVolume }
        } else if is_disk(&(&kind, 0)) && !self.one_in(3) {
            (kind.volume, kind.shared) = (Some(self.of(&["v1", "v2", "v3"])), self.one_in(2));
            kind.piece = Piece::Whole(amount);
            Verb::CreateVolume
        } else if can_refine && (kind.stack.is_empty() || !self.one_in(3)) {
            kind.stack.push(Reservation {
                role,
                dynamic: true,
                label: self.maybe(3, |c| c.of(&["x", "y"])),
            });
            Verb::Reserve
        } else {
            Verb::Unreserve
        };
        Some((verb, Bag::from_iter([(kind, amount)])))
    }

    pub fn attributes(&mut self) -> Vec<(Name, Attribute)> {
        self.list(0, 3, |c| match c.below(8) {
            0..4 => ("rack", Attribute::Text(c.of(&["r1", "r2", "r3", "r12"]))),
            4..6 => ("level", Attribute::Scalar(c.between(1, 2))),
            6 => ("os", Attribute::Text(c.of(&["linux", "bsd"]))),
            _ => ("level", Attribute::Range(1, 2)),
        })
    }

    pub fn machine(&mut self, name: String, plain: bool) -> Machine {
        let region = self.maybe(4, |c| c.of(&["east", "west"]));
        Machine {
            name,
            total: self.total(plain),
            attributes: self.attributes(),
            hostname: self.maybe(4, |c| c.of(&["h1", "h2"])),
            region,
            zone: region.map(|_| self.of(&["z1", "z2"])),
        }
    }

    fn constraints(&mut self) -> Groups {
        let tests = [
            (Field::Attribute("rack"), Test::Exists),
            (Field::Attribute("rack"), Test::Equals("r1")),
            (Field::Attribute("rack"), Test::Matches("r1|r2", |text| text == "r1" || text == "r2")),
            (Field::Attribute("level"), Test::Exists),
            (Field::Attribute("level"), Test::Equals("2.0")),
            (
                Field::Attribute("level"),
                Test::Matches("2|.1-2.", |text| text == "2" || text == "[1-2]"),
            ),
            (Field::Attribute("os"), Test::Equals("linux")),
            (Field::Hostname, Test::Matches("h.", |text| text.starts_with('h'))),
            (Field::Hostname, Test::Equals("a1")),
            (Field::Region, Test::Equals("east")),
            (Field::Zone, Test::Exists),
        ];
        let rule = |c: &mut Self| {
            let (field, test) = c.of(&tests);
            Rule { field, test, negated: c.one_in(2) }
        };
        self.list(1, 2, |c| c.list(1, 2, rule))
    }

    pub fn profile(&mut self, name: String) -> Profile {
        let mut profile = Profile { name, priority: self.of(&[0, 0, 1, -1]), ..Profile::default() };
        for _ in 0..self.of(&[1, 1, 1, 1, 1, 2, 2, 2, 3, 0]) {
            let role = self.role();
            profile.roles.insert(role);
            profile.suppressed.extend(self.maybe(10, |_| role));
            profile.min_allocatable.extend(self.maybe(6, |c| (role, c.shapes())));
            profile.constraints.extend(self.maybe(5, |c| (role, c.constraints())));
        }
        let all =
            [Capability::Gpu, Capability::Revocable, Capability::Shared, Capability::RegionAware];
        profile.capabilities.extend(all.into_iter().filter(|_| !self.one_in(3)));
        profile
    }

    pub fn ask(&mut self, role: Role) -> Ask {
        let mut shape = Bag::from_iter([
            scalar("cpus", self.of(&[1000, 1000, 500, 2000, 4000, 0])),
            scalar("mem", self.of(&[128, 256, 0, 512, 1024]) * ONE),
        ]);
        let (kind, amount) = match self.below(16) {
            8 | 9 => scalar("gpu", self.between(1, 2) * ONE),
            10 => scalar("ports", self.between(1, 2) * ONE),
            11 => scalar("gpus", ONE),
            12 => scalar("disk", self.of(&[40, 100]) * ONE),
            13 => (Kind::new("gpu", Piece::Member(self.of(&DEVICES))), ONE),
            14 => (Kind::new("ports", Piece::Port(80)), ONE),
            _ => scalar("cpus", if shape.is_empty() { ONE } else { 0 }),
        };
        shape.put(kind, amount);
        let strategy = self.of(&[Strategy::FirstFit, Strategy::Pack, Strategy::Spread]);
        Ask {
            name: self.of(&["web", "job", "etl"]),
            role,
            all_of: (shape.named("gpu") == 0 && self.one_in(16)).then_some("gpu"),
            shape,
            count: self.of(&[1, 2, 3, 4, 6, 12, 0]),
            constraints: self.maybe(6, Self::constraints).unwrap_or_default(),
            strategy,
            spread_over: self
                .maybe(6, |c| c.list(1, 2, |c| c.of(&["rack", "os", "zone"])))
                .unwrap_or_default(),
            max_per_agent: self.maybe(5, |c| c.between(1, 2)),
            gang: self.one_in(5),
            preemptible: !self.one_in(3),
        }
    }
}
