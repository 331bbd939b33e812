//! Where a history's decisions come from: a seed, or a fuzzer's bytes.

/// A source of decisions. Bytes that have run out read as zeros.
pub enum Choices<'a> {
    Seed(u64),
    Bytes(&'a [u8]),
}

impl Choices<'_> {
    /// What to report with a failure. It must be asked before the first decision.
    pub fn origin(&self) -> String {
        match self {
            Self::Seed(seed) => format!("seed {seed}"),
            Self::Bytes(bytes) => format!("{} bytes", bytes.len()),
        }
    }

    pub fn is_spent(&self) -> bool {
        matches!(self, Self::Bytes([]))
    }

    /// A number less than `bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        let raw = match self {
            Self::Seed(state) => {
                *state = mix(*state, 0);
                (*state >> 32) as usize
            }
            Self::Bytes(bytes) => (0..if bound > 256 { 2 } else { 1 })
                .fold(0, |raw, _| raw << 8 | usize::from(*bytes.split_off_first().unwrap_or(&0))),
        };
        raw % bound
    }

    pub fn between(&mut self, least: u64, most: u64) -> u64 {
        least + self.below((most - least + 1) as usize) as u64
    }

    /// False once bytes have run out, so that loops on it end.
    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn of<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    pub fn any<T>(&mut self, options: impl IntoIterator<Item = T>) -> Option<T> {
        let mut options = Vec::from_iter(options);
        (!options.is_empty()).then(|| options.swap_remove(self.below(options.len())))
    }

    pub fn maybe<T>(&mut self, odds: usize, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.one_in(odds).then(|| make(self))
    }

    pub fn list<T>(
        &mut self,
        least: u64,
        most: u64,
        mut make: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        (0..self.between(least, most)).map(|_| make(self)).collect()
    }
}

/// One step of SplitMix64 from `state ^ value`. The allocator's draws are defined by it too.
pub fn mix(state: u64, value: u64) -> u64 {
    let start = (state ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let rounds = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];
    rounds
        .iter()
        .fold(start, |bits, (shift, factor)| (bits ^ (bits >> shift)).wrapping_mul(*factor))
}
