//! The tasks that the rules might let a batch evict, each as a *source* of one name on its agent.

use smallvec::SmallVec;

use super::holdings::{Freed, Holding, Holdings};
use super::victims::Search;
use crate::cluster::{Bits, Position, saturate, widen};
use crate::id::NodeId;
use crate::prefetch;
use crate::resources::{Name, UNIT};

/// Adding up sources in a table of all agents pays from one source for so many agents on.
const SOURCES_WORTH_A_TABLE: usize = 64;

/// The most that all the victims of one batch could come to: those of one rival, and those on its `side`.
#[derive(Clone, Copy)]
pub(super) struct Losses {
    pub own: u64,
    pub side: NodeId,
    pub of_side: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Source {
    pub freed: Freed,
    /// The index of its rival.
    pub rival: u32,
    pub is_protected: bool,
}

impl Source {
    pub fn position(&self) -> Position {
        self.freed.position
    }

    /// The most that its end could add to the index. A part of a device may be all that keeps the whole from being free.
    #[inline]
    pub fn most(&self) -> u64 {
        self.freed.amount + if self.freed.is_part { saturate(UNIT) } else { 0 }
    }
}

/// The tasks of some units that the rules cannot tell apart.
struct Run<'a> {
    tasks: &'a [Freed],
    rival: u32,
    is_protected: bool,
}

impl Run<'_> {
    /// Its tasks on some `agents`.
    #[inline]
    fn on(&self, agents: &Bits) -> impl Iterator<Item = Source> {
        let Self { rival, is_protected, .. } = *self;
        let there = self.tasks.iter().filter(|freed| agents.get(freed.position));
        there.map(move |&freed| Source { freed, rival, is_protected })
    }
}

pub(super) struct Sources {
    /// By agent, and then by rival.
    pub sources: Vec<Source>,
    /// The usable agents that have any.
    pub hosts: Bits,
    /// The rivals in order. Where that parts those of one side, each run of them may lose all that the side may.
    pub rivals: Vec<Losses>,
    /// Whether every agent is listed. If not, those are left out where all victims together could not make room for
    /// a task. For a large task that is most agents.
    pub is_whole: bool,
}

impl Sources {
    /// Those of `name`, for a task that needs so many thousandths of it.
    pub fn of(search: &Search<'_>, holdings: &Holdings, name: &Name, need: u64) -> Self {
        let (scene, members) = (search.judge.scene, search.rivals.all());
        let held = SmallVec::<[_; 2]>::from_iter(
            members.iter().map(|&member| holdings.of(scene, member, name)),
        );
        let (mut rivals, mut runs) = (Vec::with_capacity(members.len()), Runs::new());
        held.iter().flat_map(|held| held.iter()).for_each(|one| prefetch::line(one.units.as_ptr()));
        for (&member, held) in members.iter().zip(&held) {
            add_rival((member, held), name, search, &mut rivals, &mut runs);
        }
        let (agents, usable) = (scene.cluster.pages.len(), search.job.agents);
        runs.iter().for_each(|run| prefetch::line(run.tasks.as_ptr()));
        let count: usize = runs.iter().map(|run| run.tasks.len()).sum();
        let is_whole = count * SOURCES_WORTH_A_TABLE < agents;
        if is_whole {
            let mut sources = Vec::with_capacity(count);
            runs.iter().for_each(|run| sources.extend(run.on(usable)));
            sources.sort_unstable_by_key(|source| (source.position(), source.rival));
            let hosts = Bits::below(agents, sources.iter().map(Source::position));
            return Self { sources, hosts, rivals, is_whole };
        }
        let (mut hosts, mut sums) = (Bits::with_room_for(agents), vec![0u64; agents]);
        for run in &runs {
            for source in run.on(usable) {
                sums[source.position()] = sums[source.position()].saturating_add(source.most());
                hosts.insert(source.position());
            }
        }
        let free = search.free_of(name);
        let may_do = |&at: &Position| {
            sums[at] >= need || free(at) >= need - sums[at] || scene.has_stopping_on(at)
        };
        let (kept, mut sources) = (Bits::below(agents, hosts.iter().filter(may_do)), Vec::new());
        if !kept.is_empty() {
            runs.iter().for_each(|run| sources.extend(run.on(&kept)));
            sources = by_agent(&sources, &kept, &mut sums);
        }
        Self { sources, hosts, rivals, is_whole }
    }
}

/// Sorts `sources` by their `agents`, and keeps the order of those on one. It counts them in a `table` of all agents,
/// which takes a fraction of the time of comparing them.
fn by_agent(sources: &[Source], agents: &Bits, table: &mut [u64]) -> Vec<Source> {
    agents.iter().for_each(|at| table[at] = 0);
    sources.iter().for_each(|source| table[source.position()] += 1);
    agents.iter().fold(0, |earlier, at| earlier + std::mem::replace(&mut table[at], earlier));
    let mut sorted = sources.to_vec();
    for source in sources {
        let place = &mut table[source.position()];
        sorted[*place as usize] = *source;
        *place += 1;
    }
    sorted
}

type Runs<'a> = SmallVec<[Run<'a>; 16]>;

/// Adds a member to the `rivals`, and what the rules might take of all that it has `held` to the `runs`.
fn add_rival<'a>(
    (member, held): (NodeId, &'a [Holding]),
    name: &Name,
    search: &Search<'_>,
    rivals: &mut Vec<Losses>,
    runs: &mut Runs<'a>,
) {
    let (judge, relation, rival) = (&search.judge, search.rivals.of(member), rivals.len() as u32);
    let same_side = rivals.last().filter(|last| last.side == relation.side);
    let of_side =
        same_side.map_or_else(|| judge.most_lost_by_side(relation, name), |last| last.of_side);
    let own = judge.most_lost(member, relation, name);
    rivals.push(Losses { own, side: relation.side, of_side });
    let lists = judge.scene.model.tasks().candidates()[&member].lists();
    for (Holding { listed_by, units }, (names, lists)) in held.iter().zip(lists) {
        let most = if names.get(*listed_by) == Some(name) { own.min(of_side) } else { u64::MAX };
        let in_time = units.iter().filter(|alike| judge.is_in_time(|| alike.rank));
        // One unit of a grade that is allowed speaks for all. One that is refused speaks for larger ones.
        let (mut allowed, mut refused) = (SmallVec::<[_; 8]>::new(), None);
        for alike in in_time.filter(|alike| alike.rank.amount <= most) {
            let rank = alike.rank;
            if !allowed.contains(&rank.grade) {
                if refused
                    .is_some_and(|(grade, amount)| grade == rank.grade && amount <= rank.amount)
                {
                    continue;
                }
                let least = (&names[*listed_by], widen(rank.amount));
                if !judge.may_take((member, relation), rank.grade, names, least) {
                    refused = Some((rank.grade, rank.amount));
                    continue;
                }
                allowed.push(rank.grade);
            }
            let tasks = alike.tasks(&lists[*listed_by], name, judge.scene);
            runs.push(Run { tasks, rival, is_protected: rank.protected_until.is_some() });
        }
    }
}
