use std::time::{Duration, Instant};

use bytesize::ByteSize;

const INTERVAL: Duration = Duration::from_secs(1);

/// Prints a line to standard error every second or so.
pub(crate) struct Progress {
    verb: &'static str,
    done: u64,
    /// It may be an estimate.
    total: u64,
    printed: Instant,
}

impl Progress {
    pub fn new(verb: &'static str, total: u64) -> Progress {
        Progress { verb, done: 0, total, printed: Instant::now() }
    }

    pub fn advance(&mut self, bytes: u64) {
        self.done += bytes;
        if self.printed.elapsed() >= INTERVAL {
            self.printed = Instant::now();
            let share =
                if self.done < self.total { format!(" ({}%)", 100 * self.done / self.total) } else { String::new() };
            eprintln!("{} {}{share}", self.verb, ByteSize(self.done));
        }
    }
}
