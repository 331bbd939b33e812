//! The keys that `docker stack deploy` knows, what each may hold, and the version that brought it.

use std::fmt;

use Shape::{Anything, Boolean, List, Map, Null, Number, Set, Text, Variable, Whole};

/// The `N` of a compose file's `version: "3.N"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(u8);

impl Version {
    /// A file without a version, or with a plain `3`, has this one.
    pub const LATEST: Self = Self(13);

    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "" | "3" => Some(Self::LATEST),
            _ => (0..=Self::LATEST.0).map(Self).find(|version| version.to_string() == text),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "3.{}", self.0)
    }
}

/// The forms that a value may take.
pub(super) type Shapes = &'static [Shape];

pub(super) enum Shape {
    Anything,
    Null,
    Boolean,
    Whole,
    Number,
    Text,
    /// Text with a variable in it, which Docker converts once the variable is filled in.
    Variable,
    List(Shapes),
    /// A list in which no item repeats.
    Set(Shapes),
    Map(&'static [Keys]),
}

/// Keys of one mapping that came with the same version and hold the same forms.
pub(super) struct Keys {
    /// Names with spaces between them. A name that ends in `*` stands for all that start so.
    names: &'static str,
    pub since: Version,
    pub shapes: Shapes,
}

impl Keys {
    pub fn include(&self, key: &str) -> bool {
        let is_it =
            |name: &str| name.strip_suffix('*').map_or(name == key, |start| key.starts_with(start));
        self.names.split(' ').any(is_it)
    }
}

const fn keys(since: u8, names: &'static str, shapes: Shapes) -> Keys {
    Keys { names, since: Version(since), shapes }
}

pub(super) const ANY: Shapes = &[Anything];
const TEXT: Shapes = &[Text];
const TEXTS: Shapes = &[Set(TEXT)];
const COUNT: Shapes = &[Whole, Variable];
const FLAG: Shapes = &[Boolean, Variable];
const COMMAND: Shapes = &[Text, List(TEXT)];
const PAIRS: Shapes = &[Set(TEXT), Map(&[keys(0, "*", &[Text, Number, Null])])];
const OPTIONS: Shapes = &[Map(&[keys(0, "*", &[Text, Number])])];
const EXTERNAL: Shapes = &[Boolean, Variable, Map(&[keys(0, "name", TEXT)])];

pub(super) const FILE: Shapes = &[Map(&[
    // The version is checked before the rest, since the rest depends on it.
    keys(0, "version", ANY),
    keys(0, "services", &[Map(&[keys(0, "*", &[Map(SERVICE)])])]),
    keys(0, "networks", &[Map(&[keys(0, "*", &[Map(NETWORK), Null])])]),
    keys(0, "volumes", &[Map(&[keys(0, "*", &[Map(VOLUME), Null])])]),
    keys(1, "secrets", &[Map(&[keys(0, "*", &[Map(SECRET)])])]),
    keys(3, "configs", &[Map(&[keys(0, "*", &[Map(CONFIG)])])]),
    keys(4, "x-*", ANY),
])];

const SERVICE: &[Keys] = &[
    keys(0, "image hostname domainname container_name user working_dir restart", TEXT),
    keys(0, "cgroup_parent ipc mac_address network_mode userns_mode", TEXT),
    keys(0, "stop_grace_period stop_signal", TEXT),
    keys(0, "cap_add cap_drop depends_on devices external_links links security_opt", TEXTS),
    keys(0, "dns dns_search env_file tmpfs", &[Text, Set(TEXT)]),
    keys(0, "command entrypoint", COMMAND),
    keys(0, "environment extra_hosts labels sysctls", PAIRS),
    keys(0, "privileged read_only stdin_open tty", FLAG),
    keys(0, "pid", &[Text, Null]),
    keys(0, "shm_size", &[Text, Number]),
    keys(0, "expose", &[Set(&[Text, Number])]),
    keys(0, "ports", &[Set(&[Text, Number, Map(PORT)])]),
    keys(0, "volumes", &[List(&[Text, Map(MOUNT)])]),
    keys(0, "networks", &[Set(TEXT), Map(&[keys(0, "*", &[Map(ATTACHMENT), Null])])]),
    keys(0, "build", &[Text, Map(BUILD)]),
    keys(0, "deploy", &[Map(DEPLOY), Null]),
    keys(0, "healthcheck", &[Map(HEALTHCHECK)]),
    keys(0, "logging", &[Map(LOGGING)]),
    keys(0, "ulimits", &[Map(&[keys(0, "*", ULIMIT)])]),
    keys(1, "secrets", GRANTS),
    keys(3, "configs", GRANTS),
    keys(3, "credential_spec", &[Map(&[keys(3, "file registry", TEXT), keys(8, "config", TEXT)])]),
    keys(5, "isolation", TEXT),
    keys(7, "init", &[Boolean]),
    keys(7, "x-*", ANY),
    keys(9, "cgroupns_mode", TEXT),
    keys(13, "oom_score_adj", COUNT),
];

const DEPLOY: &[Keys] = &[
    keys(0, "mode", TEXT),
    keys(0, "replicas", COUNT),
    keys(0, "labels", PAIRS),
    keys(0, "placement", &[Map(PLACEMENT)]),
    keys(0, "resources", &[Map(RESOURCES)]),
    keys(0, "restart_policy", &[Map(RESTART)]),
    keys(0, "update_config", &[Map(UPDATE)]),
    keys(2, "endpoint_mode", TEXT),
    keys(7, "rollback_config", &[Map(UPDATE)]),
];

const PLACEMENT: &[Keys] = &[
    keys(0, "constraints", &[List(TEXT)]),
    keys(3, "preferences", &[List(&[Map(&[keys(3, "spread", TEXT)])])]),
    keys(8, "max_replicas_per_node", COUNT),
];

const RESOURCES: &[Keys] = &[
    keys(0, "limits", &[Map(&[keys(0, "cpus memory", TEXT), keys(9, "pids", &[Whole])])]),
    keys(0, "reservations", &[Map(RESERVATIONS)]),
];

const RESERVATIONS: &[Keys] = &[
    keys(0, "cpus memory", TEXT),
    keys(5, "generic_resources", &[List(&[Map(&[keys(5, "discrete_resource_spec", ASK)])])]),
];

const ASK: Shapes = &[Map(&[keys(5, "kind", TEXT), keys(5, "value", &[Number])])];

const RESTART: &[Keys] = &[keys(0, "condition delay window", TEXT), keys(0, "max_attempts", COUNT)];

const UPDATE: &[Keys] = &[
    keys(0, "delay failure_action monitor", TEXT),
    keys(0, "parallelism", COUNT),
    keys(0, "max_failure_ratio", &[Number, Variable]),
    keys(4, "order", TEXT),
];

const PORT: &[Keys] = &[keys(2, "mode protocol", TEXT), keys(2, "target published", COUNT)];

const MOUNT: &[Keys] = &[
    keys(2, "type source target consistency", TEXT),
    keys(2, "read_only", FLAG),
    keys(2, "bind volume", ANY),
    keys(6, "tmpfs", &[Map(&[keys(6, "size", &[Whole]), keys(6, "*", ANY)])]),
];

const ATTACHMENT: &[Keys] = &[
    keys(0, "aliases", TEXTS),
    keys(0, "ipv4_address ipv6_address", TEXT),
    keys(13, "driver_opts", OPTIONS),
];

const BUILD: &[Keys] = &[
    keys(0, "context dockerfile", TEXT),
    keys(0, "args", PAIRS),
    keys(2, "cache_from", TEXTS),
    keys(3, "labels", PAIRS),
    keys(4, "network target", TEXT),
    keys(5, "shm_size", &[Text, Whole]),
    keys(9, "extra_hosts", PAIRS),
    keys(11, "*", ANY),
];

const HEALTHCHECK: &[Keys] = &[
    keys(0, "test", COMMAND),
    keys(0, "interval timeout", TEXT),
    keys(0, "retries", &[Number, Variable]),
    keys(0, "disable", FLAG),
    keys(4, "start_period", TEXT),
    keys(12, "start_interval", TEXT),
];

const LOGGING: &[Keys] =
    &[keys(0, "driver", TEXT), keys(0, "options", &[Map(&[keys(0, "*", &[Text, Number, Null])])])];

const ULIMIT: Shapes = &[Whole, Variable, Map(&[keys(0, "soft hard", COUNT)])];

const GRANTS: Shapes = &[List(&[Text, Map(GRANT)])];

const GRANT: &[Keys] = &[
    keys(0, "source target uid gid", TEXT),
    keys(0, "mode", &[Number, Variable]),
    keys(0, "*", ANY),
];

const NETWORK: &[Keys] = &[
    keys(0, "driver", TEXT),
    keys(0, "driver_opts", OPTIONS),
    keys(0, "ipam", &[Map(IPAM)]),
    keys(0, "external", EXTERNAL),
    keys(0, "internal", FLAG),
    keys(0, "labels", PAIRS),
    keys(2, "attachable", FLAG),
    keys(5, "name", TEXT),
    keys(7, "x-*", ANY),
];

const IPAM: &[Keys] =
    &[keys(0, "driver", TEXT), keys(0, "config", &[List(&[Map(&[keys(0, "subnet", TEXT)])])])];

const VOLUME: &[Keys] = &[
    keys(0, "driver", TEXT),
    keys(0, "driver_opts", OPTIONS),
    keys(0, "external", EXTERNAL),
    keys(0, "labels", PAIRS),
    keys(4, "name", TEXT),
    keys(7, "x-*", ANY),
];

const SECRET: &[Keys] = &[
    keys(1, "file", TEXT),
    keys(1, "external", EXTERNAL),
    keys(1, "labels", PAIRS),
    keys(5, "name", TEXT),
    keys(7, "x-*", ANY),
    keys(8, "driver template_driver", TEXT),
    keys(8, "driver_opts", OPTIONS),
];

const CONFIG: &[Keys] = &[
    keys(3, "file", TEXT),
    keys(3, "external", EXTERNAL),
    keys(3, "labels", PAIRS),
    keys(5, "name", TEXT),
    keys(7, "x-*", ANY),
    keys(8, "template_driver", TEXT),
];
