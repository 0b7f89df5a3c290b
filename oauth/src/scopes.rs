//! Scopes as OAuth writes them: words of printable ASCII, with spaces between.

use toolquay_config::{Grant, Scope};
use toolquay_protocol::Feature;

/// Of the scopes in one token, which travels with every request.
const MAX_BYTES: usize = 1024;

/// Of a `scope` parameter. Clients that step up repeat scopes that broader ones have replaced.
const MAX_REQUEST_BYTES: usize = 4 * MAX_BYTES;

/// All that a key can allow, without a wildcard. Clients start with it, since some cannot step up
/// while they hold a refresh token.
pub fn usual() -> Grant {
    Grant([Feature::Tools, Feature::Resources, Feature::Prompts].map(Scope::UseAny).into())
}

/// Our scopes in a `scope` parameter, or `None` if it has only others, such as `offline_access`.
pub fn requested(parameter: &str) -> Result<Option<Grant>, &'static str> {
    let too_many = "the scopes are too long for a token; ask for fewer and broader ones";
    if parameter.len() > MAX_REQUEST_BYTES {
        return Err(too_many);
    }
    let mut grant = Grant(Vec::new());
    let words = parameter.split(' ').filter(|word| is_word(word));
    words.filter_map(|word| word.parse().ok()).for_each(|scope| grant.add(scope));
    match spell(&grant).len() {
        0 => Ok(None),
        1..=MAX_BYTES => Ok(Some(grant)),
        _ => Err(too_many),
    }
}

pub fn spell(grant: &Grant) -> String {
    grant.0.iter().map(Scope::to_string).collect::<Vec<_>>().join(" ")
}

/// What to ask for in order to have `needed` as well as `held`. A target comes from a client, so
/// one that would not be read back as itself gives way to the broader scope.
pub(crate) fn extended(held: &Grant, needed: &Scope) -> Grant {
    let gather = |shape: fn(&Scope) -> Scope| {
        let mut grant = Grant(Vec::new());
        held.0.iter().chain([needed]).for_each(|scope| grant.add(shape(scope)));
        grant
    };
    let narrow =
        gather(|scope| if is_spellable(scope) { scope.clone() } else { scope.broadened() });
    if spell(&narrow).len() <= MAX_BYTES { narrow } else { gather(Scope::broadened) }
}

fn is_spellable(scope: &Scope) -> bool {
    let word = scope.to_string();
    is_word(&word) && word.parse::<Scope>().is_ok_and(|read| read == *scope)
}

/// RFC 6749's `scope-token`.
pub(crate) fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c != ' ' && crate::is_quotable(c))
}
