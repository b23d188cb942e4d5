//! The routines of Windows that the agent stands in for or listens to.

use crate::guest::cpu::{self, Next};
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::INPUT;
use crate::guest::prelude::*;
use crate::guest::process::NewMapping;
use crate::guest::run::trace;

/// The handle of any section of the input. wineserver's own stay far below it.
const INPUT_SECTION: u64 = 0x00ff_fff0;

const SUCCESS: u32 = 0;
const INVALID_VIEW_SIZE: u32 = 0xc000_001f;
const SECTION_TOO_BIG: u32 = 0xc000_0040;
const MAPPED_FILE_SIZE_ZERO: u32 = 0xc000_011e;
const DLL_NOT_FOUND: u32 = 0xc000_0135;

impl Kernel {
    /// The running thread is about to enter `routine`.
    pub fn on_windows_routine(&mut self, routine: u32, after: u64) -> Result<Next, End> {
        let status = match WindowsRoutine::from_code(routine).map(|it| self.stand_in_for(it)) {
            Some(Ok(Some(status))) => status,
            Some(Err(Stop::End(end))) => return Err(end),
            Some(Err(Stop::Unsupported)) => return Err(End(Ending::UnsupportedRequest, 0)),
            // What to make of a bad pointer is left to Wine.
            _ => return Ok(Next::Cached(after)),
        };
        Ok(self.process.memory.return_with(status.into(), 0))
    }

    /// The routine's result, or `None` if it is to run itself.
    fn stand_in_for(&mut self, routine: WindowsRoutine) -> Result<Option<u32>> {
        let [first, second, third, fourth, stack] =
            [reg::RCX, reg::RDX, reg::R8, reg::R9, reg::RSP].map(cpu::register);
        // The return address and room for the four lie below the fifth.
        let argument = |number: u64| stack.wrapping_add(8 * number);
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
                self.wine.unhandled = Unhandled::new(code, stack);
            }
            WindowsRoutine::Continue => self.wine.unhandled.leave_filter(),
            WindowsRoutine::Terminate => {
                const THIS_PROCESS: u64 = u64::MAX;
                return match first {
                    _ if self.wine.unhandled.explains(second as u32, stack) => crashed,
                    // This ends the other threads. Libraries are told next, and flush their output.
                    0 => Ok(Some(SUCCESS)),
                    THIS_PROCESS => Err(Stop::End(End(Ending::Exited, second as u32 & 0xff))),
                    _ => Err(Stop::Unsupported),
                };
            }
            WindowsRoutine::FindLibrary => {
                return Ok(self.names_dot_net(fourth)?.then_some(DLL_NOT_FOUND));
            }
            WindowsRoutine::CreateFile => {
                // wineserver never hears of a file being closed, so none may shut out a later use.
                const SHARE_ALL: u32 = 7;
                self.process.memory.write(argument(7), SHARE_ALL)?;
            }
            WindowsRoutine::CreateSection => {
                let file = self.process.memory.read::<u64>(argument(7))?;
                if self.is_input_handle(file as u32) {
                    return self.create_section(first, fourth).map(Some);
                }
            }
            WindowsRoutine::MapView if first == INPUT_SECTION => {
                let [offset, size, _, _, protection] =
                    self.process.memory.read::<[u64; 5]>(argument(6))?;
                return self.map_view(third, offset, size, protection as u32).map(Some);
            }
            WindowsRoutine::UnmapView if arena(Arena::Anonymous).contains(&second) => {
                let view = self.process.memory.regions.at(second).ok_or(Stop::Unsupported)?;
                self.process.memory.unmap(view.range())?;
                return Ok(Some(SUCCESS));
            }
            WindowsRoutine::MapView | WindowsRoutine::UnmapView => {}
        }
        Ok(None)
    }

    /// Every C library asks at the exit whether .NET is loaded. It never is, since Wine is told to
    /// refuse it, and Wine would search several folders to say so.
    fn names_dot_net(&mut self, string: u64) -> Result<bool> {
        let [sizes, text] = self.process.memory.read::<[u64; 2]>(string)?;
        let letters = self.process.memory.bytes(text, sizes & 0xffff)?.iter().step_by(2);
        let name = letters.map(u8::to_ascii_lowercase);
        Ok([&b"mscoree"[..], b"mscoree.dll"].iter().any(|it| name.clone().eq(it.iter().copied())))
    }

    /// wineserver would go by the size of the real file.
    fn create_section(&mut self, handle: u64, size: u64) -> Result<u32> {
        let whole = self.node_size(INPUT);
        self.wine.section_size = match self.process.memory.read_optional(size)?.unwrap_or(0) {
            0 if whole == 0 => return Ok(MAPPED_FILE_SIZE_ZERO),
            0 => whole,
            size if size > whole => return Ok(SECTION_TOO_BIG),
            size => size,
        };
        self.process.memory.write(handle, INPUT_SECTION).map(|()| SUCCESS)
    }

    fn map_view(&mut self, base: u64, offset: u64, size: u64, protection: u32) -> Result<u32> {
        const READ_ONLY: u32 = 2;
        let offset = self.process.memory.read_optional(offset)?.unwrap_or(0);
        let left = self.wine.section_size.saturating_sub(offset);
        let length =
            Some(self.process.memory.read(size)?).filter(|&length| length != 0).unwrap_or(left);
        if length == 0 || length > left {
            return Ok(INVALID_VIEW_SIZE);
        }
        unsupported_if(self.process.memory.read::<u64>(base)? != 0)?;
        let protection = if protection == READ_ONLY { PROT_READ } else { READ_WRITE };
        let view = NewMapping { place: None, length: page_up(length), protection };
        let start = self.map_node(INPUT, offset, view, false)?;
        self.process.memory.write(base, start)?;
        self.process.memory.write(size, page_up(length)).map(|()| SUCCESS)
    }

    /// `int 0x29`, which no handler gets.
    pub fn fail_fast(&mut self) -> End {
        Host.ask(Request::TakeStack, [SIGSEGV.into()]);
        End(Ending::Crashed, SIGSEGV)
    }

    /// `iretq`, within the program's own code segment.
    pub fn return_from_interrupt(&mut self) -> Result<Next, End> {
        const CODE_SEGMENT: u16 = 0x33;
        let frame = self.process.memory.read::<[u64; 4]>(cpu::stack_pointer()).ok();
        let frame = frame.filter(|frame| frame[1] as u16 == CODE_SEGMENT);
        let [rip, _, flags, stack] = frame.ok_or_else(|| self.hand_over_instruction())?;
        let context = &mut Host.cpu.context;
        (context.rip, context.general[reg::RSP]) = (rip, stack);
        cpu::set_user_flags(flags);
        trace::record_registers();
        Ok(Next::Dispatch)
    }
}
