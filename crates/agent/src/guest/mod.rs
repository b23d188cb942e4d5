//! The agent: runs inputs from a snapshot, inside the tested process.
//!
//! It has one kernel thread and one flow of control. It runs translated code until that needs
//! something, such as a system call or help with a fault, serves it, and goes on. So nothing here
//! is ever re-entered. Each module uses only those below it in this table:
//!
//! | module | owns |
//! | --- | --- |
//! | `agent` | the host's jobs, the stack of snapshots, and the sites of in-memory runs |
//! | `kernel` | the model of Linux: files, pipes, sockets, the clock and the system calls |
//! | `detectors` | what looks for bugs that do not crash |
//! | `process` | memory, descriptors, signal actions and threads |
//! | `run` | the input, the coverage and the trace of the run that is under way |
//! | `cpu` | the running thread's registers and fuel, and the way into translated code |
//! | `host` | the memory that is shared with inscio |
//! | `linux` | the real kernel: its constants, and the calls that the agent makes itself |
//! | `base` | containers, and the ways in which a call or a run can stop |

mod agent;
mod base;
mod cpu;
mod detectors;
mod host;
mod kernel;
mod linux;
mod prelude;
mod process;
mod run;
#[cfg(inscio_guest)]
mod runtime;

use core::arch::naked_asm;

use cpu::{STACK_SIZE, Stack};

/// Shows clippy, which sees this code as part of the library, that it is used.
#[cfg(clippy)]
#[used]
static ENTRY: extern "C" fn() -> ! = _start;

/// The agent's entry point.
#[cfg_attr(inscio_guest, unsafe(no_mangle))]
#[unsafe(naked)]
extern "C" fn _start() -> ! {
    static mut STACK: Stack = Stack([0; STACK_SIZE]);
    naked_asm!(
        "lea rsp, [rip + {stack} + {size}]",
        "cld",
        "call {main}",
        stack = sym STACK,
        size = const STACK_SIZE,
        main = sym agent::main,
    )
}
