//! Reservations and volumes, made on an offer or on free resources.

use super::Allocator;
use super::answers::Located;
use crate::api::Event;
use crate::error::{Error, Quoted, Result, check_limit};
use crate::fairness::Sign;
use crate::id::{AgentId, NodeId};
use crate::resources::check_volume_ids;
use crate::{Limits, Operation, Resources};

/// What some operations make of the resources that they work on, and of the agent's total.
pub(super) struct Converted {
    pool: Resources,
    total: Resources,
}

impl Allocator {
    /// Applies `operations` in order to an agent's free resources. If any step is impossible,
    /// nothing changes.
    pub fn apply(&mut self, id: AgentId, operations: &[Operation]) -> Result<()> {
        let agent = self.known_agent(id)?;
        let (name, free) =
            (agent.name.to_string(), self.fleet.ledger(agent.position).free().into_owned());
        let converted = self.convert(id, free, None, operations);
        let converted =
            converted.map_err(|error| error.within(format_args!("agent {}", Quoted(&name))))?;
        self.record(|_| Event::Apply { agent: name, operations: operations.to_vec() });
        self.replace_total(id, converted.total);
        Ok(())
    }

    pub(super) fn check_accept(
        &self,
        at: Located,
        operations: &[Operation],
        keep: &Resources,
    ) -> Result<Option<Converted>> {
        if operations.is_empty() && keep.is_empty() {
            return Ok(None);
        }
        let ledger = self.fleet.ledger(at.position);
        let (member, offered) =
            (ledger.offers[at.index].member, ledger.offered(&ledger.offers[at.index]));
        let check = || {
            if operations.is_empty() {
                return offered.require(keep).map(|()| None);
            }
            let converted = self.convert(at.agent, offered, Some(member), operations)?;
            converted.pool.require(keep).map(|()| Some(converted))
        };
        check().map_err(|error| error.within(self.describe_offer(at)))
    }

    pub(super) fn convert_offer(&mut self, at: Located, Converted { pool, total }: Converted) {
        let (member, old) = self.fleet.edit(at.position, |ledger| {
            (
                ledger.offers[at.index].member,
                std::mem::replace(ledger.offer_mut(at.index), pool.clone()),
            )
        });
        self.fairness.charge(member, at.agent, &pool, Sign::Plus);
        self.fairness.charge(member, at.agent, &old, Sign::Minus);
        self.replace_total(at.agent, total);
    }

    /// `pool` is the offer to `member`, or what is free.
    fn convert(
        &self,
        agent: AgentId,
        pool: Resources,
        member: Option<NodeId>,
        operations: &[Operation],
    ) -> Result<Converted> {
        check_limit("operations", operations.len(), Limits::CLAUSES)?;
        let (offered, total) = (pool.clone(), self.agents[agent].total.clone());
        let mut converted = Converted { pool, total };
        for (number, operation) in (1..).zip(operations) {
            let mut step = || {
                let (taken, made) = operation.conversion()?;
                if let (Operation::Reserve(_), Some(member)) = (operation, member) {
                    let role = &self.members.recipients[member].role;
                    if let Some(stray) = made.iter().find(|resource| resource.role() != Some(role))
                    {
                        let message =
                            format_args!("{stray:?} is not reserved to the offer's role, {role}");
                        return Err(Error::invalid(message));
                    }
                }
                for volume in taken.iter().filter(|resource| resource.is_shared()) {
                    let in_this_offer = member.is_some() && offered.iter().any(|r| r == volume);
                    if self.fairness.holders(agent, volume) > u32::from(in_this_offer) {
                        let id = Quoted(volume.volume_id().unwrap_or_default());
                        return Err(Error::invalid(format_args!(
                            "shared volume {id} is still held"
                        )));
                    }
                }
                converted.pool = converted.pool.checked_sub(&taken)?.plus(&made);
                converted.total = converted.total.checked_sub(&taken)?.checked_add(&made)?;
                check_volume_ids(&converted.total)
            };
            step().map_err(|error| error.within(format_args!("operation {number}")))?;
        }
        Ok(converted)
    }
}
