//! Which devices of an agent are linked, and which of them a task gets.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Name;
use crate::Limits;
use crate::error::{Error, Quoted, Result, check_label, check_limit};

type Listed = BTreeMap<String, Vec<Vec<String>>>;

/// The devices of an agent that share an NVLink bridge, a switch or a socket.
///
/// A task takes its devices from the smallest group that has enough free, and the fullest of those.
/// Groups never change what fits. They may name devices that the agent has lost.
///
/// ```
/// let pairs = fairshard::DeviceGroups::default().with("gpu", [["g0", "g1"], ["g2", "g3"]])?;
/// # Ok::<(), fairshard::Error>(())
/// ```
///
/// Its serde form is the event log's `groups`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Listed", into = "Listed")]
pub struct DeviceGroups(Option<Arc<BTreeMap<Name, Vec<Group>>>>);

/// Groups are listed from the largest down, so each comes after those that hold it.
#[derive(Debug, Clone, PartialEq)]
struct Group {
    /// In order.
    members: Vec<Arc<str>>,
    /// The index of the smallest other group that holds it.
    parent: Option<usize>,
}

impl DeviceGroups {
    /// Sets the groups of the devices of one name. Fails unless any two nest or are apart.
    pub fn with(
        self,
        name: &str,
        groups: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<str>>>,
    ) -> Result<Self> {
        let lists = groups.into_iter().map(|g| g.into_iter().map(|m| m.as_ref().into()).collect());
        let groups = nest(lists.collect())
            .map_err(|error| error.within(format_args!("groups of {}", Quoted(name))))?;
        let mut all = self.0.map(Arc::unwrap_or_clone).unwrap_or_default();
        all.insert(Name::new(name)?, groups);
        all.retain(|_, groups| !groups.is_empty());
        check_limit("names with groups", all.len(), Limits::RESOURCE_NAMES)?;
        Ok(Self((!all.is_empty()).then(|| Arc::new(all))))
    }

    /// Whether there are no groups.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Each name with each device of it that is in some group.
    #[cfg(feature = "log")]
    pub(crate) fn devices(&self) -> impl Iterator<Item = (&Name, &Arc<str>)> {
        self.0.iter().flat_map(|all| all.iter()).flat_map(|(name, groups)| {
            let outermost = groups.iter().filter(|group| group.parent.is_none());
            outermost.flat_map(|group| &group.members).map(move |member| (name, member))
        })
    }

    /// The `count` of the `free` devices that a task gets, in order, if `name` has groups.
    pub(crate) fn pick(
        &self,
        name: &Name,
        free: &[Arc<str>],
        count: usize,
    ) -> Option<Vec<Arc<str>>> {
        let groups = self.0.as_ref()?.get(name).filter(|_| count < free.len())?;
        let is_in =
            |group: usize, device: &Arc<str>| groups[group].members.binary_search(device).is_ok();
        let path = |group| std::iter::successors(Some(group), |&at: &usize| groups[at].parent);
        let (mut pool, mut picked) = (free.to_vec(), Vec::new());
        while picked.len() < count {
            let wanted = count - picked.len();
            let is_free = |device: &&Arc<str>| pool.binary_search(device).is_ok();
            let free =
                Vec::from_iter(groups.iter().map(|g| g.members.iter().filter(is_free).count()));
            let is_loose =
                |device: &&Arc<str>| (0..groups.len()).all(|group| !is_in(group, device));
            // A device in no group breaks none.
            if let Some(loose) = pool.iter().find(is_loose).filter(|_| wanted == 1) {
                picked.push(loose.clone());
                break;
            }
            let enough = (0..groups.len()).filter(|&group| free[group] >= wanted);
            let best = enough.min_by_key(|&group| {
                (groups[group].members.len(), Vec::from_iter(path(group).map(|at| free[at])))
            });
            pool.retain(|device| best.is_none_or(|best| is_in(best, device)));
            // No group inside that one has enough, so the one with the most gives all that it has.
            let inside = (0..groups.len()).filter(|&at| groups[at].parent == best && free[at] > 0);
            match inside.min_by_key(|&group| std::cmp::Reverse(free[group])) {
                Some(most) => picked.extend(pool.extract_if(.., |device| is_in(most, device))),
                None => picked.extend(pool.drain(..wanted)),
            }
        }
        picked.sort_unstable();
        Some(picked)
    }
}

fn nest(mut lists: Vec<Vec<Arc<str>>>) -> Result<Vec<Group>> {
    check_limit(
        "devices",
        lists.iter().map(|list| list.len().max(1)).sum(),
        Limits::GROUPED_DEVICES,
    )?;
    for list in &mut lists {
        list.iter().try_for_each(|member| check_label("set member", member))?;
        list.sort_unstable();
        list.dedup();
    }
    lists.retain(|list| !list.is_empty());
    lists.sort_unstable_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
    lists.dedup();
    let (mut groups, mut innermost) = (Vec::new(), HashMap::<Arc<str>, usize>::new());
    for members in lists {
        let parent = innermost.get(&members[0]).copied();
        if let Some(other) = members.iter().find(|&m| innermost.get(m).copied() != parent) {
            let (one, other) = (Quoted(&members[0]), Quoted(other));
            return Err(Error::invalid(format_args!(
                "the group with {one} and {other} overlaps another; groups must nest or be apart"
            )));
        }
        innermost.extend(members.iter().map(|member| (member.clone(), groups.len())));
        groups.push(Group { members, parent });
    }
    Ok(groups)
}

impl TryFrom<Listed> for DeviceGroups {
    type Error = Error;

    fn try_from(listed: Listed) -> Result<Self> {
        listed.into_iter().try_fold(Self::default(), |all, (name, groups)| all.with(&name, groups))
    }
}

impl From<DeviceGroups> for Listed {
    fn from(all: DeviceGroups) -> Self {
        let members = |group: &Group| group.members.iter().map(ToString::to_string).collect();
        let named = all.0.iter().flat_map(|all| all.iter());
        named
            .map(|(name, groups)| (name.to_string(), groups.iter().map(members).collect()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character is a device.
    fn groups(groups: &str) -> Result<DeviceGroups> {
        DeviceGroups::default().with("gpu", groups.split(' ').map(|g| g.chars().map(String::from)))
    }

    #[test]
    fn a_task_breaks_the_fewest_groups() {
        let all = "01 23 45 67 0123 4567";
        for (listed, free, count, expected) in [
            (all, "01234567", 2, "01"),
            (all, "1234567", 2, "23"),
            (all, "0123456", 1, "6"),
            (all, "012345", 2, "45"),
            (all, "1234567", 3, "123"),
            (all, "124567", 4, "4567"),
            (all, "0246", 2, "02"),
            (all, "0134567", 6, "014567"),
            ("01 23", "01234", 1, "4"),
            ("01 23 45", "01245", 3, "012"),
        ] {
            let free = Vec::from_iter(free.chars().map(|c| Arc::from(String::from(c))));
            let picked = groups(listed).unwrap().pick(&Name::known("gpu"), &free, count);
            assert_eq!(picked.unwrap().concat(), expected, "{count} of {free:?}");
        }
    }

    #[test]
    fn groups_that_overlap_are_refused() {
        assert!(groups("01 12").unwrap_err().to_string().contains("must nest or be apart"));
        assert!(groups("0123 01 01").is_ok());
    }
}
