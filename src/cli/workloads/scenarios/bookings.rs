//! A full cluster in which every task has a duration, and many waiting requests have a booking.

use fairshard::Result;
use serde_json::json;

use super::run::Run;

pub fn all_at_once(run: &mut Run) -> Result<()> {
    queue(run)?;
    drop(run.time_placement_round());
    run.record.figures = vec![("booked_agents", run.allocator.booked_agents().len() as f64)];
    Ok(())
}

pub fn clone_allocator(run: &mut Run) -> Result<()> {
    queue(run)?;
    drop(run.allocator.place());
    let (copy, _) = run.time(|allocator| allocator.clone());
    let tasks: u64 = copy.status().frameworks.iter().map(|framework| framework.tasks).sum();
    run.record.figures = vec![("tasks_copied", tasks as f64)];
    Ok(())
}

/// Fills the cluster, and queues ten requests for each agent.
fn queue(run: &mut Run) -> Result<()> {
    run.apply(json!({"op": "configure", "hold_after": 0, "bookings": run.one_per(20)}))?;
    run.add_equal_agents("cpus:32;mem:131072")?;
    let tenant_count = run.one_per(10);
    for number in 0..tenant_count {
        run.add_tenant(&format!("u{number}"))?;
    }
    let request = |run: &mut Run, number: usize, shape: &str, count: u64| {
        let seconds = 60 * run.dice.u32(10..=240);
        run.apply(json!({
            "op": "request",
            "framework": format!("u{}", number % tenant_count),
            "request": format!("j{number}"),
            "resources": shape,
            "count": count,
            "duration": seconds,
        }))
    };
    for number in 0..run.agents {
        request(run, number, "cpus:4;mem:16384", 8)?;
    }
    drop(run.allocator.place());

    for number in run.agents..11 * run.agents {
        let count = [1, 1, 1, 4, 20][run.dice.usize(..5)];
        let shape = format!("cpus:{};mem:{}", run.dice.u32(1..=16), run.dice.u32(4..=256) * 256);
        request(run, number, &shape, count)?;
    }
    Ok(())
}
