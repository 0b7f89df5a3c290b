//! Whose word to take for where a request came from.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

#[derive(Clone, Debug, Default)]
pub struct Proxies {
    pub trusted: Vec<IpNet>,
    /// They write `Forwarded` (RFC 7239), not `X-Forwarded-*`. The other kind comes from the client.
    pub write_forwarded: bool,
}

/// The values of a request's headers, in their order.
#[derive(Debug, Default)]
pub struct Forwarding<'a> {
    pub forwarded: Vec<&'a [u8]>,
    pub forwarded_for: Vec<&'a [u8]>,
    pub forwarded_proto: Vec<&'a [u8]>,
}

impl Proxies {
    /// Each proxy appends its peer, so the client is the last that is no listed proxy. All before
    /// that is the client's own text.
    pub fn client(&self, peer: IpAddr, headers: &Forwarding) -> IpAddr {
        let mut hops = self.entries(headers, &headers.forwarded_for, "for").rev();
        let mut client = peer;
        while self.trusts(client)
            && let Some(earlier) = hops.next().and_then(address)
        {
            client = earlier;
        }
        client
    }

    /// Whether a listed proxy says that the client used TLS.
    pub fn report_https(&self, peer: IpAddr, headers: &Forwarding) -> bool {
        let mut schemes = self.entries(headers, &headers.forwarded_proto, "proto");
        self.trusts(peer) && schemes.any(|own| own.eq_ignore_ascii_case(b"https"))
    }

    fn trusts(&self, address: IpAddr) -> bool {
        self.trusted.iter().any(|range| range.contains(&address))
    }

    /// One for each hop.
    fn entries<'a>(
        &self,
        headers: &'a Forwarding,
        plain: &'a [&'a [u8]],
        parameter: &'static str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let is_structured = self.write_forwarded;
        let lines = if is_structured { &headers.forwarded } else { plain };
        let value = move |pair: &'a [u8]| {
            let (name, value) = pair.trim_ascii().split_at_checked(parameter.len())?;
            value.strip_prefix(b"=").filter(|_| name.eq_ignore_ascii_case(parameter.as_bytes()))
        };
        lines.iter().flat_map(|line| line.split(|byte| *byte == b',')).map(move |entry| {
            let named = || entry.split(|byte| *byte == b';').find_map(value).unwrap_or_default();
            let text = if is_structured { named() } else { entry }.trim_ascii();
            text.strip_prefix(b"\"").and_then(|own| own.strip_suffix(b"\"")).unwrap_or(text)
        })
    }
}

/// With or without brackets and a port.
fn address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let with_port = || text.parse().ok().map(|own: SocketAddr| own.ip());
    let address = text.trim_matches(['[', ']']).parse().ok().or_else(with_port)?;
    Some(address.to_canonical())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn client(write_forwarded: bool, peer: &str, lines: &[&[u8]]) -> String {
        let proxies = Proxies { trusted: vec!["10.0.0.0/8".parse().unwrap()], write_forwarded };
        let (own, forged) = (lines.to_vec(), vec![&b"for=203.0.113.9"[..], b"203.0.113.9"]);
        let (forwarded, forwarded_for) =
            if write_forwarded { (own, forged) } else { (forged, own) };
        let headers = Forwarding { forwarded, forwarded_for, ..Forwarding::default() };
        proxies.client(peer.parse().unwrap(), &headers).to_string()
    }

    #[test]
    fn only_listed_proxies_are_believed() {
        assert_eq!(client(false, "192.0.2.1", &[b"198.51.100.1"]), "192.0.2.1");
        assert_eq!(client(false, "10.0.0.1", &[]), "10.0.0.1");
        assert_eq!(client(false, "10.0.0.1", &[b"198.51.100.1, unknown"]), "10.0.0.1");
        assert_eq!(
            client(false, "10.0.0.1", &[b"192.0.2.7,198.51.100.1:80", b"10.0.0.2"]),
            "198.51.100.1"
        );
        assert_eq!(client(false, "10.0.0.1", &[b"::ffff:198.51.100.1"]), "198.51.100.1");
        let line = br#"for=192.0.2.7, proto=https;For="[2001:db8::1]:4711", for=10.0.0.2"#;
        assert_eq!(client(true, "10.0.0.1", &[line]), "2001:db8::1");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn nothing_that_a_client_sends_changes_its_address(
            sent in r#"(for=|10\.0\.0\.9|192\.0\.2\.7|[",; \[\]\\=]|\PC){0,12}"#,
        ) {
            for (write_forwarded, appended) in [(false, "198.51.100.1"), (true, "for=198.51.100.1")] {
                let line = format!("{sent}, {appended}");
                prop_assert_eq!(client(write_forwarded, "10.0.0.1", &[line.as_bytes()]), "198.51.100.1");
            }
        }
    }
}
