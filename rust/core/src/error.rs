//! The one error type of the core.

use std::fmt;

#[derive(Debug)]
pub enum Error {
    /// A bad value; Python's `ValueError`.
    Value(String),
    /// Python's `MemoryError`.
    Memory(String),
    /// The time limit passed with no answer to give; Python's `TimeoutError`.
    Timeout,
    /// Python's `OSError`.
    Io(std::io::Error),
    /// Another thread of the job failed first, or its watcher asked for a stop.
    Cancelled,
    /// Raised by a caller's callback, and handed back untouched.
    Callback(Box<dyn std::error::Error + Send + Sync>),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Returns an [`Error::Value`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Value(format!($($message)+)).into());
        }
    };
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Value(text) | Error::Memory(text) => f.write_str(text),
            Error::Io(error) => error.fmt(f),
            Error::Timeout => f.write_str("time_limit passed before there was an answer to give"),
            Error::Cancelled => f.write_str("cancelled"),
            Error::Callback(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Error::Io(error)
    }
}
