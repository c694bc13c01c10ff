//! Finds a server that answers among all that DNS lists. A large domain has hundreds, and a
//! firewall may leave a cluster only a few.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

/// The best few servers are asked this far apart, so that as a rule only the first is.
const SLOW_PACE: Duration = Duration::from_millis(200);
const SLOW_COUNT: u32 = 5;
/// The others are asked this far apart, or closer if they would not fit in [`LONGEST_SPREAD`].
const FAST_PACE: Duration = Duration::from_millis(20);
const LONGEST_SPREAD: Duration = Duration::from_secs(7);
const LONGEST_SCAN: Duration = Duration::from_secs(11);
/// How long the better servers still get once a worse one has answered.
const GRACE: Duration = Duration::from_secs(1);

/// Starts `pings`, which are best first, one after another until one is answered. `favourite` is
/// the place of one to start at once. It gives the answers by place.
pub(super) async fn scan<T: Send + 'static>(
    pings: Vec<impl Future<Output = Option<T>> + Send + 'static>,
    favourite: Option<usize>,
) -> BTreeMap<usize, T> {
    let pace = FAST_PACE.min(LONGEST_SPREAD / pings.len().max(1) as u32);
    let mut is_pending = vec![true; pings.len()];
    let mut running = JoinSet::new();
    for (place, ping) in pings.into_iter().enumerate() {
        let turn = if favourite == Some(place) {
            0
        } else {
            place as u32
        };
        let delay = SLOW_PACE * turn.min(SLOW_COUNT) + pace * turn.saturating_sub(SLOW_COUNT);
        running.spawn(async move {
            sleep(delay).await;
            (place, ping.await)
        });
    }

    let mut answers = BTreeMap::new();
    let mut end = Instant::now() + LONGEST_SCAN;
    while let Ok(Some(Ok((place, answer)))) = timeout_at(end, running.join_next()).await {
        is_pending[place] = false;
        if let Some(answer) = answer {
            answers.insert(place, answer);
            end = end.min(Instant::now() + GRACE);
        }
        if let Some((&best, _)) = answers.first_key_value()
            && !is_pending[..best].contains(&true)
        {
            break;
        }
    }
    answers
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The places that answer in a scan of `count` servers. `latency` is `None` for a silent one.
    async fn answering(count: usize, latency: impl Fn(usize) -> Option<u64>) -> Vec<usize> {
        let ping = |latency: Option<u64>| async move {
            sleep(Duration::from_millis(latency.unwrap_or(3_600_000))).await;
            Some(())
        };
        let pings = (0..count).map(latency).map(ping).collect();
        scan(pings, None).await.into_keys().collect()
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_of_many_silent_servers_is_reached_in_bounded_time() {
        let began = Instant::now();
        let found = answering(1500, |place| (place == 1499).then_some(500)).await;
        assert_eq!(found, [1499]);
        assert!(answering(1500, |_| None).await.is_empty());
        assert!(began.elapsed() <= 2 * LONGEST_SCAN);
    }

    #[tokio::test(start_paused = true)]
    async fn the_best_server_ends_the_scan_and_may_be_slower_than_the_next() {
        assert_eq!(answering(60, |_| Some(10)).await, [0]);
        let found = answering(2, |place| Some([900, 10][place])).await;
        assert_eq!(found, [0, 1]);
    }
}
