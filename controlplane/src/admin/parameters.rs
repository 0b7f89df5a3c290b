//! Query parameters that a route does not take are refused: with `?dry_run=true` ignored, a change
//! would be made.

use std::collections::HashMap;
use std::sync::LazyLock;

use axum::extract::{MatchedPath, Request};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use url::form_urlencoded;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::ParameterIn;

use crate::Error;

/// By method and path, as `/openapi.json` describes them.
static KNOWN: LazyLock<HashMap<(Method, String), Vec<String>>> = LazyLock::new(|| {
    let mut known = HashMap::new();
    let paths = super::document().paths.paths.into_iter();
    for (path, item) in paths.filter(|(path, _)| path.starts_with("/v1/")) {
        for (method, operation) in [
            (Method::HEAD, item.get.clone()),
            (Method::GET, item.get),
            (Method::PUT, item.put),
            (Method::POST, item.post),
            (Method::PATCH, item.patch),
            (Method::DELETE, item.delete),
        ] {
            let Some(operation) = operation else { continue };
            let all = operation.parameters.into_iter().flatten();
            let names = all.filter_map(|own| match own {
                RefOr::T(own) if own.parameter_in == ParameterIn::Query => Some(own.name),
                _ => None,
            });
            known.insert((method, path.clone()), names.collect());
        }
    }
    known
});

pub(super) async fn refuse_unknown(
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    if let Some(query) = request.uri().query()
        && let Some(known) = KNOWN.get(&(request.method().clone(), route.as_str().to_owned()))
        && let Some((name, _)) = form_urlencoded::parse(query.as_bytes())
            .find(|(name, _)| !known.iter().any(|own| own == name))
    {
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        return Err(Error::Invalid(format!(
            "unknown query parameter `{name:.64}`; this request takes {known}"
        )));
    }
    Ok(next.run(request).await)
}
