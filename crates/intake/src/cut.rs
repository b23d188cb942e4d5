//! Takes only the start of a sample that is longer than an input may be, as AFL++ does with `-G`.

use std::fs::{self, File};
use std::io::{self, Read};

use crate::Intake;

impl Intake {
    /// Puts a copy of its first `limit` bytes in the place of each longer sample.
    pub fn cut_samples(&mut self, limit: u64) -> io::Result<()> {
        let is_long = |path: &&mut _| fs::metadata(path).is_ok_and(|file| file.len() > limit);
        let long = Vec::from_iter(self.samples.iter_mut().filter(is_long));
        let count = long.len();
        if count == 0 {
            return Ok(());
        }
        let starts = self.starts.insert(tempfile::tempdir()?);
        for (number, path) in long.into_iter().enumerate() {
            // The name stays, for its extension and for the queue.
            let folder = starts.path().join(number.to_string());
            let copy = folder.join(path.file_name().unwrap_or_default());
            fs::create_dir(folder)?;
            io::copy(&mut File::open(&*path)?.take(limit), &mut File::create_new(&copy)?)?;
            *path = copy;
        }
        self.note(format!("taking only the first {limit} bytes (-G) of {count} of the samples"));
        Ok(())
    }
}
