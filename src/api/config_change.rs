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

    /// The settings that are named, or else that a named `preset` has, with the others as in `old`.
    #[cfg(feature = "log")]
    pub fn over(mut self, old: &Config) -> crate::Result<Config> {
        let mut fields = by_name(old);
        match self.0.remove("preset") {
            None | Some(Value::Null) => {}
            Some(name) if name == "shared_gpus" => {
                let (preset, default) =
                    (by_name(&Config::shared_gpus()), by_name(&Config::default()));
                fields.extend(
                    preset.into_iter().filter(|(name, new)| default.get(name) != Some(new)),
                );
            }
            Some(_) => {
                return Err(crate::Error::invalid("configure: the only `preset` is `shared_gpus`"));
            }
        }
        fields.extend(self.0);
        fields.retain(|_, value| !value.is_null());
        Config::deserialize(Value::Object(fields))
            .map_err(|e| crate::Error::invalid(e).within("configure"))
    }
}
