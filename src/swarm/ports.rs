//! Published ports: those that a task takes on its node, and those that services compete for.

use std::fmt;
use std::ops::RangeInclusive;

use super::kind::PORTS;
use super::range_map::RangeMap;
use crate::Resource;
use crate::error::{Quoted, Result};

/// Each protocol has its own block of this many numbers within one resource.
const BLOCK: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    pub fn name(self) -> &'static str {
        ["tcp", "udp", "sctp"][self as usize]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PublishMode {
    /// The routing mesh takes the port on every node, for one service.
    Ingress,
    /// Each task takes the port on its own node.
    Host,
}

/// A published port, or a range of them.
#[derive(Clone)]
pub(super) struct Port {
    pub numbers: RangeInclusive<u64>,
    pub protocol: Protocol,
    pub mode: PublishMode,
}

impl Port {
    /// The port whose [`slots`](Self::slots) these are.
    pub fn of_slots(slots: RangeInclusive<u64>, mode: PublishMode) -> Self {
        let protocol = Protocol::ALL[(slots.start() / BLOCK) as usize];
        Self { numbers: slots.start() % BLOCK..=slots.end() % BLOCK, protocol, mode }
    }

    /// Its numbers within the resource, where those of different protocols do not collide.
    pub fn slots(&self) -> RangeInclusive<u64> {
        let base = self.protocol as u64 * BLOCK;
        base + self.numbers.start()..=base + self.numbers.end()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.numbers.start(), self.numbers.end()) {
            (low, high) if low == high => write!(f, "{low}/{}", self.protocol.name()),
            (low, high) => write!(f, "{low}-{high}/{}", self.protocol.name()),
        }
    }
}

/// The ports that every node has.
pub(super) fn all() -> Result<Resource> {
    Resource::ranges(PORTS, [0..=BLOCK * Protocol::ALL.len() as u64 - 1])
}

/// What a task that publishes `ports` takes on its node.
pub(super) fn on_host(ports: &[Port]) -> Result<Resource> {
    let taken = ports.iter().filter(|port| port.mode == PublishMode::Host);
    Resource::ranges(PORTS, taken.map(Port::slots))
}

/// Lists host ports as in `80/tcp, 53/udp`.
pub(super) fn describe(ports: &Resource) -> String {
    let ports = ports.spans().map(|slots| Port::of_slots(slots, PublishMode::Host).to_string());
    ports.collect::<Vec<_>>().join(", ")
}

/// The service that publishes each port. Services may share a port only if all use host mode.
#[derive(Default)]
pub(super) struct Publishers<'a> {
    ingress: RangeMap<&'a str>,
    host: RangeMap<&'a str>,
}

impl<'a> Publishers<'a> {
    /// Records the ports of `service`, or records none and returns why Swarm would not create it.
    pub fn publish(&mut self, service: &'a str, ports: &[Port]) -> Option<String> {
        if let Some(conflict) = ports.iter().find_map(|port| self.conflict(port)) {
            return Some(conflict);
        }
        for port in ports {
            match port.mode {
                PublishMode::Ingress => self.ingress.insert(port.slots(), service),
                PublishMode::Host => self.host.insert(port.slots(), service),
            };
        }
        None
    }

    fn conflict(&self, port: &Port) -> Option<String> {
        let slots = port.slots();
        let ((taken, owner), role) = match (self.ingress.overlap(&slots), port.mode) {
            (Some(found), _) => (found, "an ingress port"),
            (None, PublishMode::Ingress) => (self.host.overlap(&slots)?, "a host port"),
            (None, PublishMode::Host) => return None,
        };
        let shared = *taken.start().max(slots.start())..=*taken.end().min(slots.end());
        Some(format!(
            "port {} is already {role} of {}",
            Port::of_slots(shared, port.mode),
            Quoted(owner)
        ))
    }
}
