//! One copy, as the driver is given it.

use pinlane_driver::{Fence, RawStream, Result};

/// Which way a copy goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// To the card.
    Up,
    /// From the card.
    Down,
}

/// One copy. Whoever makes it vouches for both ranges.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// Which way it goes.
    pub direction: Direction,
    /// The address on the host.
    pub host: usize,
    /// The address on the card.
    pub device: u64,
    /// The size.
    pub bytes: usize,
}

impl Transfer {
    pub(super) fn part(self, offset: usize, most: usize) -> Self {
        let (host, device) = (self.host + offset, self.device + offset as u64);
        Self { host, device, bytes: most.min(self.bytes - offset), ..self }
    }

    /// Gives the whole to the driver.
    #[inline]
    pub(super) unsafe fn queue(self, stream: RawStream<'_>) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            match self.direction {
                Direction::Up => {
                    stream.copy_to_device(self.device, self.host as *const u8, self.bytes)
                }
                Direction::Down => {
                    stream.copy_to_host(self.host as *mut u8, self.device, self.bytes)
                }
            }
        }
    }
}

/// Returning while a copy runs would be a race, so a failed wait is tried again another way.
pub(super) fn wait(stream: RawStream<'_>) -> Result<()> {
    stream.synchronize().or_else(|_| Fence::after(&stream)?.wait())
}
