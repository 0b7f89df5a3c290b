//! End-to-end tests of the real binary. `scripts/test` installs the clients and servers they run.

#![allow(clippy::unwrap_used, clippy::needless_pass_by_value)]

mod access;
mod adapt;
mod bad_input;
mod commands;
mod confinement;
mod isolation;
mod lifecycle;
mod messages;
mod official;
mod support;
