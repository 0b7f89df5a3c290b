//! An MCP-aware load generator that checks every reply, and a benchmark built on it.

pub mod compare;
mod connection;
pub mod demo;
mod load;
mod usage;

pub use load::{Load, Outcome, Target, Workload};
