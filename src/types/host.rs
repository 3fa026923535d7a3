//! Network destinations, and the patterns of `allow_hosts` and `deny_hosts`.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
};

use url::Url;

use crate::error::{Error, Result};

/// A network destination: a domain or an IP address, and a port.
///
/// It is normalized, so that rules cannot be evaded by another spelling: lower case, punycode, no
/// trailing dot, and the canonical form of an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Host {
    name: HostName,
    port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum HostName {
    Domain(String),
    Address(IpAddr),
}

impl From<url::Host> for HostName {
    fn from(host: url::Host) -> Self {
        match host {
            url::Host::Domain(domain) => Self::Domain(domain.trim_end_matches('.').into()),
            url::Host::Ipv4(address) => Self::Address(address.into()),
            url::Host::Ipv6(address) => Self::Address(address.to_canonical()),
        }
    }
}

impl Host {
    /// Returns the host of an HTTP or HTTPS URL, or `None` for any other URL.
    pub fn of(url: &Url) -> Option<Self> {
        let host = url.host().filter(|_| matches!(url.scheme(), "http" | "https"))?;
        Some(Self { name: host.to_owned().into(), port: url.port_or_known_default()? })
    }

    /// Parses `name:port`, as in a CONNECT request.
    pub fn of_authority(authority: &str) -> Option<Self> {
        authority.parse::<HostPattern>().ok()?.only_host()
    }

    /// Returns the IP address, unless the host is a domain.
    pub fn address(&self) -> Option<IpAddr> {
        match self.name {
            HostName::Address(address) => Some(address),
            HostName::Domain(_) => None,
        }
    }

    /// Returns the port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns `name:port`.
    pub fn authority(&self) -> String {
        format!("{}:{}", self.name, self.port)
    }

    /// Whether it is `localhost` or a loopback address.
    pub fn is_loopback(&self) -> bool {
        match &self.name {
            HostName::Domain(domain) => domain == "localhost",
            HostName::Address(address) => address.is_loopback(),
        }
    }

    /// Whether it is a link-local address, where cloud providers serve a machine's credentials.
    pub fn is_link_local(&self) -> bool {
        self.address().is_some_and(|address| match address {
            IpAddr::V4(v4) => v4.is_link_local(),
            IpAddr::V6(v6) => v6.is_unicast_link_local(),
        })
    }

    /// Whether its name alone, without a DNS lookup, shows that it is this machine or on a private
    /// network.
    pub fn is_private_by_name(&self) -> bool {
        match &self.name {
            HostName::Domain(domain) => domain == "localhost" || domain.ends_with(".localhost"),
            HostName::Address(address) => !is_public(*address),
        }
    }
}

/// Whether the internet routes this address. It is false for loopback, private, link-local and
/// other special addresses.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let special =
                matches!(v4.octets(), [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _]);
            !(special || v4.is_loopback() || v4.is_private() || v4.is_link_local())
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 carries an IPv4 address in its last 32 bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

/// A set of hosts, such as `docs.rs`, `*.example.com`, `localhost:5432` or `*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPattern {
    names: HostNamePattern,
    /// Absent for any port.
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum HostNamePattern {
    Any,
    /// Every subdomain of this domain, but not the domain itself.
    Subdomains(String),
    Exactly(HostName),
}

impl HostPattern {
    /// Whether `host` is in the set.
    pub fn matches(&self, host: &Host) -> bool {
        let name_matches = match (&self.names, &host.name) {
            (HostNamePattern::Any, _) => true,
            (HostNamePattern::Exactly(exact), name) => exact == name,
            (HostNamePattern::Subdomains(parent), HostName::Domain(domain)) => {
                domain.strip_suffix(parent).is_some_and(|labels| labels.ends_with('.'))
            }
            (HostNamePattern::Subdomains(_), HostName::Address(_)) => false,
        };
        name_matches && self.port.is_none_or(|port| port == host.port)
    }

    /// Returns the host, if the pattern matches exactly one name and port.
    pub fn only_host(&self) -> Option<Host> {
        match &self.names {
            HostNamePattern::Exactly(name) => Some(Host { name: name.clone(), port: self.port? }),
            HostNamePattern::Any | HostNamePattern::Subdomains(_) => None,
        }
    }

    /// Whether its name has no wildcard.
    pub fn is_exact(&self) -> bool {
        matches!(self.names, HostNamePattern::Exactly(_))
    }
}

impl From<&Host> for HostPattern {
    fn from(host: &Host) -> Self {
        // On this machine or a private network, each port is a service of its own.
        let any_port = matches!(host.port, 80 | 443) && !host.is_private_by_name();
        Self {
            names: HostNamePattern::Exactly(host.name.clone()),
            port: (!any_port).then_some(host.port),
        }
    }
}

impl FromStr for HostPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let examples = "docs.rs, \"*.example.com\" or localhost:5432";
        let invalid = || Error::usage(format!("`{text}` is not a host, such as {examples}"));
        let (names, port) = match text.trim().rsplit_once(':') {
            Some((names, port)) if !port.ends_with(']') => {
                (names, Some(port.parse().map_err(|_| invalid())?))
            }
            _ => (text.trim(), None),
        };
        let name = |name: &str| {
            let is_plain = !name.contains(['*', ',']) && !name.starts_with('.');
            url::Host::parse(name).ok().filter(|_| is_plain).map(HostName::from).ok_or_else(invalid)
        };
        let names = match names.strip_prefix("*.").map(name).transpose()? {
            Some(HostName::Domain(parent)) => HostNamePattern::Subdomains(parent),
            Some(HostName::Address(_)) => return Err(invalid()),
            None if names == "*" => HostNamePattern::Any,
            None => HostNamePattern::Exactly(name(names)?),
        };
        Ok(Self { names, port })
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Domain(domain) => f.write_str(domain),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HostPattern::from(self).fmt(f)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.names {
            HostNamePattern::Any => f.write_str("*")?,
            HostNamePattern::Subdomains(parent) => write!(f, "*.{parent}")?,
            HostNamePattern::Exactly(name) => write!(f, "{name}")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(url: &str) -> Host {
        Host::of(&url.parse().unwrap()).unwrap()
    }

    fn matches(pattern: &str, url: &str) -> bool {
        pattern.parse::<HostPattern>().unwrap().matches(&host(url))
    }

    #[test]
    fn patterns_match_whole_labels() {
        assert!(matches("*.example.com", "https://a.b.EXAMPLE.com./x"));
        assert!(!matches("*.example.com", "https://badexample.com"));
        assert!(!matches("*.example.com", "https://example.com"));
        assert!(!matches("example.com", "https://example.com.evil.test"));
        assert!(!matches("example.com", "https://example.com@evil.test"));
        assert!(matches("localhost:5432", "http://localhost:5432"));
        assert!(!matches("localhost:5432", "http://localhost:5433"));
        assert!(matches("[::1]", "http://[0::1]:8080"));
    }

    #[test]
    fn every_spelling_of_a_private_address_is_private() {
        for name in [
            "2130706433",
            "0x7f.1",
            "[::ffff:10.0.0.1]",
            "0.0.0.0",
            "[fe80::1]",
            "[64:ff9b::a00:1]",
            "100.64.0.1",
            "x.localhost",
        ] {
            assert!(host(&format!("http://{name}/")).is_private_by_name(), "{name}");
        }
        assert!(!host("http://[2001:db8::1]/").is_private_by_name());
    }

    #[test]
    fn a_url_is_not_a_host_pattern() {
        for text in
            ["https://docs.rs", "docs.rs/regex", "a*.com", "", "docs.rs:http", "a.com,b.com"]
        {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
