//! A value that is renewed in the background, so that a slow or failed renewal costs nobody the old
//! one.

use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::Failure;
use tokio::sync::watch;
use tokio::time::Instant;

/// A renewal that has not ended after this long no longer keeps the next from beginning.
const LONGEST_RENEWAL: Duration = Duration::from_mins(3);
/// The outcome of a renewal that is dropped before its end.
const NOT_RUN: &str = "a background task could not run; raise the task limit";

pub(crate) struct Renewed<T>(watch::Sender<State<T>>);

struct State<T> {
    value: Option<Arc<T>>,
    progress: Progress,
}

enum Progress {
    NeverTried,
    UnderWay(Instant),
    Ended(Instant, Result<(), Failure>),
}

/// The right to renew the value. Dropping it counts as a failure.
pub(crate) struct Renewal<T> {
    state: watch::Sender<State<T>>,
    outcome: Result<Arc<T>, Failure>,
}

impl<T> Renewed<T> {
    pub(crate) fn new(value: Option<T>) -> Self {
        let value = value.map(Arc::new);
        let progress = Progress::NeverTried;
        Self(watch::Sender::new(State { value, progress }))
    }

    pub(crate) fn get(&self) -> Option<Arc<T>> {
        self.0.borrow().value.clone()
    }

    pub(crate) fn forget(&self) {
        self.0.send_modify(|state| state.value = None);
    }

    /// Begins a renewal, unless one is under way or ended less than `pause` ago.
    pub(crate) fn begin(&self, pause: Duration) -> Option<Renewal<T>> {
        let has_begun = self.0.send_if_modified(|state| {
            let is_due = match &state.progress {
                Progress::NeverTried => true,
                Progress::UnderWay(began) => began.elapsed() >= LONGEST_RENEWAL,
                Progress::Ended(time, _) => time.elapsed() >= pause,
            };
            if is_due {
                state.progress = Progress::UnderWay(Instant::now());
            }
            is_due
        });
        has_begun.then(|| Renewal {
            state: self.0.clone(),
            outcome: Err(Failure::busy(NOT_RUN)),
        })
    }

    /// Waits for the renewal under way, if there is one, and gives the outcome of the last.
    pub(crate) async fn outcome(&self) -> Result<Arc<T>, Failure> {
        let mut news = self.0.subscribe();
        let is_over = |state: &State<T>| !matches!(state.progress, Progress::UnderWay(_));
        let state = news.wait_for(is_over).await.expect("this holds a sender");
        match (&state.progress, &state.value) {
            (Progress::Ended(_, Err(failure)), _) => Err(failure.clone()),
            (_, Some(value)) => Ok(value.clone()),
            (_, None) => Err(Failure::busy(
                "what was just renewed has been refused; try again",
            )),
        }
    }
}

impl<T> Renewal<T> {
    /// Replaces the value or, after a failure, leaves the old one.
    pub(crate) fn end(mut self, outcome: Result<T, Failure>) {
        self.outcome = outcome.map(Arc::new);
    }
}

impl<T> Drop for Renewal<T> {
    fn drop(&mut self) {
        self.state.send_modify(|state| {
            if let Ok(value) = &self.outcome {
                state.value = Some(value.clone());
            }
            state.progress = Progress::Ended(Instant::now(), self.outcome.clone().map(drop));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_renewal_runs_at_a_time_and_a_failed_one_keeps_the_value() {
        let number = Renewed::new(Some(1));
        let renewal = number.begin(Duration::ZERO).unwrap();
        assert!(number.begin(Duration::ZERO).is_none());
        renewal.end(Err(Failure::busy("silent")));
        assert_eq!(number.outcome().await.unwrap_err().message, "silent");
        assert_eq!(number.get().as_deref(), Some(&1));

        assert!(number.begin(Duration::from_secs(3600)).is_none());
        drop(number.begin(Duration::ZERO).unwrap());
        number.begin(Duration::ZERO).unwrap().end(Ok(2));
        assert_eq!(*number.outcome().await.unwrap(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_that_never_ends_gives_way_to_the_next() {
        let number = Renewed::new(None);
        let _stuck = number.begin(Duration::ZERO).unwrap();
        tokio::time::advance(LONGEST_RENEWAL).await;
        number.begin(Duration::ZERO).unwrap().end(Ok(2));
        assert_eq!(*number.outcome().await.unwrap(), 2);
    }
}
