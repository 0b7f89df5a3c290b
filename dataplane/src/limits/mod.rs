//! How much callers may do: the arithmetic of rate limits, quotas and lockouts.

mod quota;
mod window;

use std::net::{IpAddr, Ipv6Addr};

pub use self::quota::{Counter, Quotas};
pub use self::window::Window;

/// A client's address, as limits see it. One IPv6 host commonly has a whole /64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Network(IpAddr);

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(own) => Ipv6Addr::from_bits(own.to_bits() >> 64 << 64).into(),
            own => own,
        })
    }
}
