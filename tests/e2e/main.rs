//! End-to-end tests of the real binary. `scripts/test` installs the clients and servers they run.

#![allow(clippy::unwrap_used, clippy::needless_pass_by_value)]

mod access;
mod adapt;
mod bad_input;
mod cache;
mod commands;
mod confinement;
mod conformance;
mod connect;
mod eras;
mod isolation;
mod lifecycle;
mod matrix;
mod messages;
mod official;
mod remote;
mod stateless;
mod support;
mod tasks;
mod transports;
