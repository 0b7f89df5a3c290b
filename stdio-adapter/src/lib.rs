//! Many callers on one stdio stream, and the shim that supervises one server.

mod lines;
mod mux;
pub mod shim;

pub use lines::{Line, Lines};
pub use mux::{Client, Event, Multiplexer, Outputs, Recipient, SessionId};
