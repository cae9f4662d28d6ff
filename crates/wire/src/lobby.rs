//! Bounds the connections that have not proved who they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// By order of arrival.
type Waiting = Arc<Mutex<BTreeMap<u64, CancellationToken>>>;

/// When it is full the oldest has to go, so connections that sit idle cannot keep a real client out.
pub struct Lobby {
    seats: usize,
    waiting: Waiting,
    arrivals: u64,
}

pub struct Seat {
    waiting: Waiting,
    arrival: u64,
    evicted: CancellationToken,
}

impl Lobby {
    pub fn new(seats: usize) -> Lobby {
        Lobby { seats, waiting: Arc::default(), arrivals: 0 }
    }

    pub fn enter(&mut self) -> Seat {
        self.arrivals += 1;
        let (mut waiting, evicted) = (self.waiting.lock(), CancellationToken::new());
        if waiting.len() >= self.seats {
            waiting.pop_first().inspect(|(_, oldest)| oldest.cancel());
        }
        waiting.insert(self.arrivals, evicted.clone());
        Seat { waiting: self.waiting.clone(), arrival: self.arrivals, evicted }
    }
}

impl Seat {
    /// `None` if the seat is taken away first.
    pub async fn during<T>(self, work: impl Future<Output = T>) -> Option<T> {
        self.evicted.run_until_cancelled(work).await
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.arrival);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_of_those_still_waiting_has_to_go() {
        let mut lobby = Lobby::new(2);
        let first = lobby.enter();
        drop(lobby.enter());
        let second = lobby.enter();
        assert!(!first.evicted.is_cancelled());
        let third = lobby.enter();
        assert_eq!([first, second, third].map(|seat| seat.evicted.is_cancelled()), [true, false, false]);
    }
}
