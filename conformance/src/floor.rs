//! The pass counts that each file of a corpus has reached, and must not fall below.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;

/// By a file's path within the corpora, such as `pg-regress/enum.slt`.
pub struct Floor(pub BTreeMap<String, usize>);

impl Floor {
    /// Each line of the file is a name and a count.
    pub fn read(path: &Path) -> anyhow::Result<Floor> {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let entry = |line: &str| {
            let entry = line.rsplit_once(' ').and_then(|(name, count)| Some((name.to_owned(), count.parse().ok()?)));
            entry.with_context(|| format!("{}: \"{line}\" is not a name and a count", path.display()))
        };
        text.lines().map(entry).collect::<anyhow::Result<_>>().map(Floor)
    }

    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        let text: String = self.0.iter().map(|(name, count)| format!("{name} {count}\n")).collect();
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    /// `file` lies under `corpora`.
    pub fn record(&mut self, corpora: &Path, file: &Path, passed: usize) -> anyhow::Result<()> {
        let name = file.strip_prefix(corpora).with_context(|| format!("{} is outside the corpora", file.display()))?;
        self.0.insert(name.display().to_string(), passed);
        Ok(())
    }
}
