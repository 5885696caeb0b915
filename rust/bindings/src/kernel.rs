//! `kernml._core.kernel`.

use kernml_core::kernel;
use pyo3::prelude::*;
use std::sync::Arc;

#[pyclass(frozen, module = "kernml._core.kernel")]
pub struct Source(pub Arc<dyn kernel::Source>);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Source>()
}
