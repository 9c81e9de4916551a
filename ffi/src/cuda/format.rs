//! The formats of reports.

use crate::status::{Error, Result};

/// How a report is written: one of the PINLANE_FORMAT_ values.
pub type pinlane_format = u32;
/// Lines for people to read.
pub const PINLANE_FORMAT_TEXT: pinlane_format = 0;
/// One JSON object.
pub const PINLANE_FORMAT_JSON: pinlane_format = 1;

#[allow(dead_code, reason = "unused when only the planner is built")]
pub(crate) fn wants_json(format: pinlane_format) -> Result<bool> {
    match format {
        PINLANE_FORMAT_TEXT => Ok(false),
        PINLANE_FORMAT_JSON => Ok(true),
        _ => Err(Error::invalid_argument(format_args!(
            "`format` must be PINLANE_FORMAT_TEXT or PINLANE_FORMAT_JSON, not {format}"
        ))),
    }
}
