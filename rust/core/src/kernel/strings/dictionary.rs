//! Numbers byte strings in the order in which they first come, without an allocation for each.

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    /// One more than the key's number; 0 in an empty slot.
    place: u32,
}

pub struct Dictionary {
    slots: Vec<Slot>,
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

impl Dictionary {
    pub fn with_capacity(keys: usize) -> Self {
        let slots = vec![Slot::default(); (2 * keys).max(64).next_power_of_two()];
        Self { slots, bytes: Vec::new(), starts: vec![0] }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn key(&self, number: usize) -> &[u8] {
        &self.bytes[self.starts[number]..self.starts[number + 1]]
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|number| self.key(number))
    }

    /// The key's slot, or the empty one where it belongs.
    #[inline]
    fn slot(&self, key: &[u8], hash: u32) -> usize {
        let mask = self.slots.len() - 1;
        let mut at = hash as usize & mask;
        loop {
            let slot = self.slots[at];
            if slot.place == 0 || slot.hash == hash && self.holds(slot.place - 1, key) {
                return at;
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

    pub fn find(&self, key: &[u8]) -> Option<u32> {
        self.slots[self.slot(key, hash(key))].place.checked_sub(1)
    }

    #[inline]
    pub fn insert(&mut self, key: &[u8]) -> u32 {
        let hash = hash(key);
        let at = self.slot(key, hash);
        if let Some(number) = self.slots[at].place.checked_sub(1) {
            return number;
        }
        self.bytes.extend_from_slice(key);
        self.starts.push(self.bytes.len());
        self.slots[at] = Slot { hash, place: self.len() as u32 };
        if 2 * self.len() > self.slots.len() {
            self.grow();
        }
        self.len() as u32 - 1
    }

    fn grow(&mut self) {
        let mut slots = vec![Slot::default(); 2 * self.slots.len()];
        let mask = slots.len() - 1;
        for &slot in self.slots.iter().filter(|slot| slot.place != 0) {
            let mut at = slot.hash as usize & mask;
            while slots[at].place != 0 {
                at = (at + 1) & mask;
            }
            slots[at] = slot;
        }
        self.slots = slots;
    }
}
