//! What a person sees. The templates escape everything but the style sheet.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use toolquay_config::web::WebResponse;
use toolquay_config::{Digest, Grant, Scope, ServerName};
use toolquay_oauth::paths;
use toolquay_protocol::Feature;
use url::Url;

use super::redirect::Destination;
use super::reply::{self, Refusal};

const STYLE: &str = include_str!("page.css");

pub(super) struct Consent<'a> {
    pub origin: &'a str,
    pub client_name: &'a str,
    /// The host of its metadata document, which is all that can be known of a client.
    pub publisher: Option<&'a str>,
    pub destination: Destination<'a>,
    /// `None` lets the person name one.
    pub server: Option<&'a ServerName>,
    pub named_server: Option<&'a str>,
    pub scopes: &'a Grant,
    pub carried: Vec<(&'static str, &'a str)>,
    /// Why the last try failed.
    pub refusal: Option<Refusal>,
}

pub(super) fn consent(consent: &Consent) -> WebResponse {
    let Consent { client_name, refusal, .. } = consent;
    let content = html! {
        p.gateway { "Toolquay at " (consent.origin) }
        h1 {
            "Let this client use "
            @match consent.server { Some(server) => (server), None => "a server" } "?"
        }
        dl {
            dt { "Client" }
            dd {
                bdi { @if client_name.is_empty() { "No name given" } @else { (client_name) } }
                @match consent.publisher {
                    Some(host) => small { "As named by " strong { (host) } },
                    None => small.caution { "Unverified: any client can choose this name" },
                }
            }
            dt { "Access goes to" }
            dd { (destination(&consent.destination)) }
            dt { "It asks to" }
            dd {
                ul { @for scope in &consent.scopes.0 { li { (meaning(scope)) " " code { (scope) } } } }
                small { "It gets no more than your key allows." }
            }
        }
        (form(consent))
    };
    page(refusal.as_ref().map_or(200, Refusal::status), "Allow access", &content)
}

fn form(consent: &Consent) -> Markup {
    let has_failed = consent.refusal.is_some();
    html! {
        form method="post" action=(paths::AUTHORIZE) {
            @for (name, value) in &consent.carried { input type="hidden" name=(name) value=(value); }
            @if let Some(refusal) = &consent.refusal { (alert(refusal)) }
            @if consent.server.is_none() {
                label for="server" { "Server" }
                input #server name="server" value=[consent.named_server] autocapitalize="none"
                    autocomplete="off" spellcheck="false" aria-describedby="server-hint";
                small #server-hint { "Leave it empty if your key is for one server." }
            }
            label for="key" { "Your key" }
            input #key name="key" type="password" required autocomplete="current-password"
                autofocus[has_failed]
                aria-describedby=(if has_failed { "cause key-hint" } else { "key-hint" });
            small #key-hint { "The client never sees it. Go on only if you just asked to connect." }
            // Enter presses the first.
            div.buttons {
                button.primary { "Allow" }
                button name="deny" value="1" formnovalidate { "Deny" }
            }
        }
    }
}

/// `way_back` tells the client, if the person chooses to.
pub(super) fn refusal(refusal: &Refusal, way_back: Option<(&Url, &Destination)>) -> WebResponse {
    let content = html! {
        p.gateway { "Toolquay" }
        h1 { "This client cannot connect" }
        (alert(refusal))
        p { "Nothing was shared with it. The error is " code { (refusal.code) } "." }
        @if let Some((url, to)) = way_back {
            p { a href=(url) { "Return to the client" } ": " (destination(to)) }
        }
    };
    page(refusal.status(), "Cannot connect", &content)
}

/// A cause as a sentence, with what it has between backticks as code.
fn alert(refusal: &Refusal) -> Markup {
    let mut cause = refusal.cause.trim_end_matches('.').to_owned();
    if let Some(first) = cause.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    html! {
        p #cause role="alert" {
            @for (at, part) in cause.split('`').enumerate() {
                @if at % 2 == 1 { code { (part) } } @else { (part) }
            }
            "."
        }
    }
}

fn destination(destination: &Destination) -> Markup {
    html! {
        @match destination {
            Destination::Web(host) => strong { (host) },
            Destination::Loopback(host) => { strong { (host) } small { "A program on this computer" } },
            Destination::App(scheme) => { "The app that opens " strong { (scheme) ":" } " links" },
        }
    }
}

fn meaning(scope: &Scope) -> String {
    let words = |feature: &Feature| match feature {
        Feature::Tools => ("Call", "tool"),
        Feature::Resources => ("Read", "resource"),
        Feature::Prompts => ("Get", "prompt"),
    };
    let say = |amount, feature, plural| {
        let (verb, noun) = words(feature);
        format!("{verb} {amount} {noun}{plural}")
    };
    match scope {
        Scope::Everything => "Do everything".into(),
        Scope::All(feature) | Scope::UseAny(feature) => say("any", feature, ""),
        Scope::UseOne(feature, _) => say("one", feature, ""),
        Scope::UsePrefixed(feature, _) => say("all matching", feature, "s"),
        Scope::List(feature) => format!("List the {}s", words(feature).1),
    }
}

fn page(status: u16, title: &str, content: &Markup) -> WebResponse {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Toolquay" }
                style { (PreEscaped(STYLE)) }
            }
            body { main { (content) } }
        }
    };
    // It has no `form-action`, which Chromium applies to every redirect that follows the post.
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{}'; base-uri 'none'; frame-ancestors 'none'",
        STANDARD.encode(Digest::of(STYLE.as_bytes()).0)
    );
    let headers = [
        ("content-type", "text/html; charset=utf-8"),
        ("content-security-policy", &policy),
        ("x-frame-options", "DENY"),
        // Under `no-referrer` the post's Origin would be `null`.
        ("referrer-policy", "same-origin"),
    ];
    reply::new(status, &headers, document.into_string())
}
