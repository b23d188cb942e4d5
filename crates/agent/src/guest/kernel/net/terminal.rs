//! The terminal that the input is typed at. It is nobody's controlling terminal, so there is no job
//! control, and what is written to it goes nowhere.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::OpenFile;
use crate::guest::prelude::*;
use crate::guest::process::{Buffers, Wait};

const TCGETS: u32 = 0x5401;
const TCSETS: u32 = 0x5402;
const TCSETSF: u32 = 0x5404;
const TCSBRK: u32 = 0x5409;
const TCXONC: u32 = 0x540a;
const TCFLSH: u32 = 0x540b;
const TIOCGPGRP: u32 = 0x540f;
const TIOCSPGRP: u32 = 0x5410;
const TIOCGWINSZ: u32 = 0x5413;
const TIOCSWINSZ: u32 = 0x5414;
const TCGETS2: u32 = 0x802c_542a;
const TCSETS2: u32 = 0x402c_542b;
const TCSETSF2: u32 = 0x402c_542d;

/// The size of a `termios`, which has no speeds.
const SHORT_MODES: usize = core::mem::offset_of!(TerminalModes, speeds);

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for TerminalModes {}

impl Kernel {
    pub fn adopt_terminal(&mut self, real: u32) -> Result {
        // SAFETY: this request writes one `termios2`.
        unsafe {
            sys::call(nr::IOCTL, [real.into(), TCGETS2.into(), &raw mut self.network.modes as u64])
        }?;
        Ok(())
    }

    pub(super) fn type_keys(&mut self, start: usize) {
        let (rest, network) = (&self.input.item.bytes()[start..], &mut *self.network);
        let Keys { typed, end_of_file, used } = network.modes.next_keys(rest);
        network.has_end_of_file = end_of_file.is_some();
        network.has_turned_return =
            network.modes.turns_returns() && rest[typed.clone()].last() == Some(&b'\r');
        if !typed.is_empty() || network.has_end_of_file {
            network.unread[0].add(start + typed.start..start + typed.end);
        }
        network.next = (!rest.is_empty()).then_some((start + used) as u32);
    }

    /// The poll bits of the terminal. Whoever may wait for it asks this first.
    pub fn terminal_events(&self) -> Result<u32> {
        let modes = self.network.modes;
        unsupported_if(!modes.is_usual() || modes.patience().0 > 1)?;
        Ok(bit_if(!self.network.unread[0].is_empty(), POLLIN) | POLLOUT)
    }

    pub fn read_terminal(&mut self, file: OpenFile, into: Buffers) -> Reply {
        if self.terminal_events()? & POLLIN != 0 {
            return self.read_network(file, into, 0);
        }
        match self.network.modes.patience() {
            (0, 0) => self.note_network_miss(),
            (0, tenths) if file.flags & O_NONBLOCK == 0 => {
                unsupported_if(self.process.is_interrupted())?;
                let timeout = u64::from(tenths) * SECOND / 10;
                self.process.wait(Wait::Files, self.clock.now(), Some(timeout))?;
            }
            _ => return self.wait_to_go_on(file, true, 0),
        }
        Ok(0)
    }

    pub fn control_terminal(&mut self, file: OpenFile, request: u32, argument: u64) -> Reply {
        /// For `TCFLSH` the output's queue, and for `TCXONC` to let output go on.
        const ONLY_OUTPUT: u64 = 1;
        const BOTH_QUEUES: u64 = 2;
        let modes = self.network.modes;
        match (request, argument) {
            (TCGETS, _) => {
                self.process.memory.write_bytes(argument, &pod::bytes_of(&modes)[..SHORT_MODES])?
            }
            (TCGETS2, _) => self.process.memory.write(argument, modes)?,
            (TCSETS..=TCSETSF, _) => self.set_modes(argument, SHORT_MODES, request == TCSETSF)?,
            (TCSETS2..=TCSETSF2, _) => {
                self.set_modes(argument, size_of::<TerminalModes>(), request == TCSETSF2)?
            }
            (TCSBRK, 1..) | (TCXONC | TCFLSH, ONLY_OUTPUT) => {}
            (TCFLSH, ..=BOTH_QUEUES) => self.network.unread[0] = Default::default(),
            (TIOCGPGRP | TIOCSPGRP, _) => return Err(ENOTTY.into()),
            (TIOCGWINSZ, _) => self.process.memory.write(argument, window_size(file)?)?,
            (TIOCSWINSZ, _) => {
                unsupported_if(self.process.memory.read::<u64>(argument)? != window_size(file)?)?
            }
            _ => return Err(Stop::Unsupported),
        }
        Ok(0)
    }

    fn set_modes(&mut self, from: u64, size: usize, drops_unread: bool) -> Result {
        /// A pseudo-terminal always has eight bits, no parity, and its receiver on.
        const FIXED: u32 = 0x1b0;
        const EIGHT_BITS_AND_RECEIVER: u32 = 0xb0;
        /// The bits of the two speeds.
        const SPEEDS: u32 = 0x100f_100f;
        let (old, mut new) = (self.network.modes, self.network.modes);
        pod::bytes_of_mut(&mut new)[..size]
            .copy_from_slice(self.process.memory.bytes(from, size as u64)?);
        (new.control, new.speeds) = (new.control & !FIXED | EIGHT_BITS_AND_RECEIVER, old.speeds);
        unsupported_if((new.control ^ old.control) & SPEEDS != 0)?;
        if drops_unread {
            self.network.unread[0] = Default::default();
        }
        // The kernel marks the end of a file with a zero, which shows or vanishes with a change of mode.
        if let Some(line) = self.network.unread[0].first()
            && new.is_canonical() != old.is_canonical()
        {
            let last = self.input.item.bytes()[..line.end as usize].last();
            unsupported_if(self.network.has_end_of_file || last == Some(&0))?;
        }
        self.network.modes = new;
        Ok(())
    }
}

fn window_size(file: OpenFile) -> Result<u64> {
    let mut size = 0_u64;
    // SAFETY: this request writes the eight bytes of a `winsize`.
    unsafe { sys::call(nr::IOCTL, [file.real.into(), TIOCGWINSZ.into(), &raw mut size as u64]) }?;
    Ok(size)
}
