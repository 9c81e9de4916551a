//! What only the simulated driver does.

mod controls;
mod machine;
mod violations;
