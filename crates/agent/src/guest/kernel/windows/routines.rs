//! The routines of Windows that the agent stands in for or listens to.

use crate::guest::cpu::{self, Next};
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::run::trace;

const SUCCESS: u64 = 0;
const DLL_NOT_FOUND: u64 = 0xc000_0135;

/// What a routine returns in place of running, and how many arguments it has.
type StandIn = Option<(u64, u64)>;

impl Kernel {
    /// The running thread is about to enter `routine`.
    pub fn on_windows_routine(&mut self, routine: u32, after: u64) -> Result<Next, End> {
        match WindowsRoutine::from_code(routine).map(|it| self.stand_in_for(it)) {
            Some(Ok(Some((result, arguments)))) => {
                Ok(self.process.memory.return_with(result, arguments))
            }
            Some(Err(Stop::End(end))) => Err(end),
            // What to make of a bad pointer is left to Wine.
            _ => Ok(Next::Cached(after)),
        }
    }

    fn stand_in_for(&mut self, routine: WindowsRoutine) -> Result<StandIn> {
        let ([first, second, third, fourth], stack) =
            (self.process.memory.arguments(), cpu::stack_pointer());
        let crashed = Err(Stop::End(End(Ending::Crashed, 0)));
        match routine {
            WindowsRoutine::Raise if first as u32 != ABORT_SIGNAL => {}
            WindowsRoutine::LastChance if third as u8 != 0 => {}
            WindowsRoutine::Filter | WindowsRoutine::Raise | WindowsRoutine::LastChance => {
                let code = Host.ask(Request::TakeException, [routine as u64]) as u32;
                if code == 0 {
                    return Err(Stop::End(End(Ending::Exited, 1)));
                } else if routine == WindowsRoutine::LastChance {
                    return crashed;
                }
                *self.unhandled = Unhandled::new(code, stack);
            }
            WindowsRoutine::Continue => self.unhandled.leave_filter(),
            WindowsRoutine::Terminate => {
                return match first {
                    _ if self.unhandled.explains(second as u32, stack) => crashed,
                    // This ends the other threads. Libraries are told next, and flush their output.
                    0 => Ok((self.process.threads.all.len() == 1).then_some((SUCCESS, 2))),
                    _ if first == cpu::to_word(u64::MAX) => {
                        Err(Stop::End(End(Ending::Exited, second as u32 & 0xff)))
                    }
                    _ => Err(End::unmodelled(Unmodelled::WineServer).into()),
                };
            }
            // A filter that starts another program reports the crash with it.
            WindowsRoutine::StartProcess if self.unhandled.is_in_filter() => return crashed,
            WindowsRoutine::StartProcess => {
                return Err(End::unmodelled(Unmodelled::WindowsProcess).into());
            }
            WindowsRoutine::Read => self.shorten_read()?,
            WindowsRoutine::FindLibrary => {
                return Ok(self.names_dot_net(fourth)?.then_some((DLL_NOT_FOUND, 5)));
            }
        }
        Ok(None)
    }

    /// Every C library asks at the exit whether .NET is loaded. It never is, since Wine is told to
    /// refuse it, and Wine would search several folders to say so.
    fn names_dot_net(&mut self, string: u64) -> Result<bool> {
        let [sizes, text] = self.process.memory.read_words(string)?;
        let letters = self.process.memory.bytes(text, sizes & 0xffff)?.iter().step_by(2);
        let name = letters.map(u8::to_ascii_lowercase);
        Ok([&b"mscoree"[..], b"mscoree.dll"].iter().any(|it| name.clone().eq(it.iter().copied())))
    }

    /// `int 0x29`, which no handler gets.
    pub fn fail_fast(&mut self) -> End {
        Host.ask(Request::TakeStack, [SIGSEGV.into()]);
        End(Ending::Crashed, SIGSEGV)
    }

    /// `iret`, within the program's own code segment. Only in 64-bit code does it load the stack pointer.
    pub fn return_from_interrupt(&mut self) -> Result<Next, End> {
        let (top, own) = (cpu::stack_pointer(), Host.cpu.context.selectors[segment::CS]);
        let frame = self.process.memory.read_words::<4>(top).ok();
        let frame = frame.filter(|frame| frame[1] as u16 == own);
        let [rip, _, flags, stack] = frame.ok_or_else(|| self.hand_over_instruction())?;
        let context = &mut Host.cpu.context;
        let stack = if context.is_32_bit() { top + 3 * context.word_size() } else { stack };
        (context.rip, context.general[reg::RSP]) = (rip, stack);
        cpu::set_user_flags(flags);
        trace::record_registers();
        Ok(Next::Dispatch)
    }
}
