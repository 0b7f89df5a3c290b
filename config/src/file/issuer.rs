//! A server's `token_issuer`.

use super::node::{Fault, Member};
use crate::TokenIssuer;

pub(super) fn read(member: &Member) -> Result<TokenIssuer, Fault> {
    Err(member.fault("`token_issuer` is not supported in this version; remove it"))
}
