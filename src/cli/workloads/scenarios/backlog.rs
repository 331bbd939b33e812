//! A full cluster with a long queue, where one task ends before each round.

use fairshard::{AgentSpec, Ordering, Quota, Request, Result, RoleOrdering};

use super::run::Run;

pub fn plain(run: &mut Run) -> Result<()> {
    backlog(run, Roles::Flat, |request| request)
}

pub fn with_quota(run: &mut Run) -> Result<()> {
    backlog(run, Roles::NestedWithQuota, |request| request)
}

pub fn in_random_order(run: &mut Run) -> Result<()> {
    run.configure(|config| config.ordering(Ordering::Random).role_ordering(RoleOrdering::Random));
    plain(run)
}

pub fn spread(run: &mut Run) -> Result<()> {
    backlog(run, Roles::Flat, |request| request.spread_over("hostname"))
}

pub fn with_preemption(run: &mut Run) -> Result<()> {
    run.configure(|config| config.preemption(true));
    plain(run)
}

#[derive(Clone, Copy, PartialEq)]
enum Roles {
    Flat,
    NestedWithQuota,
}

fn backlog(run: &mut Run, roles: Roles, adjust: fn(Request) -> Request) -> Result<()> {
    // Eight tasks leave each agent with cpus or with memory but never both, so that the cluster's
    // sums alone do not show that nothing fits.
    for number in 0..run.agents {
        let total = ["cpus:32;mem:147456", "cpus:36;mem:131072"][number % 2];
        let agent = AgentSpec::new(format!("a{number}"), total.parse()?);
        run.allocator.add_agent(agent.attributes(format!("rack:r{}", number / 40).parse()?))?;
    }
    let tenant_count = run.one_per(10);
    let fill = Request::new("fill", "cpus:4;mem:16384".parse()?)
        .count((8 * run.agents).div_ceil(tenant_count) as u64)
        .preemptible();
    let quota = Quota::default()
        .guarantees("cpus:100;mem:400000".parse()?)
        .limits("cpus:1000;mem:4000000".parse()?);
    let mut tenants = Vec::new();
    for n in 0..tenant_count {
        let role = match roles {
            Roles::Flat => format!("u{n}"),
            Roles::NestedWithQuota => format!("o{}/d{}/t{}/u{n}", n % 5, n / 5 % 4, n / 20),
        };
        let tenant = run.add_tenant(&role)?;
        if roles == Roles::NestedWithQuota {
            run.allocator.set_quota(&role, quota.clone())?;
        }
        run.allocator.request(tenant, fill.clone())?;
        tenants.push(tenant);
    }
    let running = run.allocator.place().placements;

    for (number, &tenant) in (0..10 * run.agents).zip(tenants.iter().cycle()) {
        let count = [1, 1, 1, 4, 20][run.dice.usize(..5)];
        let shape = format!("cpus:{};mem:{}", run.dice.u32(1..=16), run.dice.u32(4..=256) * 256);
        let request = Request::new(format!("j{number}"), shape.parse()?).count(count);
        run.allocator.request(tenant, adjust(request))?;
    }
    drop(run.allocator.place());

    for &tenant in tenants.iter().take(5) {
        run.finish_oldest(&running, tenant)?;
        drop(run.time_placement_round());
    }
    Ok(())
}
