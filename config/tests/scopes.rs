//! The scope grammar.

#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use toolquay_config::{Grant, ListView, Scope};
use toolquay_protocol::Feature::{self, Prompts, Resources, Tools};

fn grant(scopes: &str) -> Grant {
    Grant(scopes.split(' ').map(|scope| scope.parse().unwrap()).collect())
}

#[test]
fn each_scope_allows_exactly_what_it_says() {
    let uses = [
        (Tools, "get"),
        (Tools, "get_all"),
        (Prompts, "get"),
        (Resources, "a://b/c"),
        (Resources, "a://b/../c"),
    ];
    for (scope, expected) in [
        ("*", "11111"),
        ("tools:*", "11000"),
        ("tools:list", "00000"),
        ("tools:call", "11000"),
        ("tools:call:get", "10000"),
        ("tools:call:get_*", "01000"),
        ("tools:call:GET", "00000"),
        ("prompts:*", "00100"),
        ("prompts:get", "00100"),
        ("prompts:get:g*", "00100"),
        ("resources:*", "00011"),
        ("resources:read", "00011"),
        ("resources:read:a://b/*", "00010"),
        ("resources:read:a://b/../c", "00001"),
    ] {
        let allowed = uses
            .map(|(feature, target)| u8::from(grant(scope).allows(feature, target)).to_string());
        assert_eq!(allowed.concat(), expected, "{scope}");
    }
}

#[test]
fn a_list_shows_what_the_key_may_use() {
    use ListView::{Denied, Usable, Whole};
    for (scopes, filtered, unfiltered) in [
        ("tools:call", Whole, Whole),
        ("tools:list", Whole, Whole),
        ("tools:list prompts:get:a", Whole, Whole),
        ("tools:list tools:call:a", Usable, Whole),
        ("tools:call:a", Usable, Usable),
        ("prompts:*", Denied, Denied),
    ] {
        assert_eq!(
            [true, false].map(|filter| grant(scopes).list_view(Tools, filter)),
            [filtered, unfiltered],
            "{scopes}"
        );
    }
}

#[test]
fn malformed_scopes_are_refused() {
    for scope in [
        "",
        "tools",
        "Tools:list",
        "tools:",
        "tools:read",
        "tools:list:a",
        "tools:*:a",
        "tools:call:",
        "tools:call:*a",
        "tools:call:a**",
        "tools:call: a",
        "tools:call:a,tools:call:b",
        "*:list",
    ] {
        assert!(scope.parse::<Scope>().is_err(), "{scope}");
    }
}

#[test]
fn an_intersection_keeps_as_much_of_a_list_as_it_can() {
    for (one, other, both) in [
        ("*", "*", "*"),
        ("tools:call", "tools:list", "tools:list"),
        ("tools:call prompts:get", "tools:list tools:call:a", "tools:call:a tools:list"),
        ("tools:call:a*", "tools:call:ab* tools:call:b", "tools:call:ab*"),
    ] {
        assert_eq!(grant(one).intersection(&grant(other)), grant(both), "{one} and {other}");
    }
}

fn any_grant() -> impl Strategy<Value = Grant> {
    let scope = prop_oneof![
        1 => "\\*|(tools|resources):\\*|tools:call|resources:read",
        2 => "(tools|resources):list",
        6 => "(tools:call|resources:read):(\\*|[a/.]{1,2}\\*?)",
    ];
    prop::collection::vec(scope.prop_map(|text| text.parse().unwrap()), 0..5).prop_map(Grant)
}

/// Every target that those grants can tell apart.
fn targets() -> Vec<String> {
    let longer = |stems: &[String]| -> Vec<_> {
        stems
            .iter()
            .flat_map(|stem| ["", "a", "/", "."].map(|end| format!("{stem}{end}")))
            .collect()
    };
    longer(&longer(&longer(&[String::new()])))
}

fn shows(grant: &Grant, feature: Feature, filter: bool, entry: &str) -> bool {
    match grant.list_view(feature, filter) {
        ListView::Denied => false,
        ListView::Usable if feature == Resources => grant.allows_some_expansion(entry),
        ListView::Usable => grant.allows(feature, entry),
        ListView::Whole => true,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_intersection_allows_what_both_do_and_shows_no_more(one in any_grant(), other in any_grant(), feature in select(&[Tools, Resources]), filter: bool) {
        let both = one.intersection(&other);
        for target in targets() {
            let allows = |grant: &Grant| grant.allows(feature, &target);
            prop_assert_eq!(allows(&both), allows(&one) && allows(&other), "{}", target);
            for entry in [format!("{target}{{x}}"), target] {
                let shows = |grant| shows(grant, feature, filter, &entry);
                prop_assert!(!shows(&both) || (shows(&one) && shows(&other)), "{}", entry);
            }
        }
    }

    #[test]
    fn dropping_covered_scopes_changes_nothing(given in any_grant(), feature in select(&[Tools, Resources]), filter: bool) {
        let mut short = Grant(Vec::new());
        given.0.iter().for_each(|scope| short.add(scope.clone()));
        prop_assert_eq!(short.list_view(feature, filter), given.list_view(feature, filter));
        for target in targets() {
            prop_assert_eq!(short.allows(feature, &target), given.allows(feature, &target));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_scope_is_stored_as_it_was_typed(text in "(\\*|tools|resources|prompts)(:(\\*|list|call|read|get))?(:[a:*/é ]{0,5})?") {
        if let Ok(scope) = text.parse::<Scope>() {
            prop_assert_eq!(scope.to_string(), text);
        }
    }

    #[test]
    fn no_encoding_of_a_dot_segment_matches_a_wildcard(tail in "([a-z]{1,3}/)?(\\.|%2[eE]|%252e){1,2}((/|\\\\|%2[fF]|%5c)[a-z]{0,3})?") {
        let uri = format!("file:///docs/{tail}");
        prop_assert!(!grant("resources:read:file:///docs/*").allows(Resources, &uri));
    }
}
