//! From a key or a token to a caller, and what that may do.

use std::cell::RefCell;
use std::net::IpAddr;
use std::num::NonZeroU64;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use toolquay_config::{
    Caller, Digest, Grant, Key, KeyId, ListView, Route, Scope, ServerName, SubjectId,
};
use toolquay_oauth::{Bearer, Fault, Seal, SigningKeys, Verified, scopes};
use toolquay_stdio_adapter::ScopeSet;
use url::Url;

use crate::routes::Routes;
use crate::worker::Worker;

/// Past this, a worker checks every token afresh.
const MAX_REMEMBERED_TOKENS: usize = 8192;
pub const UNKNOWN_KEY: &str = "the key is unknown or was revoked";
pub const EXPIRED_KEY: &str = "the key has expired";
pub const REVOKED_TOKEN: &str = "the token was revoked";

pub struct Credential {
    pub caller: Caller,
    /// `None` for an outside issuer's token.
    pub key: Option<Arc<Key>>,
    pub grant: Arc<Grant>,
    pub expires: Option<SystemTime>,
    pub token: Option<Token>,
}

pub struct Token {
    /// Stands for the grant.
    pub scopes: ScopeSet,
    pub asked: Asked,
    /// The consent that it came of. `None` for an outside issuer's.
    pub family: Option<u64>,
}

/// What a token's client asked for, and must ask for again to get more.
pub enum Asked {
    OfTheGateway(Grant),
    OfAnIssuer(Vec<String>),
}

pub enum Rebuff {
    Invalid(&'static str),
    Locked(Duration),
    /// The issuer may have a new one.
    UnknownSigningKey,
}

/// A token's digest, and the server that it was shown to.
type Showing = ([u8; 32], ServerName);

/// What a worker needs to check tokens.
#[derive(Clone, Default)]
pub struct Tokens {
    /// `None` if there are no tokens here, so that a key may look like one.
    pub seal: Option<Seal>,
    /// By their source.
    pub signing_keys: HashMap<String, Rc<SigningKeys>>,
    /// Families, and until when that matters.
    pub revoked: HashMap<u64, SystemTime>,
    /// Under the present snapshot.
    pub checked: RefCell<HashMap<Showing, Rc<Credential>>>,
}

impl Credential {
    pub fn of_key(key: &Arc<Key>) -> Rc<Self> {
        let (caller, grant) = (Caller::Key(key.id), Arc::new(key.grant.clone()));
        Rc::new(Self {
            caller,
            key: Some(Arc::clone(key)),
            grant,
            expires: key.expires,
            token: None,
        })
    }

    #[inline]
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= SystemTime::now())
    }

    /// Whether another token could have the scope. None gets more than its key.
    pub fn can_ask_for(&self, scope: &Scope) -> bool {
        let allows = |Key { grant, .. }: &Key| match scope {
            Scope::List(feature) => grant.list_view(*feature, true) != ListView::Denied,
            _ => grant.covers(scope),
        };
        self.token.is_some() && self.key.as_deref().is_none_or(allows)
    }
}

/// Whether a token's grant lets it use less than its key may or, with no key, its issuer can give.
pub fn is_narrowed(grant: &Grant, key: Option<&Key>, route: &Route) -> bool {
    let all = scopes::usual();
    let exceeds = |most: &Grant| {
        let usable = most.intersection(&all).0;
        usable.iter().any(|scope| !matches!(scope, Scope::List(_)) && !grant.covers(scope))
    };
    match (key, route.policy.issuer.as_deref().and_then(|issuer| issuer.scopes.as_ref())) {
        (Some(key), _) => exceeds(&key.grant),
        (None, Some(offered)) => offered.values().any(exceeds),
        (None, None) => exceeds(&all),
    }
}

/// `route` is `None` if there is no such server.
pub fn authenticate(
    worker: &Worker,
    routes: &Routes,
    (secret, address): (&[u8], IpAddr),
    route: Option<&Route>,
) -> Result<Rc<Credential>, Rebuff> {
    let kind = Bearer::classify(secret);
    let Some(seal) = routes.tokens.seal.as_ref().filter(|_| kind != Bearer::Neither) else {
        return check_key(worker, routes, secret, address);
    };
    let name = route.map(|route| (Digest::of(secret).0, route.name.clone()));
    let checked = &mut *routes.tokens.checked.borrow_mut();
    if let Some(known) =
        name.as_ref().and_then(|name| checked.get(name)).filter(|own| !own.has_expired())
    {
        return Ok(Rc::clone(known));
    }
    let credential = Rc::new(match kind {
        Bearer::BuiltIn => check_own_token(routes, seal, secret, route)?,
        _ => check_jwt(worker, routes, secret, route)?,
    });
    if checked.len() >= MAX_REMEMBERED_TOKENS {
        checked.clear();
    }
    checked.extend(name.map(|name| (name, Rc::clone(&credential))));
    Ok(credential)
}

