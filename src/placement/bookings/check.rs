//! The one check of whether a plan is possible. It decides whether a booking still holds, whatever
//! has happened since it was made, and whether its batch may start where it is booked.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Booking, Budgets, Moment, RoomOverTime, Scene, Window};
use crate::cluster::Position;
use crate::id::TaskId;
use crate::placement::model::{Assignment, ClassKey, Demand, RequestState};

/// Whether a booking's agents still have its room.
pub fn has_its_room(scene: Scene<'_>, booking: &Booking) -> bool {
    let (request, window) = (scene.request(booking.request), Window::of_booking(scene, booking));
    is_possible(scene, request, &booking.key, &booking.kept.tasks, &window, &booking.kept.victims)
}

/// Whether quota will still let a booking start.
pub fn has_its_quota(budgets: Budgets<'_>, booking: &Booking) -> bool {
    let window = Window::of_booking(budgets.scene, booking);
    match window.start {
        Moment::Eventually => budgets.could_ever_allow(&booking.role, &booking.key),
        _ => budgets
            .without(&booking.role, &booking.key, &window, &booking.kept.victims)
            .allows_plan(&booking.kept.tasks, budgets.scene.cluster),
    }
}

/// Whether `plan` is the next batch of a queued request in its way `key`, and could run in `window` if the `victims`
/// had stopped. It applies every rule of a placement but quota.
pub fn is_possible(
    scene: Scene<'_>,
    request: &RequestState,
    key: &ClassKey,
    plan: &[Assignment],
    window: &Window<'_>,
    victims: &[TaskId],
) -> bool {
    let cluster = scene.cluster;
    let mut gone = FxHashMap::<Position, SmallVec<[TaskId; 4]>>::default();
    for &victim in victims.iter().filter(|&&victim| scene.model.tasks().get(victim).is_some()) {
        gone.entry(scene.position_of(victim)).or_default().push(victim);
    }
    let fits_on_its_agent = |tasks: &[&Assignment]| {
        let position = tasks[0].position;
        let mut room = RoomOverTime::new(scene, position, window);
        gone.get(&position).into_iter().flatten().for_each(|&id| room.suppose_gone(scene.task(id)));
        let admits = |(demand, &mask): (&Demand, _)| {
            let of_part = tasks.iter().filter(|task| task.part == demand.part).count() as u64;
            let [in_all, in_part] =
                more_allowed(scene, Some(request), key, demand, position, window);
            of_part == 0
                || (cluster.masks.for_requests.get(mask).1.get(position)
                    && demand.admission.has_models_of(cluster.at(position))
                    && tasks.len() as u64 <= in_all
                    && of_part <= in_part)
        };
        cluster.masks.open.get(position)
            && !window.meets_maintenance(position, cluster)
            && key.demands.iter().zip(scene.model.classes().masks(request.class())).all(admits)
            && room.holds(tasks.iter().map(|task| &task.allotment))
    };
    let mut tasks: SmallVec<[_; 4]> = plan.iter().collect();
    tasks.sort_by_key(|task| task.position);
    plan.len() as u64 == key.tasks()
        && tasks.chunk_by(|a, b| a.position == b.position).all(fits_on_its_agent)
        && key.required_depth().is_none_or(|depth| {
            let (groups, anchor) = (scene.domains(), scene.anchor(request, key));
            let domain = groups.ancestor(anchor.unwrap_or(plan[0].position), depth);
            plan.iter().all(|task| groups.ancestor(task.position, depth) == domain)
        })
}

/// How many more tasks `max_per_agent` allows on an agent: of the request, and of the demand's part.
/// The request's tasks that will still run count, and so do its other bookings.
pub fn more_allowed(
    scene: Scene<'_>,
    request: Option<&RequestState>,
    key: &ClassKey,
    demand: &Demand,
    position: Position,
    window: &Window<'_>,
) -> [u64; 2] {
    let left = |most: Option<u64>, part: Option<usize>| {
        let Some((most, request)) = most.zip(request) else { return most.unwrap_or(u64::MAX) };
        let name = part.map(|part| &request.progress().spec.parts[part].name);
        let running = match (request.running, name, window.start) {
            (0, ..) => 0,
            (_, None, Moment::Now) => scene.model.tasks().on(position).count(request.id),
            _ => {
                let own = scene.tasks_on(position).filter(|(_, task)| task.request == request.id);
                let staying =
                    own.filter(|(_, task)| window.precedence.doubts.end_of(task) > window.start);
                staying.filter(|(_, task)| name.is_none_or(|name| task.part == *name)).count()
                    as u64
            }
        };
        let booked = scene.bookings.on(position).filter(|(booking, task)| {
            booking.request == request.id
                && part.is_none_or(|part| task.part == part)
                && window.meets(booking, scene.now())
        });
        most.saturating_sub(running + booked.count() as u64)
    };
    [left(key.max_per_agent, None), left(demand.max_per_agent, Some(demand.part))]
}
