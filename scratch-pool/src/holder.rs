//! Who holds the buffers that are out.

use std::fmt;
use std::panic::Location;

use pinlane_units::Bytes;
use rustc_hash::FxHashMap;

const LONGEST_LABEL: usize = 48;
const MOST_LISTED: usize = 8;

/// The buffers that are out under one label, or from one call site.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The label, or `file:line`.
    pub name: String,
    /// How many buffers.
    pub buffers: usize,
    /// Their size together.
    pub bytes: usize,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} holds {} ({})", self.name, self.buffers, Bytes(self.bytes as u64))
    }
}

/// What a buffer remembers of its taker. Text is copied, so that the caller's need not last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tag {
    Unnamed,
    Site(&'static Location<'static>),
    Text { text: [u8; LONGEST_LABEL], len: u8, line: u32 },
}

impl Tag {
    /// A label, or with a `line` a file. Of a long one the end is kept, which tells files apart.
    #[inline]
    pub fn text(label: &[u8], line: u32) -> Self {
        let kept = &label[label.len().saturating_sub(LONGEST_LABEL)..];
        let mut text = [0; LONGEST_LABEL];
        text[..kept.len()].copy_from_slice(kept);
        Self::Text { text, len: kept.len() as u8, line }
    }

    fn name(&self) -> String {
        match *self {
            Self::Unnamed => "(no label)".into(),
            Self::Site(site) => format!("{}:{}", site.file(), site.line()),
            Self::Text { text, len, line } => {
                let text = String::from_utf8_lossy(&text[..len.into()]);
                if line == 0 { text.into() } else { format!("{text}:{line}") }
            }
        }
    }
}

/// Adds buffers up by holder.
#[derive(Default)]
pub(crate) struct Tally(FxHashMap<Tag, (usize, usize)>);

impl Tally {
    pub fn add(&mut self, tag: &Tag, bytes: usize) {
        let sum = self.0.entry(*tag).or_default();
        *sum = (sum.0 + 1, sum.1 + bytes);
    }

    /// Whoever has the most buffers comes first.
    pub fn into_holders(self) -> Vec<Holder> {
        let holder =
            |(tag, (buffers, bytes)): (Tag, _)| Holder { name: tag.name(), buffers, bytes };
        let mut holders: Vec<_> = self.0.into_iter().map(holder).collect();
        holders.sort_by(|a, b| (b.buffers, b.bytes, &a.name).cmp(&(a.buffers, a.bytes, &b.name)));
        holders
    }
}

/// The first few holders, for an error message.
pub(crate) fn listed(holders: &[Holder]) -> String {
    let mut parts: Vec<_> = holders.iter().take(MOST_LISTED).map(Holder::to_string).collect();
    match holders.len() {
        0 => return "no buffer is out".into(),
        all if all > MOST_LISTED => parts.push(format!("and {} more", all - MOST_LISTED)),
        _ => {}
    }
    parts.join(", ")
}
