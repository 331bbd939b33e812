//! Classes that are alike enough to fail together. If the least that any of them needs has no room,
//! none has, so thousands of distinct requests cost what one does.

use smallvec::SmallVec;

use super::gains::{Gains, left_on};
use crate::cluster::{Bits, ChangeMark, Intersection, Position, saturate, step, widen};
use crate::placement::bookings::{Moment, Precedence, Window};
use crate::placement::model::{ClassKey, Classes, Demand};
use crate::placement::plan::Context;
use crate::resources::{Amount, Name, UNIT};
use crate::time::{RunTime, Time};

/// With more agents than this to look at, a search of the index is quicker.
pub const FEW_AGENTS: usize = 16;

/// Thousandths by name.
pub type Needs = SmallVec<[(Name, u64); 3]>;

/// Thousandths of each of a family's names.
pub type Amounts = SmallVec<[u64; 3]>;

/// What one task of the class's main demand needs. It is empty if that says nothing of where the batch may fit.
pub fn needs_of(key: &ClassKey) -> Needs {
    // The end of any task may move a running gang's domain.
    let needs = main_of(key).shape.needs.iter().filter(|_| !key.is_anchored());
    needs.map(|(name, need)| (name.clone(), saturate(*need))).collect()
}

fn main_of(key: &ClassKey) -> &Demand {
    &key.demands[key.main_demand()]
}

/// What the classes of a family have in common: their names, and about how many devices and tasks, for how long.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Likeness {
    names: SmallVec<[(Name, usize); 3]>,
    tasks: usize,
    duration: u32,
    has_parts: bool,
    is_preemptible: bool,
}

impl Likeness {
    pub fn of(key: &ClassKey) -> Self {
        let needs = needs_of(key);
        let name = |(name, need): &(Name, u64)| {
            (name.clone(), if name.is_device() { step(*need) } else { 0 })
        };
        match needs.is_empty() {
            true => Self { has_parts: key.demands.len() > 1, ..Self::default() },
            false => Self {
                names: needs.iter().map(name).collect(),
                tasks: step(main_of(key).tasks),
                duration: key.duration.scale(),
                has_parts: key.demands.len() > 1,
                is_preemptible: key.preemptible,
            },
        }
    }
}

/// A batch that is no larger and no longer than any of a family's.
#[derive(Clone)]
struct Least {
    needs: Needs,
    /// The index of the need that is the likeliest to go unmet: a device, if it needs any.
    scarcest: usize,
    tasks: u64,
    duration: RunTime,
    /// It has other parts too, which a gain of anything may help.
    has_parts: bool,
    is_preemptible: bool,
}

impl Least {
    fn of(key: &ClassKey) -> Self {
        let (tasks, duration, is_preemptible) = (main_of(key).tasks, key.duration, key.preemptible);
        let needs = needs_of(key);
        Self {
            scarcest: needs.iter().position(|need| need.0.is_device()).unwrap_or(0),
            needs,
            tasks,
            duration,
            has_parts: key.demands.len() > 1,
            is_preemptible,
        }
    }

    /// Whether a batch of a class with the same likeness is at least as large and as long as this.
    fn is_within(&self, key: &ClassKey) -> bool {
        let mut needs = self.needs.iter().zip(&main_of(key).shape.needs);
        self.tasks <= main_of(key).tasks
            && self.duration <= key.duration
            && needs.all(|(least, need)| least.1 <= saturate(need.1))
    }

    fn lower_to(&mut self, key: &ClassKey) {
        for (least, need) in self.needs.iter_mut().zip(&main_of(key).shape.needs) {
            least.1 = least.1.min(saturate(need.1));
        }
        self.tasks = self.tasks.min(main_of(key).tasks);
        self.duration = self.duration.min(key.duration);
    }

    /// The class that needed the least may have gone, and its rows of the index with it.
    fn raise_to_asks(&mut self, classes: &Classes) {
        for (name, need) in &mut self.needs {
            *need = classes.smallest_ask(name).map_or(u64::MAX, saturate).max(*need);
        }
    }

