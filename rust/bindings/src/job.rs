//! Runs core work under a `kernml.Run`: without the GIL, watching for Ctrl-C, reporting progress.

use crate::convert::{from_python, to_python};
use kernml_core::job::Limits;
use kernml_core::{Context, Result};
use pyo3::intern;
use pyo3::prelude::*;
use std::time::Duration;

pub fn execute<T: Send>(
    run: &Bound<'_, PyAny>,
    work: impl FnOnce(Context) -> Result<T> + Send,
) -> PyResult<T> {
    let py = run.py();
    let (threads, memory, seconds): (usize, usize, Option<f64>) =
        run.call_method0(intern!(py, "limits"))?.extract()?;
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
    let run = run.as_unbound();
    let watcher = |done: f64| {
        Python::attach(|py| {
            py.check_signals()?;
            run.call_method1(py, intern!(py, "report"), (done,)).map(drop)
        })
        .map_err(from_python)
    };
    py.detach(|| Limits { threads, memory, time }.run(&watcher, work)).map_err(to_python)
}
