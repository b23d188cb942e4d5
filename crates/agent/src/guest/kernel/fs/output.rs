//! Standard output and standard error, which are regular files. Only their sizes are kept, unless
//! someone will read them.

use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;

impl Kernel {
    /// The host may ask for the bytes, and Wine reads the start of a file that it has written.
    pub fn keeps_output(&self) -> bool {
        job().keep_output != 0 || self.process.memory.is_windows
    }

    /// How far `offset` lies behind what was written before the snapshot, which cannot be changed.
    fn place_in_output(&self, stream: u8, offset: u64) -> Result<usize> {
        let before = self.files.at_first_snapshot().output_sizes[usize::from(stream)];
        Ok(offset.checked_sub(before).ok_or(Stop::Unsupported)? as usize)
    }

    pub fn write_output(&mut self, stream: u8, at: u64, from: u64, length: u64) -> Result {
        let end = at.saturating_add(length);
        self.resize_output(stream, end.max(self.files.output_sizes[usize::from(stream)]))?;
        let start = self.place_in_output(stream, at)?;
        if self.keeps_output() {
            let bytes = self.process.memory.bytes(from, length)?;
            let output = &mut Host.output[usize::from(stream)];
            let room = output.bytes.get_mut(start..).unwrap_or_default();
            let kept = room.len().min(length as usize);
            room[..kept].copy_from_slice(&bytes[..kept]);
        }
        Ok(())
    }

    pub fn read_output(&mut self, stream: u8, at: u64, to: u64, length: u64) -> Result<u64> {
        let length = length.min(self.files.output_sizes[usize::from(stream)].saturating_sub(at));
        if length > 0 {
            let start = self.place_in_output(stream, at)?;
            let range = start..start + length as usize;
            unsupported_if(!self.keeps_output() || range.end > MAX_OUTPUT)?;
            self.process.memory.write_bytes(to, &Host.output[usize::from(stream)].bytes[range])?;
        }
        Ok(length)
    }

    pub fn resize_output(&mut self, stream: u8, size: u64) -> Result {
        unsupported_if(size > self.process.soft_limit(RLIMIT_FSIZE))?;
        let old = core::mem::replace(&mut self.files.output_sizes[usize::from(stream)], size);
        let (old, new) = (self.place_in_output(stream, old)?, self.place_in_output(stream, size)?);
        if self.keeps_output() {
            let output = &mut Host.output[usize::from(stream)];
            output.bytes.get_mut(old..new.min(MAX_OUTPUT)).unwrap_or_default().fill(0);
            output.length = new.min(MAX_OUTPUT) as u64;
        }
        Ok(())
    }
}
