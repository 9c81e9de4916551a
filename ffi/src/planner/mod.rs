//! The lane planner: requests, plans, leases on lanes, and the shared part.

mod lanes;
mod owned;
mod plan;
mod request;
mod shared_part;

use pinlane_lane_planner::{LeaseError, PlanError};

use crate::status::{Error, PINLANE_ERROR_DOES_NOT_FIT, PINLANE_ERROR_TIMEOUT};

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::NothingFits { .. } | PlanError::ResidentOverBudget { .. } => {
                Self::new(PINLANE_ERROR_DOES_NOT_FIT, error)
            }
            _ => Self::invalid_argument(error),
        }
    }
}

impl From<LeaseError> for Error {
    fn from(error: LeaseError) -> Self {
        match error {
            LeaseError::TimedOut { .. } => Self::new(PINLANE_ERROR_TIMEOUT, error),
            _ => Self::invalid_argument(error),
        }
    }
}

#[cold]
fn not_among(name: &str, value: impl std::fmt::Display, prefix: &str) -> Error {
    Error::invalid_argument(format_args!("`{name}` is {value}, which is no {prefix} value"))
}
