//! Wrong guesses at a key lock it for the address that they came from.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use toolquay_config::KeyId;

use super::Network;

const GUESSES: u8 = 5;
/// A shorter run of guesses is forgotten after as long.
const LOCK: Duration = Duration::from_secs(15 * 60);
/// Past this, the entry that would expire first goes.
const MAX_ENTRIES: usize = 1 << 16;
const BUCKETS: usize = 4096;

type Attempt = (KeyId, Network);

/// All workers share it, but a key that nobody has guessed at takes no lock.
pub struct Lockouts {
    table: Mutex<Table>,
    /// How many entries there are for the keys of each hash.
    suspicions: Box<[AtomicU32]>,
    hasher: RandomState,
}

#[derive(Default)]
struct Table {
    /// Guesses in a row, and until when they count.
    entries: HashMap<Attempt, (u8, Instant)>,
    by_expiry: BTreeSet<(Instant, Attempt)>,
}

impl Default for Lockouts {
    fn default() -> Self {
        let suspicions = (0..BUCKETS).map(|_| AtomicU32::new(0)).collect();
        Self { table: Mutex::default(), suspicions, hasher: RandomState::default() }
    }
}

impl Lockouts {
    #[inline]
    pub fn is_suspected(&self, key: KeyId) -> bool {
        self.suspicion(key).load(Relaxed) > 0
    }

    /// Takes note of a key that was presented. If it is locked, whether it was right or not, says
    /// for how long.
    pub fn note(
        &self,
        attempt: Attempt,
        is_right: bool,
        now: impl FnOnce() -> Instant,
    ) -> Result<(), Duration> {
        if is_right && !self.is_suspected(attempt.0) {
            return Ok(());
        }
        let (mut table, now) = (self.table(), now());
        while let Some(&(until, oldest)) = table.by_expiry.first()
            && (until <= now || table.entries.len() > MAX_ENTRIES)
        {
            self.remove(&mut table, oldest);
        }
        if let Some((GUESSES, until)) = table.entries.get(&attempt) {
            return Err(until.saturating_duration_since(now));
        }
        let guesses = self.remove(&mut table, attempt) + 1;
        if !is_right {
            self.suspicion(attempt.0).fetch_add(1, Relaxed);
            table.entries.insert(attempt, (guesses, now + LOCK));
            table.by_expiry.insert((now + LOCK, attempt));
            if guesses == GUESSES {
                let (key, address) = attempt;
                tracing::warn!(%key, %address, "a key is locked for an address, after wrong guesses");
            }
        }
        Ok(())
    }

    /// Returns the guesses that it had.
    fn remove(&self, table: &mut Table, attempt: Attempt) -> u8 {
        let Some((guesses, until)) = table.entries.remove(&attempt) else { return 0 };
        table.by_expiry.remove(&(until, attempt));
        self.suspicion(attempt.0).fetch_sub(1, Relaxed);
        guesses
    }

    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "any bits of a hash will do")]
    fn suspicion(&self, key: KeyId) -> &AtomicU32 {
        &self.suspicions[self.hasher.hash_one(u64::from_ne_bytes(key.0)) as usize % BUCKETS]
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use super::*;

    const KEY: KeyId = KeyId(*b"aaaaaaaa");

    fn from(address: &str) -> Attempt {
        (KEY, address.parse::<IpAddr>().unwrap().into())
    }

    #[test]
    fn five_guesses_in_a_row_lock_one_network_out_for_15_minutes() {
        let (lockouts, start) = (Lockouts::default(), Instant::now());
        let note =
            |address, is_right, after| lockouts.note(from(address), is_right, || start + after);
        for is_right in [false, false, false, false, true, false, false, false, false, false] {
            assert_eq!(note("2001:db8::1", is_right, Duration::ZERO), Ok(()));
        }
        let minute = Duration::from_secs(60);
        for is_right in [true, false, true] {
            assert_eq!(note("2001:db8::2", is_right, 14 * minute), Err(minute));
        }
        assert_eq!(note("2001:db8:0:1::1", true, 14 * minute), Ok(()));
        assert_eq!(note("2001:db8::1", true, 15 * minute), Ok(()));
        assert!(!lockouts.is_suspected(KEY));
    }

    #[test]
    fn the_table_is_bounded() {
        let lockouts = Lockouts::default();
        for address in 0..2 * u32::try_from(MAX_ENTRIES).unwrap() {
            let address = IpAddr::from(Ipv4Addr::from_bits(address));
            assert_eq!(lockouts.note((KEY, address.into()), false, Instant::now), Ok(()));
        }
        assert_eq!(lockouts.table().entries.len(), MAX_ENTRIES + 1);
    }
}