    fn amounts(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.needs.iter().map(|(name, need)| (name, widen(*need)))
    }

    fn window(&self, now: Time) -> Window<'static> {
        Window::new(
            Moment::Now,
            self.duration,
            Precedence::BEHIND_ALL.as_guest(self.is_preemptible),
            now,
        )
    }

    /// No more of its tasks than this could start on the agent, behind the whole line.
    fn capacity(&self, position: Position, context: Context<'_>) -> u64 {
        let (scene, mut tasks) = (context.scene, self.tasks);
        for (name, need) in &self.needs {
            match scene.cluster.index().amounts(name).map_or(0, |all| all.amount(position)) {
                free if free < *need => return 0,
                // The index shows only the largest hole in a device.
                free if widen(*need) >= UNIT => tasks = tasks.min(free / need),
                _ => {}
            }
        }
        let Some(caches) = context.caches.filter(|_| scene.bookings.agents().get(position)) else {
            return tasks;
        };
        caches
            .outlines()
            .most_tasks(self.amounts(), position, &self.window(scene.now()), scene)
            .min(tasks)
    }

    /// The agents with `gains` where one of its tasks may have room. It is `None` if they are more than a
    /// [few](FEW_AGENTS), or if a task needs next to nothing.
    fn useful_among(&self, gains: &mut Gains<'_>, context: Context<'_>) -> Option<Vec<Useful>> {
        let (name, need) = self.needs.get(self.scarcest).filter(|need| need.1 > 0)?;
        let gains = gains.of(name, context);
        if gains.is_empty() {
            return Some(Vec::new());
        }
        let (scene, window) = (context.scene, self.window(context.scene.now()));
        let useful = |position| Useful {
            position,
            left: self
                .needs
                .iter()
                .map(|need| left_on(position, &need.0, &window, context))
                .collect(),
            is_steady: !scene.bookings.has_timed_on(position),
        };
        let agents = gains.iter().filter(|gain| gain.1 >= *need).map(|gain| gain.0);
        let agents = agents.filter(|&at| self.capacity(at, context) > 0);
        Some(Vec::from_iter(agents.take(FEW_AGENTS + 1).map(useful)))
            .filter(|all| all.len() <= FEW_AGENTS)
    }

    fn may_have_room(&self, context: Context<'_>) -> bool {
        let cluster = context.scene.cluster;
        let (mut agents, mut room) = (Intersection::new(&cluster.masks.usable), 0);
        // The row that is added last is read first, so the scarcest resource goes last.
        let (others, from_scarcest) = self.needs.split_at(self.scarcest);
        for (name, need) in others.iter().chain(from_scarcest.iter().rev()) {
            let row = cluster.index().amounts(name).and_then(|index| index.row(step(*need).max(1)));
            let Some(row) = row else { return false };
            agents.require(row);
        }
        let booked_out = context.booked_out(self.amounts(), &self.window(cluster.now()));
        agents.exclude(&booked_out);
        let is_enough = |position| {
            room += self.capacity(position, context);
            (room >= self.tasks).then_some(())
        };
        self.needs.is_empty() || agents.find_map(0, is_enough).is_some()
    }
}

/// An agent where a family's least task may have room.
pub struct Useful {
    pub position: Position,
    pub left: Amounts,
    /// No booking starts there at a time, so as much is left for a longer task.
    pub is_steady: bool,
}

/// Which of a family's failures a gain of room may end.
pub enum Relief {
    None,
    /// Those of the classes that fit on one of these agents.
    On(Vec<Useful>),
    Any,
}

pub struct Family {
    least: Least,
    /// No task of it needs more than this.
    most: Amounts,
    /// It may still list classes that have gone.
    pub classes: Bits,
    /// Those that have lowered `least`.
    smallest: Vec<usize>,
    /// How many it lists at most, and how often it has been looked at since `least` was worked out.
    size: usize,
    looks: usize,
    /// When `least` last seemed to have room.
    hopeful_at: Option<ChangeMark>,
    /// It had none when last asked, and has neither been lowered nor relieved since.
    is_out_of_room: bool,
    /// Whether any of its classes may be among those that have failed.
    pub has_failures: bool,
}

