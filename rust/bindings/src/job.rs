//! Runs core work under a `kernml.Run`: without the GIL, watching for Ctrl-C, reporting progress.

use crate::convert::{from_python, to_python};
use kernml_core::job::Limits;
use kernml_core::{Context, Result, memory};
use pyo3::intern;
use pyo3::prelude::*;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub fn execute<T: Send>(
    run: &Bound<'_, PyAny>,
    work: impl FnOnce(Context) -> Result<T> + Send,
) -> PyResult<T> {
    let py = run.py();
    let (threads, memory, time): (_, _, Option<f64>) =
        run.call_method0(intern!(py, "limits"))?.extract()?;
    let (cutoff, interval): (Option<f64>, f64) =
        run.call_method0(intern!(py, "_checkpoints"))?.extract()?;
    let duration = |seconds: f64| Duration::try_from_secs_f64(seconds.max(0.0)).ok();
    let (time, cutoff) = (time.and_then(duration), cutoff.and_then(duration));
    let watch_interval = duration(interval).unwrap_or_default();
    let run = run.as_unbound();
    let watcher = |done: f64| {
        Python::attach(|py| {
            py.check_signals()?;
            run.call_method1(py, intern!(py, "report"), (done,)).map(drop)
        })
        .map_err(from_python)
    };
    py.detach(|| Limits { threads, memory, time, cutoff, watch_interval }.run(&watcher, work))
        .map_err(to_python)
}

#[pyfunction]
pub fn require_memory(bytes: f64, what: &str) -> PyResult<()> {
    memory::require(bytes as usize, what).map_err(to_python)
}

#[pyfunction]
pub fn set_memory_ceiling(bytes: usize) {
    memory::CEILING.store(bytes, Relaxed);
}
