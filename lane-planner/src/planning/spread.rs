//! Shares a capped number of slots out among cards, by bisection and never one at a time.

/// The last of `low..=high` for which `holds` is true, given that it is true up to some point
/// and false from there on. `low` is taken on trust.
pub(super) fn last_where(mut low: usize, mut high: usize, holds: impl Fn(usize) -> bool) -> usize {
    while low < high {
        let middle = low + (high - low).div_ceil(2);
        if holds(middle) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    low
}

pub(super) fn total(slots: impl IntoIterator<Item = usize>) -> u128 {
    slots.into_iter().map(|slots| slots as u128).sum()
}

/// The slots of each card. They only grow, and their sum stays within the cap.
pub(super) struct Spread {
    slots: Vec<usize>,
    cap: u128,
}

impl Spread {
    pub fn new(slots: Vec<usize>, cap: Option<usize>) -> Self {
        Self { slots, cap: cap.map_or(u128::MAX, |cap| cap as u128) }
    }

    pub fn into_slots(self) -> Vec<usize> {
        self.slots
    }

    /// Raises each card towards its top, the cards with the fewest slots first.
    pub fn level(&mut self, tops: &[usize]) {
        let highest = tops.iter().copied().max().unwrap_or(0);
        let next = self.climb(highest, |level| tops.iter().map(|&top| top.min(level)).collect());
        self.top_up(&next);
    }

    /// Climbs a ladder as far as the cap allows, and returns the rung that it could not reach,
    /// or the last. `rung(1..=rungs)` gives the slots of each card, never fewer than the rung before.
    pub fn climb(&mut self, rungs: usize, rung: impl Fn(usize) -> Vec<usize>) -> Vec<usize> {
        let raised = |height| -> Vec<usize> {
            rung(height).into_iter().zip(&self.slots).map(|(new, &old)| new.max(old)).collect()
        };
        let fits = |height| total(raised(height)) <= self.cap;
        let height = if fits(rungs) { rungs } else { last_where(0, rungs, fits) };
        let next = raised(height.saturating_add(1).min(rungs));
        if height > 0 {
            self.slots = raised(height);
        }
        next
    }

    /// Raises as few cards as possible towards their tops, until the cap is met.
    pub fn top_up(&mut self, tops: &[usize]) {
        let mut left = self.cap - total(self.slots.iter().copied());
        let mut cards: Vec<_> = self.slots.iter_mut().zip(tops).collect();
        cards.sort_by_key(|(slots, top)| std::cmp::Reverse(**top - **slots));
        for (slots, top) in cards {
            let step = left.min((top - *slots) as u128);
            *slots += step as usize;
            left -= step;
        }
    }
}
