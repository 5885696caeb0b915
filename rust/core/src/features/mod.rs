//! Scaling, scoring and selecting features.
