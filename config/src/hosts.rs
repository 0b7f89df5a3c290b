//! Which `Host` and `Origin` headers are the gateway's own.
//!
//! A web page can send requests to a loopback port, either across origins or by pointing a name
//! of its own at 127.0.0.1. The first shows in `Origin` and the second in `Host`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

#[derive(Clone, Debug)]
pub struct HostPolicy {
    /// Servers are at `NAME.<domain>`.
    pub domain: String,
    /// Further names by which clients reach the gateway.
    pub aliases: Vec<String>,
    /// Web origins whose pages may call the gateway, as browsers write them.
    pub origins: Vec<String>,
}

/// What a trusted `Host` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site<'a> {
    Bare,
    /// The label before the domain, in the client's own case.
    Server(&'a str),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Untrusted {
    #[error("the Host header does not name this gateway; see --domain and --allow-host")]
    Host,
    #[error("requests from this Origin are not allowed; see --allow-origin")]
    Origin,
}

impl HostPolicy {
    pub fn check<'a>(&self, host: &'a [u8], origin: Option<&[u8]>) -> Result<Site<'a>, Untrusted> {
        let host = str::from_utf8(host).map_err(|_| Untrusted::Host)?;
        let (name, port) = split_port(host);
        let site = self.site(name).filter(|_| port.bytes().all(|byte| byte.is_ascii_digit()));
        let site = site.ok_or(Untrusted::Host)?;
        match origin {
            Some(origin)
                if !is_same_origin(origin, name, port) && self.allowed(origin).is_none() =>
            {
                Err(Untrusted::Origin)
            }
            _ => Ok(site),
        }
    }

    /// A proxy may pass on the public URL's host, or a form's post from its page.
    pub fn with_public_url(mut self, origin: Option<&str>) -> Self {
        let authority = origin.and_then(|own| own.split_once("://"));
        self.aliases.extend(authority.map(|(_, own)| split_port(own).0.to_owned()));
        self.origins.extend(origin.map(String::from));
        self
    }

    /// The operator's own spelling of `origin`, if it is one that they allow.
    pub fn allowed(&self, origin: &[u8]) -> Option<&str> {
        self.origins.iter().find(|own| own.as_bytes() == origin).map(String::as_str)
    }

    /// Whether a URL with this host and port leads back to a gateway that listens on `address`.
    pub fn is_own(&self, (name, port): (&str, u16), address: SocketAddr) -> bool {
        let is_here = match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => {
                let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
                ip == address.ip()
                    || (is_local(ip)
                        && is_local(address.ip())
                        && (ip.is_unspecified() || address.ip().is_unspecified()))
            }
            Err(_) => self.site(name).is_some() || name.ends_with(".localhost"),
        };
        is_here && port == address.port()
    }

    fn site<'a>(&self, name: &'a str) -> Option<Site<'a>> {
        let is = |own: &str| name.eq_ignore_ascii_case(own);
        // An address cannot be rebound, so any is safe.
        if is_loopback(name)
            || is(&self.domain)
            || self.aliases.iter().any(|own| is(own))
            || is_address(name)
        {
            return Some(Site::Bare);
        }
        let (label, parent) = name.split_once('.')?;
        parent.eq_ignore_ascii_case(&self.domain).then_some(Site::Server(label))
    }
}

fn is_same_origin(origin: &[u8], host_name: &str, host_port: &str) -> bool {
    let origin = str::from_utf8(origin).unwrap_or_default();
    let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
    authority.map(split_port).is_some_and(|(name, port)| {
        port == host_port
            && (name.eq_ignore_ascii_case(host_name)
                || (is_loopback(name) && is_loopback(host_name)))
    })
}

fn split_port(authority: &str) -> (&str, &str) {
    match authority.bytes().rposition(|byte| byte == b':' || byte == b']') {
        Some(colon) if authority.as_bytes()[colon] == b':' => {
            (&authority[..colon], &authority[colon + 1..])
        }
        _ => (authority, ""),
    }
}

fn is_loopback(name: &str) -> bool {
    name == "127.0.0.1" || name == "[::1]" || name.eq_ignore_ascii_case("localhost")
}

fn is_address(name: &str) -> bool {
    match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(bracketed) => bracketed.parse::<Ipv6Addr>().is_ok(),
        None => name.parse::<Ipv4Addr>().is_ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(host: &'static str, origin: Option<&str>) -> Result<Site<'static>, Untrusted> {
        let policy = HostPolicy {
            domain: "mcp.example.com".into(),
            aliases: vec!["gateway".into()],
            origins: Vec::new(),
        };
        policy.check(host.as_bytes(), origin.map(str::as_bytes))
    }

    #[test]
    fn only_our_names_and_addresses_are_hosts() {
        for host in
            ["localhost:1", "[::1]", "[::1]:1", "192.0.2.1:1", "MCP.example.com", "gateway:1"]
        {
            assert_eq!(check(host, None), Ok(Site::Bare), "{host}");
        }
        assert_eq!(check("notes.mcp.example.com:1", None), Ok(Site::Server("notes")));
        for host in
            ["", "evil.test", "localhost.evil.test", "a.b.mcp.example.com", "localhost:1@evil.test"]
        {
            assert_eq!(check(host, None), Err(Untrusted::Host), "{host}");
        }
    }

    #[test]
    fn only_the_same_origin_passes() {
        assert!(check("127.0.0.1:8787", Some("http://localhost:8787")).is_ok());
        assert!(check("mcp.example.com", Some("https://mcp.example.com")).is_ok());
        for origin in
            ["null", "", "http://evil.test:8787", "http://localhost:3000", "http://192.0.2.1:8787"]
        {
            assert_eq!(check("127.0.0.1:8787", Some(origin)), Err(Untrusted::Origin), "{origin}");
        }
    }
}
