//! What is free, offered and filtered on each agent, and the bitset indexes over that.
//!
//! Agents stand in the order they were added, cut into [`Page`]s. A page is a plain struct with one
//! owner at a time: small calls act on it directly, and for bulk work the [`Pages`] lends it to a
//! shard's thread and gets it back. A page's result depends on that page alone, and results are
//! merged in page order, so threads never change an answer.

mod bits;
mod filters;
mod free_index;
mod ledger;
mod levels;
mod page;
mod pages;
mod vector;
mod workers;

pub(crate) use bits::{Bits, Intersection, Narrowing, ones};
pub(crate) use filters::{Column, FilterScratch};
pub(crate) use free_index::{AmountIndex, FreeIndex};
pub(crate) use ledger::{AgentLedger, OpenOffer, Parts};
pub(crate) use page::{Page, Recipient, ReturnContext, Returned};
pub(crate) use pages::{Coordinator, Pages, Position, Step};
pub(crate) use vector::{Dimensions, HEAD_DIMENSIONS, ResourceVector};
