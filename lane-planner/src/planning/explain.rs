//! A plan in words, with a bar for each card.

use std::fmt;

use pinlane_units::{Bytes, DecimalBytes};

use super::{CardPlan, Limit, Plan, Policy};

/// The length of the bar of the largest budget.
const BAR_CELLS: u128 = 64;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = layout(self.slot_count(), self.lane_count());
        write!(f, "{layout}, {} (policy: {})", counted(self.cards.len(), "card"), self.policy())?;
        if let Policy::Throughput(model) = self.policy() {
            write!(f, "\npredicted throughput: {:.2} times one slot's", self.throughput(&model))?;
        }
        let largest = self.cards.iter().map(|card| card.budget).fold(1, u64::max);
        for (index, card) in self.cards.iter().enumerate() {
            write!(f, "\n\ncard {index}: ")?;
            write_card(f, card, largest)?;
        }
        Ok(())
    }
}

fn write_card(f: &mut fmt::Formatter<'_>, card: &CardPlan, largest: u64) -> fmt::Result {
    let binary = f.alternate();
    let size = |n| if binary { Bytes(n).to_string() } else { DecimalBytes(n).to_string() };
    let parts = [
        ('R', "reserve", card.bytes.reserve),
        ('S', "shared", card.bytes.shared),
        ('E', "engines", card.bytes.engines),
        ('L', "lanes", card.bytes.lanes),
        ('.', "unused", card.bytes.unused),
    ];
    writeln!(f, "{} in {}", layout(card.slots, card.lanes), size(card.budget))?;

    // Rounding each part's end, not its length, keeps the bar as long as its budget.
    let (mut bar, mut end) = (String::new(), 0);
    for (letter, _, bytes) in parts {
        end += u128::from(bytes);
        let cells = (end * BAR_CELLS + u128::from(largest / 2)) / u128::from(largest);
        bar.extend(std::iter::repeat_n(letter, cells as usize - bar.len()));
    }
    writeln!(f, "  [{bar}]")?;
    for (letter, name, bytes) in parts.into_iter().filter(|&(.., bytes)| bytes > 0) {
        writeln!(f, "  {letter} {name:<8}{:>11}", size(bytes))?;
    }

    let verdict = |needs| match needs {
        0 => "fits".to_owned(),
        _ => format!("needs {} more", size(needs)),
    };
    let (slot, lane) = (verdict(card.next_slot_needs), verdict(card.next_lane_needs));
    write!(f, "  limited by {}: the next slot {slot}, the next lane {lane}", card.limit)
}

fn layout(slots: usize, lanes: usize) -> String {
    match slots {
        0 => "no slot".to_owned(),
        _ => format!("{} on {}", counted(slots, "slot"), counted(lanes, "lane")),
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

// These words, with hyphens, are also values in JSON and Python, so they cannot change.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::MostLanes => "most lanes",
            Self::MostSlots => "most slots",
            Self::LaneEach => "lane each",
            Self::Throughput(_) => "throughput",
        })
    }
}

// Likewise.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Budget => "budget",
            Self::FreeMemory => "free memory",
            Self::FailedAllocation => "failed allocation",
            Self::CardCap => "card cap",
            Self::TotalCap => "total cap",
            Self::Throughput => "throughput",
        })
    }
}
