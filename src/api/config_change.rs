//! A `configure` line: the settings that it names.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Config;

/// Settings by name, where `null` stands for the default.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ConfigChange(Map<String, Value>);

fn by_name(config: &Config) -> Map<String, Value> {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(config) else {
        unreachable!("settings are a map with string keys")
    };
    fields.retain(|_, value| !value.is_null());
    fields
}

impl ConfigChange {
    /// The line that gives a new allocator these settings.
    pub fn to(config: &Config) -> Self {
        Self(by_name(config))
    }

    /// The line that turns the `old` settings into the `new`.
    pub fn between(old: &Config, new: &Config) -> Self {
        let mut fields =
            Map::from_iter(by_name(old).into_iter().map(|(name, _)| (name, Value::Null)));
        fields.extend(by_name(new));
        Self(fields)
    }

    /// The settings that are named, with the others as in `old`.
    #[cfg(feature = "log")]
    pub fn over(self, old: &Config) -> crate::Result<Config> {
        let mut fields = by_name(old);
        fields.extend(self.0);
        fields.retain(|_, value| !value.is_null());
        Config::deserialize(Value::Object(fields))
            .map_err(|e| crate::Error::invalid(e).within("configure"))
    }
}
