//! Numbers byte strings in the order in which they first come, without an allocation for each.

use crate::job::Pace;
use crate::memory::{extend, reserve};
use crate::{Buffer, Result, ensure};

const WHAT: &str = "more names of features";

/// A key's hash, and one more than its number. An empty slot is zeros.
type Slot = [u32; 2];

pub struct Dictionary {
    slots: Buffer<Slot>,
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

#[inline]
fn hash(key: &[u8]) -> u32 {
    let mut hash = key.len() as u64;
    for chunk in key.chunks(7) {
        let word = chunk.iter().fold(0, |word, &byte| word << 8 | byte as u64);
        hash = (hash.rotate_left(24) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    ((hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as u32
}

impl Default for Dictionary {
    fn default() -> Self {
        Self { slots: vec![[0; 2]; 64].into(), bytes: Vec::new(), starts: vec![0] }
    }
}

#[allow(clippy::len_without_is_empty)]
impl Dictionary {
    pub fn with_capacity(keys: usize) -> Result<Self> {
        let slots = Buffer::zeroed((2 * keys).max(64).next_power_of_two())?;
        Ok(Self { slots, ..Self::default() })
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn key(&self, number: usize) -> &[u8] {
        &self.bytes[self.starts[number]..self.starts[number + 1]]
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|number| self.key(number))
    }

    /// The key's slot, or the empty one where it belongs, and its number if it has one.
    #[inline]
    fn slot(&self, key: &[u8], hash: u32) -> (usize, Option<u32>) {
        let (slots, mask) = (&self.slots[..], self.slots.len() - 1);
        let mut at = hash as usize & mask;
        loop {
            let [own_hash, place] = slots[at];
            if place == 0 || own_hash == hash && self.holds(place - 1, key) {
                return (at, place.checked_sub(1));
            }
            at = (at + 1) & mask;
        }
    }

    /// Keys are too short for a call of `memcmp` to pay.
    #[inline]
    fn holds(&self, number: u32, key: &[u8]) -> bool {
        let own = self.key(number as usize);
        own.len() == key.len() && own.iter().zip(key).all(|(a, b)| a == b)
    }

    pub fn find(&self, key: &[u8], pace: &mut Pace) -> Result<Option<u32>> {
        pace.count(key.len())?;
        Ok(self.slot(key, hash(key)).1)
    }

    #[inline]
    pub fn insert(&mut self, key: &[u8], pace: &mut Pace) -> Result<u32> {
        pace.count(key.len())?;
        let hash = hash(key);
        let (at, found) = self.slot(key, hash);
        if let Some(number) = found {
            return Ok(number);
        }
        reserve(&mut self.bytes, key.len(), WHAT)?;
        self.bytes.extend_from_slice(key);
        extend(&mut self.starts, [self.bytes.len()], WHAT)?;
        self.slots[at] = [hash, self.len() as u32];
        if 2 * self.len() > self.slots.len() {
            self.grow(pace)?;
        }
        Ok(self.len() as u32 - 1)
    }

    fn grow(&mut self, pace: &mut Pace) -> Result<()> {
        ensure!(self.len() < 1 << 31, "there may be at most 2^31 names of features");
        let mut slots = Buffer::<Slot>::zeroed(2 * self.slots.len())?;
        let mask = slots.len() - 1;
        for &slot in self.slots.iter().filter(|slot| slot[1] != 0) {
            let mut at = slot[0] as usize & mask;
            while slots[at][1] != 0 {
                at = (at + 1) & mask;
            }
            slots[at] = slot;
            pace.count(0)?;
        }
        self.slots = slots;
        Ok(())
    }
}
