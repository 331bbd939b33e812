//! Reservations and volumes, made on an offer or on free resources.

use super::{Located, Offers};
use crate::cluster::Cluster;
use crate::error::{Error, Quoted, Result, check_limit};
use crate::fairness::{Fairness, Sign};
use crate::id::AgentId;
use crate::resources::check_volume_ids;
use crate::{Limits, Operation, Resources, Role};

/// What some operations make of the resources that they work on, and of the agent's total.
pub(crate) struct Converted {
    pool: Resources,
    pub total: Resources,
}

impl Converted {
    pub(super) fn apply_to_offer(
        self,
        at: Located,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        let Self { pool, total } = self;
        let open = at.offer(cluster);
        let (member, offered) = (open.member, cluster.pages.ledger(at.position).offered(open));
        fairness.charge(member, at.agent, &pool, Sign::Plus);
        fairness.charge(member, at.agent, &offered, Sign::Minus);
        fairness.replace_total(&cluster[at.agent], &total);
        cluster.set_total_after(at.agent, total, |ledger| *ledger.offer_mut(at.index) = pool);
    }
}

impl Offers {
    /// Fails unless the operations can be applied to the offer, and the result contains `keep`.
    pub fn check_accept(
        &self,
        at: Located,
        (operations, keep): (&[Operation], &Resources),
        cluster: &Cluster,
        fairness: &Fairness,
    ) -> Result<Option<Converted>> {
        if operations.is_empty() && keep.is_empty() {
            return Ok(None);
        }
        let open = at.offer(cluster);
        let offered = cluster.pages.ledger(at.position).offered(open);
        let check = || {
            if operations.is_empty() {
                return offered.require(keep).map(|()| None);
            }
            let role = Some(fairness.tree.role(open.member));
            let converted = convert((at.agent, offered), role, operations, cluster, fairness)?;
            converted.pool.require(keep).map(|()| Some(converted))
        };
        check().map_err(|error| {
            let agent = Quoted(&cluster[at.agent].name);
            let framework = Quoted(&fairness.framework_of(open.member).name);
            error.within(format_args!("the offer of agent {agent} to framework {framework}"))
        })
    }
}

/// Works out the result of `operations` on `pool`, which is an offer in the role `offered_in`, or
/// else what is free on the agent.
pub(crate) fn convert(
    (agent, pool): (AgentId, Resources),
    offered_in: Option<&Role>,
    operations: &[Operation],
    cluster: &Cluster,
    fairness: &Fairness,
) -> Result<Converted> {
    check_limit("operations", operations.len(), Limits::CLAUSES)?;
    let (original, total) = (pool.clone(), cluster[agent].total.clone());
    let mut converted = Converted { pool, total };
    for (number, operation) in (1..).zip(operations) {
        let mut step = || {
            let (taken, made) = operation.conversion()?;
            if let (Operation::Reserve(_), Some(role)) = (operation, offered_in)
                && let Some(stray) = made.iter().find(|resource| resource.role() != Some(role))
            {
                let message = format_args!("{stray:?} is not reserved to the offer's role, {role}");
                return Err(Error::invalid(message));
            }
            for volume in taken.iter().filter(|resource| resource.is_shared()) {
                let is_in_this_offer = offered_in.is_some() && original.iter().any(|r| r == volume);
                if fairness.holders(agent, volume) > u32::from(is_in_this_offer) {
                    let id = Quoted(volume.volume_id().unwrap_or_default());
                    return Err(Error::invalid(format_args!("shared volume {id} is still held")));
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
