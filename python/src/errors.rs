//! The library's errors, as the package's exceptions.

use fairshard::ErrorKind;
use pyo3::{PyErr, import_exception};

import_exception!(fairshard._errors, Error);
import_exception!(fairshard._errors, AlreadyExistsError);
import_exception!(fairshard._errors, InsufficientError);
import_exception!(fairshard._errors, InvalidError);
import_exception!(fairshard._errors, LimitExceededError);
import_exception!(fairshard._errors, NotFoundError);
import_exception!(fairshard._errors, StorageError);

pub fn refused(error: fairshard::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::NotFound => NotFoundError::new_err(message),
        ErrorKind::AlreadyExists => AlreadyExistsError::new_err(message),
        ErrorKind::Insufficient => InsufficientError::new_err(message),
        ErrorKind::Invalid => InvalidError::new_err(message),
        ErrorKind::LimitExceeded => LimitExceededError::new_err(message),
        ErrorKind::Io => StorageError::new_err(message),
        _ => Error::new_err(message),
    }
}

pub fn invalid(cause: impl ToString) -> PyErr {
    InvalidError::new_err(cause.to_string())
}

pub fn unstored(cause: impl ToString) -> PyErr {
    StorageError::new_err(cause.to_string())
}