impl Family {
    pub fn like(key: &ClassKey) -> Self {
        Self {
            least: Least::of(key),
            most: needs_of(key).iter().map(|need| need.1).collect(),
            classes: Bits::default(),
            smallest: Vec::new(),
            size: 0,
            looks: 0,
            hopeful_at: None,
            is_out_of_room: false,
            has_failures: false,
        }
    }

    pub fn add(&mut self, index: usize, key: &ClassKey) {
        if !self.least.is_within(key) || self.size == 0 {
            self.least.lower_to(key);
            self.smallest.push(index);
            self.is_out_of_room = false;
        }
        for (most, need) in self.most.iter_mut().zip(&main_of(key).shape.needs) {
            *most = saturate(need.1).max(*most);
        }
        self.classes.insert(index);
        self.size += 1;
    }

    /// Whether it is known that none of its classes has room for its main demand.
    pub fn is_out_of_room(&self) -> bool {
        self.is_out_of_room
    }

    /// Whether it is known that a like class, which need not be one of its own yet, has no room.
    pub fn rules_out(&mut self, key: &ClassKey, context: Context<'_>) -> bool {
        // A look for room may raise `least`, so the class is compared afterwards.
        self.has_failures
            && (self.is_out_of_room || !self.may_have_room(context))
            && self.least.is_within(key)
    }

    /// What some `gains` of room may do for its classes.
    pub fn relief_by(&mut self, gains: &mut Gains<'_>, context: Context<'_>) -> Relief {
        // The index does not show gains of a name that nobody asks for, and a later class must not miss those.
        let index = context.scene.cluster.index();
        self.is_out_of_room &= self.least.needs.iter().all(|need| index.amounts(&need.0).is_some());
        // Where the main demand has room, it is another part that lacks it.
        if self.least.has_parts && !self.is_out_of_room {
            return Relief::Any;
        }
        let Some(useful) = self.least.useful_among(gains, context) else {
            return if self.may_have_room(context) { Relief::Any } else { Relief::None };
        };
        let is_one_task = self.least.tasks == 1 && !self.least.has_parts;
        if useful.is_empty() || !(is_one_task || self.may_have_room(context)) {
            return Relief::None;
        }
        self.is_out_of_room = false;
        let serves_all = |useful: &Useful| {
            self.is_served_by(&useful.left) && !context.scene.bookings.agents().get(useful.position)
        };
        if self.least.has_parts || useful.iter().any(serves_all) {
            Relief::Any
        } else {
            Relief::On(useful)
        }
    }

    /// Whether so much is enough for a task of any of its classes.
    fn is_served_by(&self, free: &Amounts) -> bool {
        self.most.iter().zip(free).all(|(most, free)| most <= free)
    }

    /// Whether any of its classes may have room. It errs toward yes.
    pub fn may_have_room(&mut self, context: Context<'_>) -> bool {
        let mark = Some(context.scene.cluster.changes.mark());
        self.looks += 1;
        if self.hopeful_at == mark {
            return true;
        }
        // The smallest classes start first, and leave `least` too low.
        let classes = context.scene.model.classes();
        let is_gone = |&index: &usize| !self.classes.get(index) || classes.at(index).is_none();
        if self.looks > self.size / 2 && self.smallest.iter().any(is_gone) {
            self.leave_out_gone(classes);
        }
        self.least.raise_to_asks(classes);
        let may_have_room = self.least.may_have_room(context);
        self.hopeful_at = mark.filter(|_| may_have_room);
        self.is_out_of_room = !may_have_room;
        may_have_room
    }

    fn leave_out_gone(&mut self, classes: &Classes) {
        let listed = std::mem::take(&mut self.classes);
        (self.size, self.looks) = (0, 0);
        self.smallest.clear();
        for class in listed.iter().filter_map(|index| classes.at(index)) {
            if self.size == 0 {
                self.least = Least::of(classes.key(class));
            }
            self.add(class.index(), classes.key(class));
        }
    }
}
