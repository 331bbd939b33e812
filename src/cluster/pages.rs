//! All pages, and finding an agent in them.

use super::{AgentLedger, Page};
use crate::id::AgentId;
use crate::resources::Resources;

/// An agent's place in the order of adding, and its bit in every mask over agents.
pub(crate) type Position = usize;

/// The agents in a page. Their ledgers fit in a core's own cache, with room to spare.
const PAGE_SIZE: usize = 512;

#[derive(Clone)]
pub(crate) struct Pages {
    pub pages: Vec<Page>,
    page_bits: u32,
    /// Each ledger's agent again, since a placement needs nothing else of most ledgers.
    agents: Vec<AgentId>,
}

impl Pages {
    /// A low `threshold` for using threads also makes pages small, so that there are some to share.
    pub fn new(threshold: usize) -> Self {
        let page_bits = threshold.clamp(1, PAGE_SIZE).ilog2();
        Self { pages: Vec::new(), page_bits, agents: Vec::new() }
    }

    /// Positions in use, those of removed agents included.
    pub fn len(&self) -> usize {
        self.agents.len()
    }

    /// How many agents a full page has.
    pub fn page_size(&self) -> usize {
        1 << self.page_bits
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
        self.pages.resize_with(page + 1, || Page::new(page << self.page_bits));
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
        self.pages.iter_mut().for_each(|page| page.take_changed(&mut changed));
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

    /// The pages in which `count` finds agents to visit, and how many those are in all.
    pub fn with_work(&mut self, count: impl Fn(&Page) -> usize) -> (Vec<&mut Page>, usize) {
        let mut agents = 0;
        let has_work = |page: &&mut Page| {
            let found = count(page);
            agents += found;
            found > 0
        };
        (self.pages.iter_mut().filter(has_work).collect(), agents)
    }
}
