//! Resources as a read-only mapping from names to amounts.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyRange, PyType};

use crate::errors::invalid;

/// A read-only mapping from each name to a number, a list of members or a list of ranges.
///
/// Reservations and volumes do not show in the mapping. They do in `str()`, and they are kept when
/// the value is passed to a call.
#[pyclass(frozen, mapping, module = "fairshard")]
pub struct Resources(pub fairshard::Resources);

impl Resources {
    fn amount<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        let items = || self.0.iter().filter(|item| item.name() == name);
        let members: Vec<_> = items().flat_map(|item| item.members()).collect();
        let range = |span: std::ops::RangeInclusive<u64>| {
            py.get_type::<PyRange>().call1((span.start(), u128::from(*span.end()) + 1))
        };
        let ranges =
            items().flat_map(|item| item.spans()).map(range).collect::<PyResult<Vec<_>>>()?;
        let number = self.0.quantity(name).to_f64();
        match (members.is_empty(), ranges.is_empty()) {
            _ if items().next().is_none() => return Ok(None),
            (false, _) => members.into_bound_py_any(py),
            (_, false) => ranges.into_bound_py_any(py),
            _ if number.fract() == 0.0 => (number as u64).into_bound_py_any(py),
            _ => number.into_bound_py_any(py),
        }
        .map(Some)
    }

    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        for name in self.0.iter().map(|item| item.name()) {
            if !dict.contains(name)? {
                dict.set_item(name, self.amount(py, name)?)?;
            }
        }
        Ok(dict)
    }
}

#[pymethods]
impl Resources {
    #[new]
    fn new(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = value.py();
        let text: String =
            py.import("fairshard._values")?.call_method1("resources_json", (value,))?.extract()?;
        // Going through a value keeps a place in JSON that the caller never saw out of the message.
        py.detach(|| serde_json::from_str(&text).and_then(serde_json::from_value))
            .map(Self)
            .map_err(invalid)
    }

    /// The form that a command takes, as JSON.
    fn _json(&self) -> PyResult<String> {
        serde_json::to_string(&self.0.with_exact_parts()).map_err(invalid)
    }

    fn __getitem__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        self.amount(py, name)?.ok_or_else(|| PyKeyError::new_err(name.to_owned()))
    }

    #[pyo3(signature = (key, default = None, /))]
    fn get<'py>(
        &self,
        py: Python<'py>,
        key: &str,
        default: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        Ok(self.amount(py, key)?.or(default))
    }

    fn __contains__(&self, name: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.to_dict(name.py())?.contains(name)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.to_dict(py)?.try_iter()
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.to_dict(py)?.len())
    }

    fn keys<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.to_dict(py)?.call_method0("keys")
    }

    fn values<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.to_dict(py)?.call_method0("values")
    }

    fn items<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.to_dict(py)?.call_method0("items")
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> PyResult<bool> {
        match other.cast::<Self>() {
            Ok(other) => Ok(self.0 == other.get().0),
            Err(_) => self.to_dict(other.py())?.as_any().eq(other),
        }
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Resources({})", self.0.to_string().into_pyobject(py)?.repr()?))
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyType>, (Bound<'py, PyAny>,))> {
        Ok((py.get_type::<Self>(), (py.import("json")?.call_method1("loads", (self._json()?,))?,)))
    }
}
