//! A server as a data plane sees it.

use serde::{Deserialize, Serialize};

use crate::{Auth, Digest, Environment, Isolation, Key, Policy, Recollections, Remote, ServerName};

/// It has none of a hosted server's command or secrets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub name: ServerName,
    pub policy: Policy,
    pub access: Access,
    pub remote: Option<Remote>,
    /// Changes whenever the server's running instances must be replaced.
    pub definition: Digest,
    /// Changes whenever a request that was let in before must be judged again.
    pub rules: Digest,
    pub recollections: Recollections,
    /// Whether it is tried with an empty home folder, so that any caller may see what it listed.
    pub is_tried_apart: bool,
}

impl Route {
    /// One that is open, and never changes.
    pub fn fixed(name: ServerName, policy: Policy, remote: Option<Remote>) -> Self {
        let constant = Digest::of(&[]);
        Self {
            name,
            policy,
            access: Access::Open,
            remote,
            definition: constant,
            rules: constant,
            recollections: Recollections::default(),
            is_tried_apart: false,
        }
    }

    /// Whether the key, if it is in force, can use this server.
    pub fn check_key(&self, key: &Key) -> Result<(), String> {
        let name = &self.name;
        if !key.covers(name) {
            return Err(format!("the key does not cover the server `{name}`"));
        }
        let checked = self.check_caller(key.operator, key.credentials.as_ref());
        checked.map_err(|cause| format!("the key cannot use `{name}`: {cause}"))
    }

    /// Whether a caller with these credentials of its own, or with none, can be served.
    pub fn check_caller(&self, is_operator: bool, own: Option<&Environment>) -> Result<(), String> {
        if self.access == Access::OperatorOnly && !is_operator {
            return Err(
                "it serves only the operator's keys: this host has neither namespaces nor Landlock"
                    .into(),
            );
        }
        let none = Environment::new();
        let lacks = |name| !own.unwrap_or(&none).contains_key(name);
        match self.remote.iter().flat_map(Remote::credential_names).find(|name| lacks(*name)) {
            Some(name) => Err(format!("it needs the caller's own {name}, from `key create --env`")),
            // The caller would act with someone else's account, and not know it.
            None if own.is_some()
                && (self.policy.isolation == Isolation::Shared || self.is_keyless()) =>
            {
                Err("its callers share one instance, which cannot have one caller's credentials"
                    .into())
            }
            None => Ok(()),
        }
    }

    /// A server that takes no key cannot be kept to the operator's.
    pub fn is_keyless(&self) -> bool {
        self.policy.auth == Auth::None && self.access != Access::OperatorOnly
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Open,
    /// This host cannot hide the gateway's files from the server.
    OperatorOnly,
    Disabled(String),
}
