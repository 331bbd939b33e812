//! All pages, and the pipeline that runs bulk work over them on the shards.

use std::sync::Arc;

use super::workers::WorkerPool;
use super::{AgentLedger, Page};
use crate::id::AgentId;
use crate::resources::Resources;

/// An agent's place in the order of adding, and its bit in every mask over agents.
pub(crate) type Position = usize;

/// Work on one page that any shard can do.
pub(crate) type Step = Arc<dyn Fn(&mut Page) + Send + Sync>;

struct Job {
    /// The page's place in the list that is being run.
    turn: usize,
    page: Page,
    step: Option<Step>,
}

impl Job {
    /// The step is dropped here, so that the tables it reads are unshared once the page is back.
    fn run(&mut self) {
        if let Some(step) = self.step.take() {
            step(&mut self.page);
        }
    }
}

/// The coordinator's side of a run over pages. It sees them in order, whoever worked on them.
pub(crate) trait Coordinator {
    /// Follows the first step on the page whose first agent is at `start`.
    fn visit(&mut self, start: Position, page: &mut Page);

    /// Follows the last step, if there is one.
    fn collect(&mut self, _page: &mut Page) {}
}

impl<F: FnMut(Position, &mut Page)> Coordinator for F {
    fn visit(&mut self, start: Position, page: &mut Page) {
        self(start, page);
    }
}

/// The agents in a page. Their ledgers fit in a core's own cache, with room to spare.
const PAGE_SIZE: usize = 512;

pub(crate) struct Pages {
    pub pages: Vec<Page>,
    page_bits: u32,
    /// Each ledger's agent again, since a placement needs nothing else of most ledgers.
    agents: Vec<AgentId>,
    shards: usize,
    threshold: usize,
    /// The threads start when there is first enough to do.
    pool: Option<WorkerPool<Job>>,
}

/// A copy starts its own threads when it needs them.
impl Clone for Pages {
    fn clone(&self) -> Self {
        Self { pages: self.pages.clone(), agents: self.agents.clone(), pool: None, ..*self }
    }
}

impl Pages {
    /// A low `threshold` for using threads also makes pages small, so that there are some to share.
    pub fn new(shards: usize, threshold: usize) -> Self {
        let page_bits = threshold.clamp(1, PAGE_SIZE).ilog2();
        Self { pages: Vec::new(), page_bits, agents: Vec::new(), shards, threshold, pool: None }
    }

    /// Positions in use, those of removed agents included.
    pub fn len(&self) -> usize {
        self.agents.len()
    }

    /// The page of `position`, and the index within it.
    #[inline]
    pub fn locate(&self, position: Position) -> (usize, usize) {
        (position >> self.page_bits, position & ((1 << self.page_bits) - 1))
    }

    /// The agent at each position. A removed one leaves the default id.
    #[inline]
    pub fn agents(&self) -> &[AgentId] {
        &self.agents
    }

    #[inline]
    pub fn ledger(&self, position: Position) -> &AgentLedger {
        let (page, index) = self.locate(position);
        &self.pages[page].ledgers[index]
    }

    #[inline]
    pub fn edit<T>(&mut self, position: Position, change: impl FnOnce(&mut AgentLedger) -> T) -> T {
        let (page, index) = self.locate(position);
        let outcome = change(&mut self.pages[page].ledgers[index]);
        self.pages[page].note_change(index);
        outcome
    }

    /// Lowers what is free on an agent. The caller keeps the placement index in step.
    #[inline]
    pub fn edit_free(&mut self, at: Position, change: impl FnOnce(&mut Resources)) {
        let (page, index) = self.locate(at);
        let page = &mut self.pages[page];
        change(page.ledgers[index].free_mut());
        page.note_free(index);
    }

    /// Agents in order, with their positions. A removed agent leaves a default ledger behind.
    pub fn ledgers(&self) -> impl Iterator<Item = (Position, &AgentLedger)> {
        let all = self.pages.iter().flat_map(|page| &page.ledgers).enumerate();
        all.filter(|(_, ledger)| ledger.agent != AgentId::default())
    }

