//! Merged spans sorted by size into narrow bins, so that a close fit is found in constant time.

use super::SpanId;
use crate::ALIGNMENT;
use crate::block::Tier;

/// Each doubling of size has 32 bins.
const FINENESS: u32 = 5;
/// The request's own bin also holds spans that are too small, so at first only a few are tried.
const FIRST_TRIES: usize = 8;

#[derive(Default)]
pub(crate) struct Bins {
    tiers: [TierBins; Tier::ALL.len()],
    /// Where each listed span is, by its id.
    places: Vec<Place>,
}

#[derive(Default)]
struct TierBins {
    bins: Vec<Vec<(SpanId, usize)>>,
    /// A bit for each bin that is not empty.
    occupied: Vec<u64>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    tier: u8,
    bin: u16,
    index: usize,
}

fn bin_of(bytes: usize) -> usize {
    let units = bytes / ALIGNMENT;
    let shift = units.ilog2().saturating_sub(FINENESS);
    ((shift as usize) << FINENESS) + (units >> shift)
}

impl Bins {
    pub fn insert(&mut self, id: SpanId, tier: Tier, bytes: usize) {
        let (TierBins { bins, occupied }, bin) = (&mut self.tiers[tier as usize], bin_of(bytes));
        if bins.len() <= bin {
            bins.resize_with(bin + 1, Vec::new);
            occupied.resize(bin / 64 + 1, 0);
        }
        if self.places.len() <= id {
            self.places.resize_with(id + 1, Place::default);
        }
        self.places[id] = Place { tier: tier as u8, bin: bin as u16, index: bins[bin].len() };
        bins[bin].push((id, bytes));
        occupied[bin / 64] |= 1 << (bin % 64);
    }

    pub fn remove(&mut self, id: SpanId) {
        let Place { tier, bin, index } = self.places[id];
        let (TierBins { bins, occupied }, bin) = (&mut self.tiers[tier as usize], bin as usize);
        bins[bin].swap_remove(index);
        if let Some(&(moved, _)) = bins[bin].get(index) {
            self.places[moved].index = index;
        }
        occupied[bin / 64] &= !(u64::from(bins[bin].is_empty()) << (bin % 64));
    }

    /// Every span of `tier` with room for `bytes`, close fits first.
    pub fn fitting(&self, tier: Tier, bytes: usize) -> impl Iterator<Item = SpanId> {
        let (tier, bin) = (&self.tiers[tier as usize], bin_of(bytes));
        let own = tier.bins.get(bin).map_or(&[][..], Vec::as_slice);
        let (first, rest) = own.split_at(own.len().min(FIRST_TRIES));
        let larger = std::iter::successors(Some(bin), |&bin| tier.next_occupied(bin)).skip(1);
        let all = first.iter().chain(larger.flat_map(|bin| &tier.bins[bin])).chain(rest);
        all.filter(move |span| span.1 >= bytes).map(|span| span.0)
    }
}

impl TierBins {
    fn next_occupied(&self, after: usize) -> Option<usize> {
        let (mut word, bit) = ((after + 1) / 64, (after + 1) % 64);
        let mut bits = self.occupied.get(word)? & (u64::MAX << bit);
        while bits == 0 {
            word += 1;
            bits = *self.occupied.get(word)?;
        }
        Some(word * 64 + bits.trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_listed_spans_with_room_are_found() {
        let size = |id: usize| (1 + id * id * id / 500) * ALIGNMENT;
        let mut bins = Bins::default();
        (0..2000).for_each(|id| bins.insert(id, Tier::Large, size(id)));
        (0..2000).step_by(3).for_each(|id| bins.remove(id));
        for bytes in (0..2010).step_by(7).map(size) {
            let mut found: Vec<_> = bins.fitting(Tier::Large, bytes).collect();
            found.sort();
            let roomy = (0..2000).filter(|&id| id % 3 != 0 && size(id) >= bytes);
            assert_eq!(found, roomy.collect::<Vec<_>>());
        }
        assert_eq!(bins.fitting(Tier::Small, ALIGNMENT).count(), 0);
    }
}
