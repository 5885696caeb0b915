//! Zeroed, cache-line-aligned arrays whose allocation can fail.

use crate::{Error, Result};
use bytemuck::Pod;
use memmap2::MmapMut;
use std::ops::{Deref, DerefMut};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Large buffers are mapped on huge pages, and cost memory only where they have been written.
pub struct Buffer<T>(Memory<T>);

enum Memory<T> {
    Heap { padded: Vec<T>, skip: usize },
    Mapped { map: MmapMut, bytes: usize },
}

impl<T: Pod> Buffer<T> {
    pub fn zeroed(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        if bytes < HUGE_PAGE {
            let mut padded = vec![T::zeroed(); len + CACHE_LINE / size_of::<T>()];
            let skip = padded.as_ptr().align_offset(CACHE_LINE).min(padded.len() - len);
            padded.truncate(skip + len);
            return Ok(Self(Memory::Heap { padded, skip }));
        }
        // Linux aligns a mapping to huge pages only if its length is a multiple of theirs.
        let map = MmapMut::map_anon(bytes.div_ceil(HUGE_PAGE).saturating_mul(HUGE_PAGE))
            .map_err(|_| Error::Memory(format!("cannot allocate {} MB", bytes >> 20)))?;
        #[cfg(target_os = "linux")]
        let _only_a_hint = map.advise(memmap2::Advice::HugePage);
        Ok(Self(Memory::Mapped { map, bytes }))
    }

    /// Keeps at most the first `len` values.
    pub fn truncate(&mut self, len: usize) {
        match &mut self.0 {
            Memory::Heap { padded, skip } => padded.truncate(*skip + len),
            Memory::Mapped { bytes, .. } => *bytes = (len * size_of::<T>()).min(*bytes),
        }
    }
}

impl<T> From<Vec<T>> for Buffer<T> {
    /// Adopts the vector as it is, without the alignment.
    fn from(padded: Vec<T>) -> Self {
        Self(Memory::Heap { padded, skip: 0 })
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match &self.0 {
            Memory::Heap { padded, skip } => &padded[*skip..],
            Memory::Mapped { map, bytes } => bytemuck::cast_slice(&map[..*bytes]),
        }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.0 {
            Memory::Heap { padded, skip } => &mut padded[*skip..],
            Memory::Mapped { map, bytes } => bytemuck::cast_slice_mut(&mut map[..*bytes]),
        }
    }
}
