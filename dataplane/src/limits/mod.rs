//! How much callers may do: the arithmetic of rate limits, quotas and lockouts.

mod lockout;
mod quota;
mod window;

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

pub use self::lockout::Lockouts;
pub use self::quota::{Counter, Quotas};
pub use self::window::Window;

/// A client's address, as limits see it. One IPv6 host commonly has a whole /64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Network(IpAddr);

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(own) => Ipv6Addr::from_bits(own.to_bits() >> 64 << 64).into(),
            own => own,
        })
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.0, if self.0.is_ipv6() { "/64" } else { "" })
    }
}
