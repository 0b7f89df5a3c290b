//! Many callers on one server's stream, and the shim that supervises one server.

mod lines;
mod memory;
mod meter;
mod mux;
pub mod shim;

pub use lines::{Line, Lines};
pub use memory::{Budget, Lease};
pub use meter::Meter;
pub use mux::{
    Client, Event, Failure, ListFilter, Multiplexer, Outputs, Profile, Reach, Recipient, Rework,
    ScopeSet, SessionId, Submission,
};
