//! A service's `ports` in either syntax, with later lists laid over earlier ones.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::ports::{Port, Protocol, PublishMode};
use super::range_map::RangeMap;
use super::setting::Setting;
use super::yaml::Value;
use crate::Limits;
use crate::error::{Error, ErrorKind, Quoted, Result};

/// The ports whose numbers the service chooses. No two of them overlap.
pub(super) fn read(service: &Setting<'_>) -> Result<Vec<Port>> {
    let (lists, mut ports) = (service.get("ports")?, Vec::new());
    // Even a port whose number Docker picks makes it merge the list with those of later files.
    let mut has_earlier_ports = false;
    for file in service.by_file() {
        let (mut written, mut has_ports) = (Vec::new(), false);
        for list in lists.in_file_of(&file).layers() {
            let items = list.items(Limits::ITEMS)?;
            has_ports |= !items.is_empty();
            written.extend(read_list(&items)?);
        }
        ports.extend(last_of_each_port(&written));
        if has_earlier_ports {
            ports = last_of_each_number(ports, &file);
        }
        has_earlier_ports |= has_ports;
    }
    Ok(ports)
}

/// Within a file, a port replaces one of the same number and protocol. The order is kept.
fn last_of_each_port(written: &[Port]) -> impl Iterator<Item = Port> {
    let mut positions = RangeMap::default();
    for (position, port) in written.iter().enumerate() {
        positions.insert(port.slots(), position);
    }
    let mut kept: Vec<_> = positions.into_entries().collect();
    kept.sort_by_key(|(_, position)| *position);
    kept.into_iter().map(|(slots, position)| Port::of_slots(slots, written[position].mode))
}

/// When it merges files, `docker stack deploy` tells ports apart by their numbers alone.
fn last_of_each_number(ports: Vec<Port>, service: &Setting<'_>) -> Vec<Port> {
    let mut by_number = RangeMap::default();
    for port in ports {
        let replaced = by_number.insert(port.numbers.clone(), port.clone());
        if let Some((number, old)) = replaced.iter().find(|(_, old)| old.protocol != port.protocol)
        {
            service.warn(format_args!(
                "merging files keeps one port of each number, so {number}/{} is not published",
                old.protocol.name()
            ));
        }
    }
    by_number.into_entries().map(|(numbers, port)| Port { numbers, ..port }).collect()
}

fn read_list(items: &[Setting<'_>]) -> Result<Vec<Port>> {
    let (mut ports, mut taken) = (Vec::new(), RangeMap::default());
    for item in items {
        let mode = mode(item)?;
        let port = match item.value() {
            Some(Value::Map(_)) => long_syntax(item, mode),
            _ => item.read(short_syntax).map(Option::flatten),
        };
        match port {
            Ok(None) => {}
            Ok(Some(port)) => {
                if !taken.insert(port.slots(), ()).is_empty() {
                    item.refuse(format_args!("the service publishes {port} twice"));
                }
                ports.push(port);
            }
            // An ingress port takes nothing on a node, so the tasks can be placed without it.
            Err(error) if mode == PublishMode::Ingress && error.kind() == ErrorKind::Invalid => {
                item.refuse_for(&error);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(ports)
}

fn mode(item: &Setting<'_>) -> Result<PublishMode> {
    let Some(Value::Map(_)) = item.value() else { return Ok(PublishMode::Ingress) };
    let mode = item.get("mode")?;
    let text = mode.read(|text| Ok(text.to_ascii_lowercase()))?.unwrap_or_default();
    if !matches!(&*text, "" | "host" | "ingress") {
        mode.warn(format_args!("{} is not host or ingress, and counts as ingress", Quoted(&text)));
    }
    Ok(if text == "host" { PublishMode::Host } else { PublishMode::Ingress })
}

fn long_syntax(item: &Setting<'_>, mode: PublishMode) -> Result<Option<Port>> {
    let protocol = item.get("protocol")?.read(protocol)?.unwrap_or(Protocol::Tcp);
    let numbers = item.get("published")?.read(numbers)?.flatten();
    Ok(numbers.map(|numbers| Port { numbers, protocol, mode }))
}

/// Reads `[[ADDRESS:]PUBLISHED:]TARGET[/PROTOCOL]`. Swarm checks the address, and then ignores it.
fn short_syntax(text: &str) -> Result<Option<Port>> {
    let fail = |cause| Err(Error::invalid(format_args!("{} {cause}", Quoted(text))));
    let mut parts = text.rsplitn(3, ':');
    let [target, published, address] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let (target, suffix) = target.split_once('/').unwrap_or((target, ""));
    let (protocol, targets, published) = (protocol(suffix)?, numbers(target)?, numbers(published)?);
    let bare = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if !address.is_empty() && bare.unwrap_or(address).parse::<IpAddr>().is_err() {
        return fail("must start with an IP address, not a host name");
    }
    if target.is_empty() {
        return fail("names no port of the container");
    }
    let Some(numbers) = published else { return Ok(None) };
    let span = |range: &RangeInclusive<u64>| range.end() - range.start();
    if targets.is_some_and(|targets| ![0, span(&numbers)].contains(&span(&targets))) {
        return fail("has ranges of unequal length");
    }
    Ok(Some(Port { numbers, protocol, mode: PublishMode::Ingress }))
}

fn protocol(text: &str) -> Result<Protocol> {
    match Protocol::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(text)) {
        Some(protocol) => Ok(protocol),
        None if text.is_empty() => Ok(Protocol::Tcp),
        None => Err(Error::invalid(format_args!("{} is not tcp, udp or sctp", Quoted(text)))),
    }
}

/// Returns `None` if Docker is left to pick a free port.
fn numbers(text: &str) -> Result<Option<RangeInclusive<u64>>> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    match (low.parse::<u16>(), high.parse::<u16>()) {
        _ if matches!(text, "" | "0") => Ok(None),
        (Ok(low @ 1..), Ok(high)) if low <= high => Ok(Some(low.into()..=high.into())),
        _ => Err(Error::invalid(format_args!("{} is not a port or a range of them", Quoted(text)))),
    }
}
