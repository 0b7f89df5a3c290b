//! When to restart a server that keeps exiting.

use std::time::Duration;

use toolquay_config::link::Next;

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A run this long shows that the server works.
const HEALTHY_UPTIME: Duration = Duration::from_secs(60);
const RENEWAL: Duration = Duration::from_secs(300);

pub(super) struct RestartBudget {
    allowed: u32,
    used: u32,
}

impl RestartBudget {
    pub fn new(allowed: u32) -> Self {
        Self { allowed, used: 0 }
    }

    /// Accounts for a run that ended after `uptime`.
    pub fn after_exit(&mut self, uptime: Duration) -> Next {
        if uptime >= HEALTHY_UPTIME {
            self.used = 0;
        }
        if self.used == self.allowed {
            self.used = 0;
            return Next::Renewal(RENEWAL);
        }
        let delay = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(self.used));
        self.used += 1;
        Next::Restart(delay.min(LONGEST_DELAY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restart(seconds: u64) -> Next {
        Next::Restart(Duration::from_secs(seconds))
    }

    #[test]
    fn delays_double_to_thirty_seconds_until_the_budget_is_spent_and_renewed() {
        let mut budget = RestartBudget::new(10);
        for _ in 0..2 {
            for seconds in [1, 2, 4, 8, 16, 30, 30, 30, 30, 30] {
                assert_eq!(budget.after_exit(Duration::from_secs(59)), restart(seconds));
            }
            assert_eq!(budget.after_exit(Duration::ZERO), Next::Renewal(Duration::from_secs(300)));
        }
    }

    #[test]
    fn a_minute_of_uptime_resets_the_budget() {
        let mut budget = RestartBudget::new(2);
        budget.after_exit(Duration::ZERO);
        budget.after_exit(Duration::ZERO);
        assert_eq!(budget.after_exit(Duration::from_secs(60)), restart(1));
    }
}
