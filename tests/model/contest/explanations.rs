//! What an explanation must agree with: the cluster, and the round that follows it.

use fairshard::{Explanation, Reason, Verdict};

use super::cluster::{Cluster, JobNo, When};
use super::round::Report;
use super::steps::{Checked, require};

/// Checks the explanation against a cluster with one possible list of claims.
pub fn check_against_cluster(
    explanation: &Explanation,
    cluster: &Cluster,
    number: JobNo,
) -> Checked {
    let (job, Explanation { verdict, reasons, .. }) = (&cluster.jobs[number], explanation);
    require((*verdict == Verdict::Never) == cluster.can_never_fit(job), "`never` is wrong")?;
    require(*verdict == Verdict::Fits || !reasons.is_empty(), "it gives no reason")?;
    if *verdict == Verdict::Never || cluster.claims.iter().any(|claim| claim.job == number) {
        return Ok(());
    }
    require((*verdict == Verdict::Fits) == cluster.fits(job, When::Now), "`fits` is wrong")?;
    let is_limited = [When::Now, When::Later].iter().any(|&w| !cluster.is_within_limits(job, w));
    let leads_with_limit = matches!(reasons.first(), Some(Reason::Limit { .. }));
    require(leads_with_limit == is_limited, "a limit comes first if and only if it binds")?;
    for reason in reasons {
        let is_true = match reason {
            Reason::Guarantees { .. } => cluster.is_held_back(job),
            Reason::TooLittle { .. } | Reason::Gang { .. } => !cluster.has_room(job, When::Now),
            Reason::Owed { role, .. } => {
                job.role.lineage().any(|r| r.path() == role.as_str() && cluster.would_cover(r, job))
            }
            _ => true,
        };
        require(is_true, &format!("it is not so that {reason}"))?;
    }
    Ok(())
}

/// Checks the explanation against a round in which no other job waits, so that this one is first.
pub fn check_against_round(
    explanation: &Explanation,
    report: &Report,
    had_claims: bool,
) -> Checked {
    let says_fits = explanation.verdict == Verdict::Fits;
    require(says_fits != report.placements.is_empty(), "`fits` is not what the round does")?;
    if says_fits || had_claims {
        return Ok(());
    }
    let foretold = explanation.reasons.iter().find_map(|reason| match reason {
        Reason::WouldEvict { tasks, .. } => Some(*tasks),
        _ => None,
    });
    // The explanation is about one batch, and the round may go on to others.
    let evicted = report.evictions.len();
    require(foretold.map_or(evicted == 0, |tasks| tasks <= evicted), "the round evicts otherwise")
}
