//! The lane planner: requests, plans, leases on lanes, and the shared part.

// In the order in which the header shows them.
mod request;

mod plan;

mod lanes;
mod owned;
mod shared_part;

#[cfg(feature = "cuda")]
mod cuda;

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
            #[cfg(feature = "cuda")]
            LeaseError::TimedOutOnCard { .. } => Self::new(PINLANE_ERROR_TIMEOUT, error),
            #[cfg(feature = "cuda")]
            LeaseError::Cuda(ref cause) => cause.reworded(&error).into(),
            _ => Self::invalid_argument(error),
        }
    }
}

#[cold]
fn not_among(name: &str, value: impl std::fmt::Display, prefix: &str) -> Error {
    Error::invalid_argument(format_args!("`{name}` is {value}, which is no {prefix} value"))
}
