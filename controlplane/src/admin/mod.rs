//! The admin API over HTTP. Every request needs the admin token; a caller's key is no use here.
//! A git host's webhook alone has none, and signs its requests instead.

mod deployments;
mod extract;
mod failure;
mod gateway;
mod keys;
mod listener;
mod lobby;
mod parameters;
mod servers;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Json, Router};
use toolquay_config::{Digest, HostPolicy};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use self::failure::failure;
pub use self::listener::Listener;
use self::lobby::Seat;
use crate::api::{Failure, JoinToken};
use crate::{ControlPlane, Error};

type Plane = State<Arc<ControlPlane>>;
type Routes = OpenApiRouter<Arc<ControlPlane>>;
type Reply<T> = Result<Json<T>, Error>;

pub struct Guard {
    pub token: Digest,
    /// It opens `/metrics` alone.
    pub metrics_token: Digest,
    pub hosts: HostPolicy,
}

pub async fn serve(listener: Listener, plane: Arc<ControlPlane>, guard: Guard) {
    let join_token = JoinToken { token: listener.link.identity.token.to_string() };
    let strict = |routes: Routes| {
        Router::from(routes).route_layer(middleware::from_fn(parameters::refuse_unknown))
    };
    let router = strict(guarded())
        .layer(Extension(join_token))
        .fallback(async || Error::NotFound("no such URL; see /openapi.json".into()))
        .layer(middleware::from_fn_with_state(Arc::new(guard), authorize))
        .merge(strict(open()))
        .route("/openapi.json", get(async || Json(document())))
        .layer(middleware::map_response(failure::give_shape))
        .with_state(plane);
    listener.serve(router).await;
}

fn guarded() -> Routes {
    gateway::routes().merge(servers::routes()).merge(deployments::routes()).merge(keys::routes())
}

fn open() -> Routes {
    gateway::health().merge(deployments::push_route())
}

/// Made from the same routes that serve.
fn document() -> OpenApi {
    #[derive(utoipa::OpenApi)]
    #[openapi(components(schemas(Failure)))]
    struct Errors;

    let mut document = guarded().merge(open()).into_openapi();
    document.merge(<Errors as utoipa::OpenApi>::openapi());
    document.info = Info::new("Toolquay admin API", env!("CARGO_PKG_VERSION"));
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("admin_token", bearer);
    document.security = Some(vec![SecurityRequirement::new("admin_token", [""; 0])]);

    let error = Content::new(Some(Ref::from_schema_name("Failure")));
    let error =
        ResponseBuilder::new().description("An error").content("application/json", error).build();
    for item in document.paths.paths.values_mut() {
        let all = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        for operation in all.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    document
}

async fn authorize(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let value = |name| headers.get(name).map(HeaderValue::as_bytes);
    if let Err(cause) =
        guard.hosts.check(value(header::HOST).unwrap_or_default(), value(header::ORIGIN))
    {
        return failure(StatusCode::FORBIDDEN, &cause);
    }
    let token =
        value(header::AUTHORIZATION).and_then(toolquay_config::bearer_token).map(Digest::of);
    let is_scrape = request.uri().path() == "/metrics" && token == Some(guard.metrics_token);
    if token != Some(guard.token) && !is_scrape {
        return failure(StatusCode::UNAUTHORIZED, &"the admin token is missing or wrong");
    }
    if let Some(seat) = request.extensions().get::<Arc<Seat>>().filter(|_| !is_scrape) {
        seat.leave();
    }
    let (method, uri) = (request.method().clone(), request.uri().clone());
    // Shaped here already, so that the status in the log is the one that is sent.
    let response = failure::give_shape(next.run(request).await).await;
    if !method.is_safe() {
        tracing::info!(%method, path = uri.path(), status = response.status().as_u16(), "admin request");
    }
    response
}

/// A handler is dropped when its client leaves, which could leave a change stored but not in force.
async fn to_the_end<T: Send + 'static>(change: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(change).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