    pub fn push(&mut self, ledger: AgentLedger) -> Position {
        let (page, _) = self.locate(self.len());
        self.pages.resize_with(page + 1, Page::default);
        self.agents.push(ledger.agent);
        self.pages[page].push(ledger);
        self.len() - 1
    }

    pub fn remove(&mut self, position: Position) {
        self.edit(position, std::mem::take);
        self.agents[position] = AgentId::default();
    }

    pub fn mark_changed(&mut self, position: Position) {
        let (page, index) = self.locate(position);
        self.pages[page].mark_changed(index);
    }

    /// Gives the agent a turn in the next offer round, if it has something free.
    pub fn mark_due(&mut self, position: Position) {
        let (page, index) = self.locate(position);
        self.pages[page].note_free(index);
    }

    pub fn has_changed(&self, position: Position) -> bool {
        let (page, index) = self.locate(position);
        self.pages[page].has_changed(index)
    }

    /// The agents that have changed since the last call, in order.
    pub fn take_changed(&mut self) -> Vec<Position> {
        let mut changed = Vec::new();
        for (index, page) in self.pages.iter_mut().enumerate() {
            page.take_changed(index << self.page_bits, &mut changed);
        }
        changed
    }

    /// Closes the gaps that removed agents left. Returns the old position of each new one.
    pub fn compact(&mut self) -> Vec<Position> {
        let kept = self.ledgers().map(|(position, _)| position).collect();
        self.agents.clear();
        for ledger in std::mem::take(&mut self.pages).into_iter().flat_map(|page| page.ledgers) {
            if ledger.agent != AgentId::default() {
                self.push(ledger);
            }
        }
        kept
    }

    /// The pages where `work` counts some, and whether there is enough of it for threads.
    pub fn plan(&self, work: impl Fn(&Page) -> usize) -> Plan {
        let mut total = 0;
        let is_busy = |&page: &usize| {
            let work = work(&self.pages[page]);
            total += work;
            work > 0
        };
        let pages: Vec<_> = (0..self.pages.len()).filter(is_busy).collect();
        let threaded = self.shards > 1 && pages.len() > 2 && total >= self.threshold;
        Plan { pages, threaded, work: total }
    }

    /// Takes each page of `plan` through `first`, the coordinator's visit, and `last`. The steps
    /// run on the shards, overlapped with the visits to other pages.
    pub fn run(
        &mut self,
        plan: &Plan,
        (first, last): (Step, Option<Step>),
        coordinator: &mut impl Coordinator,
    ) {
        if !plan.threaded {
            for &index in &plan.pages {
                let page = &mut self.pages[index];
                first(page);
                coordinator.visit(index << self.page_bits, page);
                if let Some(last) = &last {
                    last(page);
                    coordinator.collect(page);
                }
            }
            return;
        }
        let pool = self.pool.get_or_insert_with(|| WorkerPool::start(self.shards - 1, Job::run));
        let (pages, count) = (&mut self.pages, plan.pages.len());
        let lend = |pages: &mut [Page], turn: usize, step: &Step| {
            let page = std::mem::take(&mut pages[plan.pages[turn]]);
            pool.lend(Job { turn, page, step: Some(step.clone()) });
        };
        // Running only a little ahead keeps a page in cache from one stage to the next.
        let lead = 3 * self.shards;
        let mut steps_done = vec![0u8; count];
        let (mut lent, mut visited) = (0, 0);
        let mut collected = if last.is_some() { 0 } else { count };
        while visited < count || collected < count {
            if lent < count.min(visited + lead) {
                lend(pages, lent, &first);
                lent += 1;
            } else if steps_done.get(collected) == Some(&2) {
                coordinator.collect(&mut pages[plan.pages[collected]]);
                collected += 1;
            } else if steps_done.get(visited) == Some(&1) {
                let index = plan.pages[visited];
                coordinator.visit(index << self.page_bits, &mut pages[index]);
                last.iter().for_each(|last| lend(pages, visited, last));
                visited += 1;
            } else {
                let job = pool.reclaim();
                pages[plan.pages[job.turn]] = job.page;
                steps_done[job.turn] += 1;
            }
        }
    }
}

pub(crate) struct Plan {
    pub pages: Vec<usize>,
    pub work: usize,
    threaded: bool,
}
