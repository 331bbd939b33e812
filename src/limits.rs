//! Every bound on input, in one place.

/// The bounds on what fairshard accepts. Input past one is refused, unless the constant says
/// otherwise. What a release has stored opens in every later one, whatever the bounds are then.
#[derive(Debug)]
#[non_exhaustive]
pub struct Limits;

impl Limits {
    /// Bytes in one line of an event log, or of a trace that is not JSON.
    pub const LINE_BYTES: usize = 8 << 20;
    /// Bytes in all the pieces of a recorded line that was too long to be one.
    pub const RECORDED_LINE_BYTES: usize = 1 << 30;
    /// Bytes in one input file of `fairshard simulate`, once it is unpacked.
    pub const TRACE_BYTES: usize = 1 << 30;
    /// Bytes in any name, role path, label, set member, attribute value or pattern.
    pub const NAME_BYTES: usize = 1024;
    /// Components in a role path, reservations on one resource, levels of `spread_over` or of the
    /// topology, and compose files in a stack.
    pub const DEPTH: usize = 32;
    /// Items in one value: resources, ranges, set members, labels, attributes.
    pub const ITEMS: usize = 16_384;
    /// Alternatives in one minimum shape, constraints in one list of groups, operations in one call,
    /// taints or tolerations in one list.
    pub const CLAUSES: usize = 256;
    /// Bytes that one regular expression compiles to.
    pub const REGEX_BYTES: usize = 1 << 20;
    /// Constraints in all the lists of one request or framework.
    pub const TOTAL_CLAUSES: usize = 4096;
    /// Bytes that all the regular expressions of one request or framework compile to.
    pub const TOTAL_REGEX_BYTES: usize = 4 << 20;
    /// Distinct scalar and set names in a cluster, and distinct names in all quotas.
    pub const RESOURCE_NAMES: usize = 1024;
    /// Devices in all the groups of one name on one agent, where each counts once for each group.
    pub const GROUPED_DEVICES: usize = 1024;
    /// Agents.
    pub const AGENTS: usize = 1 << 23;
    /// Roles of one framework.
    pub const ROLES_PER_FRAMEWORK: usize = 4096;
    /// Frameworks; and nodes of the role tree, where a framework counts once in each role;
    /// and roles with a weight, an ordering or a quota.
    pub const MEMBERS: usize = 1 << 20;
    /// Requests that wait or have tasks running.
    pub const REQUESTS: usize = 1 << 22;
    /// Running tasks. Further tasks wait.
    pub const TASKS: usize = 1 << 25;
    /// Tasks in one gang, and placements in one round. Further tasks wait for the next round.
    pub const PLACEMENTS: usize = 1 << 21;
    /// Bookings. A larger setting counts as this, and is refused in an event log.
    pub const BOOKINGS: usize = 1 << 16;
    /// Rounds and placed tasks, together, in one forecast. Later starts are not told.
    pub const FORECAST_STEPS: usize = 1 << 21;
    /// Past evictions that are remembered. The oldest is forgotten for a new one.
    pub const EVICTIONS: usize = 8192;
    /// Roles that are gone and whose usage is remembered. Beyond this, those that went first may be forgotten.
    pub const PAST_ROLES: usize = 8192;
    /// Parts of one gang.
    pub const PARTS: usize = 64;
    /// Filters of one framework, in one role, on one agent. An answer is never refused for this:
    /// its filter replaces the one that would expire first.
    pub const FILTERS_PER_AGENT: usize = 128;
    /// Calls that may wait in a service's queue. A larger setting counts as this.
    pub const QUEUED_CALLS: usize = 1 << 20;
    /// Shards. A larger setting counts as this.
    pub const SHARDS: usize = 256;
    /// Bytes in a compose file. With its aliases expanded, it may hold four times as much text.
    pub const STACK_BYTES: usize = 4 << 20;
    /// Keys and values in all compose files of a stack, with their aliases and `extends` expanded.
    pub const STACK_VALUES: usize = 250_000;
    /// Tasks placed in the plan of a stack. Any number may wait.
    pub const STACK_TASKS: usize = 250_000;
    /// Bytes in the output of `docker node inspect`.
    pub const NODES_BYTES: usize = 64 << 20;
}
