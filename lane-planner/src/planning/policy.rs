//! How each policy chooses the slots of each card. A card then takes the most lanes that fit.

use super::ThroughputModel;
use super::room::Room;
use super::spread::{Spread, last_where};

/// What a plan makes the most of.
///
/// Where a cap on all slots leaves a choice, slots are spread evenly over the cards, and lanes
/// are shared only once no card can give a slot its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Policy {
    /// The most lanes, then the most slots: the greedy rule.
    #[default]
    MostLanes,
    /// The most slots, then the most lanes on each card. Where a cap on all slots leaves a choice
    /// of which cards give up lanes for them, the card that gives up most gives up as few as it can.
    MostSlots,
    /// The most slots that can have a lane each.
    LaneEach,
    /// The best predicted throughput, with the fewest slots that reach it.
    Throughput(ThroughputModel),
}

impl Policy {
    /// The slots of each card.
    pub(super) fn share_out(&self, rooms: &[Room], cap: Option<usize>) -> Vec<usize> {
        let mut spread = Spread::new(rooms.iter().map(|room| room.kept_slots).collect(), cap);
        let own: Vec<_> = rooms.iter().map(Room::slots_with_own_lanes).collect();
        let lanes: Vec<_> = rooms.iter().zip(&own).map(|(room, &n)| room.lanes_beside(n)).collect();
        let giving_up = |given_up: usize| -> Vec<usize> {
            let slots =
                |(room, &lanes): (&Room, &usize)| room.slots_beside(lanes.saturating_sub(given_up));
            rooms.iter().zip(&lanes).map(slots).collect()
        };

        match self {
            Self::LaneEach => spread.level(&own),
            Self::MostLanes => {
                spread.level(&own);
                spread.level(&giving_up(0));
            }
            Self::MostSlots => {
                spread.level(&own);
                spread.level(&giving_up(0));
                let next = spread.climb(lanes.iter().copied().max().unwrap_or(0), giving_up);
                spread.top_up(&next);
            }
            Self::Throughput(model) => {
                let tied = climb_by_gain(&mut spread, model, rooms, &giving_up(usize::MAX));
                spread.level(&tied.iter().zip(&own).map(|(&a, &b)| a.min(b)).collect::<Vec<_>>());
                spread.level(&tied);
            }
        }
        spread.into_slots()
    }
}

/// Gains are told apart down to a billionth of a lone slot's throughput, well above rounding.
const GAIN_STEPS: usize = 1_000_000_000;

/// Adds slots in the order of the throughput they gain, and returns the tops of those that tie
/// for the last places.
///
/// That order is the best one, because a card's gains only shrink. More slots leave room for
/// fewer lanes, so a card follows the curve for free lanes, which all cards have in common, until
/// its lanes are always busy. The slot that gets it there gains less, and later ones nothing.
fn climb_by_gain(
    spread: &mut Spread,
    model: &ThroughputModel,
    rooms: &[Room],
    most_slots: &[usize],
) -> Vec<usize> {
    let knee = |(room, &most): (&Room, &usize)| {
        let predict = |slots| model.predict(slots, room.lanes_beside(slots));
        let slots = last_where(room.kept_slots, most, |n| predict(n) >= model.with_free_lanes(n));
        (slots, predict(slots.saturating_add(1).min(most)) - predict(slots))
    };
    let knees: Vec<(usize, f64)> = rooms.iter().zip(most_slots).map(knee).collect();
    let highest = most_slots.iter().copied().max().unwrap_or(0);

    spread.climb(GAIN_STEPS, |rung| {
        // Half a step off, so that rounding cannot split equal gains such as exactly 1.
        let least_gain = ((GAIN_STEPS - rung) as f64 + 0.5) / GAIN_STEPS as f64;
        let gain = |n| model.with_free_lanes(n) - model.with_free_lanes(n - 1);
        let level = last_where(0, highest, |n| gain(n) > least_gain);
        let slots = |&(knee, last_gain)| knee + usize::from(last_gain > least_gain);
        knees.iter().map(|knee| level.min(slots(knee))).collect()
    })
}