/// A wrong secret is a guess only if it claims the id of a key that is not revoked.
pub fn check_key(
    worker: &Worker,
    routes: &Routes,
    secret: &[u8],
    address: IpAddr,
) -> Result<Rc<Credential>, Rebuff> {
    let (id, digest) = (KeyId::claimed_by(secret), Digest::of(secret));
    let key = routes.key(Caller::Key(id)).ok_or(Rebuff::Invalid(UNKNOWN_KEY))?;
    let is_right = key.digest == digest;
    worker.lockouts.note((id, address.into()), is_right, Instant::now).map_err(Rebuff::Locked)?;
    match is_right.then(|| routes.credential(id)).flatten() {
        None => Err(Rebuff::Invalid(UNKNOWN_KEY)),
        Some(credential) if credential.has_expired() => Err(Rebuff::Invalid(EXPIRED_KEY)),
        Some(credential) => Ok(credential),
    }
}

fn check_own_token(
    routes: &Routes,
    seal: &Seal,
    text: &[u8],
    route: Option<&Route>,
) -> Result<Credential, Rebuff> {
    let token = seal.open(text, SystemTime::now()).map_err(Rebuff::Invalid)?;
    if route.is_none_or(|route| route.name != token.server) {
        return Err(Rebuff::Invalid("the token is for another server"));
    }
    let of_key =
        routes.credential(token.key).filter(|_| !routes.tokens.revoked.contains_key(&token.family));
    let Credential { caller, key, grant, .. } = &*of_key.ok_or(Rebuff::Invalid(REVOKED_TOKEN))?;
    let grant = grant.intersection(&token.scopes);
    Ok(Credential {
        caller: *caller,
        key: key.clone(),
        token: Some(Token {
            scopes: scope_set(routes, &grant),
            asked: Asked::OfTheGateway(token.scopes),
            family: Some(token.family),
        }),
        grant: Arc::new(grant),
        expires: Some(token.expires),
    })
}

fn check_jwt(
    worker: &Worker,
    routes: &Routes,
    text: &[u8],
    route: Option<&Route>,
) -> Result<Credential, Rebuff> {
    let server = route.and_then(|route| Some((&route.name, route.policy.issuer.as_deref()?)));
    let (name, issuer) =
        server.ok_or(Rebuff::Invalid("this server takes no outside issuer's tokens"))?;
    let keys = routes.tokens.signing_keys.get(issuer.key_source()).cloned().unwrap_or_default();
    let verified =
        toolquay_oauth::verify(text, issuer, &keys, &urls_of(routes, name), SystemTime::now());
    let Verified { subject, grant, claimed, expires } = verified.map_err(|fault| match fault {
        Fault::UnknownKey => Rebuff::UnknownSigningKey,
        Fault::Invalid(cause) => Rebuff::Invalid(cause),
    })?;
    let caller = Caller::Subject(SubjectId::of(&routes.settings.secret, &issuer.url, &subject));
    worker.subjects.borrow_mut().push((caller, format!("{subject:.256}")));
    let token = Token {
        scopes: scope_set(routes, &grant),
        asked: Asked::OfAnIssuer(claimed),
        family: None,
    };
    Ok(Credential {
        caller,
        key: None,
        grant: Arc::new(grant),
        expires: Some(expires),
        token: Some(token),
    })
}

/// As the operator has them. A client's own `Host` could name any audience.
fn urls_of(routes: &Routes, name: &ServerName) -> Vec<String> {
    let Some(public) = &routes.settings.public_url else { return Vec::new() };
    let own_host = Url::parse(public).ok().and_then(|mut url| {
        url.set_host(Some(&format!("{name}.{}", routes.hosts.domain))).ok()?;
        Some(url.origin().ascii_serialization())
    });
    let prefixes = [format!("{public}/{name}")].into_iter().chain(own_host);
    prefixes.flat_map(|prefix| ["mcp", "sse"].map(|door| format!("{prefix}/{door}"))).collect()
}

/// Keyed, so that nobody can look for two grants that collide.
fn scope_set(routes: &Routes, grant: &Grant) -> ScopeSet {
    let text = serde_json::json!([routes.settings.secret, grant]).to_string();
    let Digest(digest) = Digest::of(text.as_bytes());
    ScopeSet(NonZeroU64::MIN | u64::from_le_bytes(std::array::from_fn(|at| digest[at])))
}
