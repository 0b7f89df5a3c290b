//! A sliding window: a log of the requests that were let through.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use toolquay_config::RateLimit;

/// Requests within this part of a window share an entry, and count for as long as the last of
/// them does. So the log is short whatever the limit, and errs only towards refusing.
const ENTRIES: u32 = 256;

#[derive(Default)]
pub struct Window {
    log: VecDeque<Entry>,
    requests: u32,
}

struct Entry {
    first: Instant,
    last: Instant,
    requests: u32,
}

impl Window {
    /// If a request must wait, says how long.
    #[inline]
    pub fn check(&mut self, limit: RateLimit, now: Instant) -> Result<(), Duration> {
        self.slide(limit.window, now);
        if self.requests < limit.requests {
            return Ok(());
        }
        // There may be more than the limit, if that has been lowered.
        let mut left = self.requests;
        let last_to_go = self.log.iter().find(|entry| {
            left -= entry.requests;
            left < limit.requests
        });
        Err(last_to_go.map_or(limit.window, |entry| entry.last + limit.window - now))
    }

    /// Counts a request that [`Self::check`] has passed.
    #[inline]
    pub fn count(&mut self, limit: RateLimit, now: Instant) {
        self.requests += 1;
        match self.log.back_mut().filter(|entry| (now - entry.first) * ENTRIES < limit.window) {
            Some(entry) => (entry.last, entry.requests) = (now, entry.requests + 1),
            None => self.log.push_back(Entry { first: now, last: now, requests: 1 }),
        }
    }

    /// Returns whether any request still counts.
    #[inline]
    pub fn slide(&mut self, window: Duration, now: Instant) -> bool {
        while let Some(entry) = self.log.pop_front_if(|entry| entry.last + window <= now) {
            self.requests -= entry.requests;
        }
        self.requests > 0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn it_agrees_with_a_full_log(
            requests in 1..40_u32,
            gaps in prop::collection::vec(prop_oneof![0..3_u64, 0..400_u64], 1..600),
        ) {
            let limit = RateLimit { requests, window: Duration::from_secs(1) };
            let slack = limit.window / ENTRIES;
            let (mut window, mut passed) = (Window::default(), Vec::<Instant>::new());
            let (mut now, mut promised) = (Instant::now(), None);
            for gap in gaps {
                now += Duration::from_millis(gap);
                let within = |span| passed.iter().filter(|at| now - **at < span).count();
                match window.check(limit, now) {
                    Ok(()) => {
                        prop_assert!(within(limit.window) < requests as usize);
                        prop_assert!(promised.take().is_none_or(|at| at <= now));
                        window.count(limit, now);
                        passed.push(now);
                    }
                    Err(wait) => {
                        prop_assert!(within(limit.window + slack) >= requests as usize);
                        // A refused request does not put the time off.
                        prop_assert_eq!(*promised.get_or_insert(now + wait), now + wait);
                    }
                }
                prop_assert!(window.log.len() <= ENTRIES as usize + 2);
            }
        }
    }
}
