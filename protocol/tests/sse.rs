//! Reading server-sent events.

#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use toolquay_protocol::sse::{Decoder, Received, TooLong};

fn decode(stream: &[u8], step: usize, limit: usize) -> Result<(Vec<Received>, Decoder), TooLong> {
    let (mut decoder, mut events) = (Decoder::default(), Vec::new());
    for mut piece in stream.chunks(step) {
        while let Some(event) = decoder.next(&mut piece, limit)? {
            events.push(event);
        }
        assert!(decoder.held_bytes() <= limit + "data: ".len());
    }
    Ok((events, decoder))
}

#[test]
fn only_a_whole_event_moves_the_place_to_resume_from() {
    let stream = "\u{feff}event: endpoint\ndata: /a\n\nid: 1\nretry: 20\ndata:\n\nevent: ping\ndata: x\n\nid: 2\ndata: half";
    let (events, decoder) = decode(stream.as_bytes(), 7, 100).unwrap();
    assert_eq!(events, [Received::Endpoint(b"/a".into())]);
    assert_eq!((decoder.last_id.unwrap(), decoder.retry.unwrap().as_millis()), (b"1".into(), 20));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn events_do_not_depend_on_line_endings_or_on_where_reads_end(
        messages in prop::collection::vec(prop::collection::vec("[a€:][a€: ]{0,5}", 1..3), 0..5),
        ending in select(&["\n", "\r", "\r\n"][..]),
        field in select(&["data:", "data: ", ": note\ndata: ", "event: message\ndata:"][..]),
        step in 1..20_usize,
    ) {
        let event = |lines: &Vec<String>| lines.iter().map(|line| format!("{field}{line}\n")).collect::<String>() + "\n";
        let stream = messages.iter().map(event).collect::<String>().replace('\n', ending);
        let expected: Vec<_> = messages.iter().map(|lines| Received::Message(lines.join("\n").into())).collect();
        prop_assert_eq!(decode(stream.as_bytes(), step, 100).unwrap().0, expected);
    }

    #[test]
    fn no_stream_holds_more_than_the_limit(stream in "(data|id|event|:| |x|\r|\n){0,60}", step in 1..20_usize) {
        let whole = decode(stream.as_bytes(), 1000, 8).map(|(events, _)| events);
        prop_assert_eq!(decode(stream.as_bytes(), step, 8).map(|(events, _)| events), whole);
    }
}
