//! Filtering a page of a list.

#![allow(clippy::unwrap_used)]

use toolquay_protocol::list::{Listing, Page};
use toolquay_protocol::{Id, Message, render};

fn reply(result: &str) -> Message<'static> {
    Message::parse(render::result(&Id::from(1), result).into(), None).unwrap()
}

#[test]
fn filtering_keeps_every_other_byte() {
    let kept = r#"{"name":"\u0061","n":123456789012345678901234567890}"#;
    let reply =
        reply(&format!(r#"{{"x":1e400,"tools":[{kept},{{"name":"b"}},{{}},7],"nextCursor":""}}"#));
    let page = Page::parse(Listing::Tools, &reply).unwrap();
    assert_eq!(page.next_cursor().as_deref(), Some(""));
    assert_eq!(
        page.filtered(|name| name == "a"),
        format!(r#"{{"x":1e400,"tools":[{kept}],"nextCursor":""}}"#)
    );
}

#[test]
fn a_repeated_array_cannot_carry_hidden_entries() {
    let reply = reply(r#"{"tools":[{"name":"secret"}],"tools":[]}"#);
    assert!(!Page::parse(Listing::Tools, &reply).unwrap().filtered(|_| false).contains("secret"));
}

#[test]
fn a_result_without_its_array_is_no_empty_list() {
    assert!(Page::parse(Listing::Prompts, &reply(r#"{"tools":[]}"#)).is_err());
}
