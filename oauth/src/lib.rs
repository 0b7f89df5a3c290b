//! Access tokens, and what a resource server says about them. No I/O, no clock.
