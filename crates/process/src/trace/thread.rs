//! One traced thread.

use std::ffi::c_void;
use std::io::{self, IoSlice, IoSliceMut};
use std::path::{Path, PathBuf};

use inscio_address::{ModuleMap, Width};
use inscio_agent::layout::{ThreadAreas, segment};
use itertools::Itertools;
use libc::user_regs_struct;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::{Call, Signal, i386};
use crate::procfs;

/// The length of the `syscall` instruction.
pub const SYSCALL_LENGTH: u64 = 2;

/// As `orig_rax`, this tells the kernel that the thread is in no system call.
pub(super) const NO_CALL: u64 = u64::MAX;

const NT_X86_XSTATE: usize = 0x202;

/// More than any processor's XSAVE area.
const MAX_XSAVE_SIZE: usize = 16 << 10;

/// A traced thread. Its registers can be used while it is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub(super) id: i32,
    pub(super) process: i32,
}

/// Which side of a system call a thread is stopped at.
pub(super) enum CallStop {
    /// With the number that the thread itself has given.
    Entry(Call, u64),
    Exit(i64),
}

impl Thread {
    /// Its id, as seen from outside the containment.
    pub fn id(self) -> i32 {
        self.id
    }

    /// Its process's id, as seen from outside the containment.
    pub fn process(self) -> i32 {
        self.process
    }

    /// Its general registers.
    pub fn registers(self) -> io::Result<user_regs_struct> {
        Ok(ptrace::getregs(self.pid())?)
    }

    /// Its instruction pointer, and its general registers in the order of instruction encodings.
    pub fn general_registers(self) -> io::Result<(u64, [u64; 16])> {
        let r = self.registers()?;
        let general = [
            r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15,
        ];
        Ok((r.rip, general))
    }

    /// Changes its general registers.
    pub fn set_registers(self, registers: &user_regs_struct) -> io::Result<()> {
        Ok(ptrace::setregs(self.pid(), *registers)?)
    }

    /// Whether it is running 32-bit code.
    pub fn is_32_bit(self) -> bool {
        self.registers().is_ok_and(|registers| registers.cs == segment::CODE_32.into())
    }

    /// The same as a width.
    #[doc(hidden)]
    pub fn width(self) -> Width {
        if self.is_32_bit() { Width::Bits32 } else { Width::Bits64 }
    }

    /// The segments that it has set for itself.
    #[doc(hidden)]
    pub fn areas(self) -> io::Result<ThreadAreas> {
        const GET_THREAD_AREA: libc::c_uint = 25;
        let mut areas = ThreadAreas::default();
        for (entry, area) in (segment::FIRST_OF_THREAD as usize..).zip(&mut areas) {
            // SAFETY: the kernel writes one `user_desc`, which has this size.
            unsafe { self.request(GET_THREAD_AREA, entry, area.as_mut_ptr().cast()) }?;
        }
        Ok(areas)
    }

    /// Its floating-point and vector registers, as `xsave` lays them out.
    pub fn xsave(self) -> io::Result<Vec<u8>> {
        let mut area = vec![0u8; MAX_XSAVE_SIZE];
        let mut vector = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
        // SAFETY: the kernel writes no more than the vector describes, and updates its length.
        unsafe { self.request(libc::PTRACE_GETREGSET, NT_X86_XSTATE, (&raw mut vector).cast()) }?;
        area.truncate(vector.iov_len);
        Ok(area)
    }

    /// Changes them; `area` must be as long as what [`Thread::xsave`] gives.
    pub fn set_xsave(self, area: &[u8]) -> io::Result<()> {
        let mut vector =
            libc::iovec { iov_base: area.as_ptr().cast_mut().cast(), iov_len: area.len() };
        // SAFETY: the kernel only reads what the vector describes.
        unsafe { self.request(libc::PTRACE_SETREGSET, NT_X86_XSTATE, (&raw mut vector).cast()) }
    }

    /// The signals that it blocks, with signal 1 in the lowest bit.
    pub fn signal_mask(self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the kernel writes the eight bytes that it is told of.
        unsafe { self.request(libc::PTRACE_GETSIGMASK, 8, (&raw mut mask).cast()) }?;
        Ok(mask)
    }

    /// Changes the signals that it blocks.
    pub fn set_signal_mask(self, mut mask: u64) -> io::Result<()> {
        // SAFETY: the kernel reads the eight bytes that it is told of.
        unsafe { self.request(libc::PTRACE_SETSIGMASK, 8, (&raw mut mask).cast()) }
    }

    /// Up to `length` bytes of its memory: fewer where it cannot read on itself.
    pub fn read_bytes(self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let remote = [RemoteIoVec { base: address as usize, len: length }];
        let read = process_vm_readv(self.pid(), &mut [IoSliceMut::new(&mut bytes)], &remote);
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    /// The 64-bit word at `address`, if it can read that itself.
    #[doc(hidden)]
    pub fn read_word(self, address: u64) -> Option<u64> {
        self.read_bytes(address, size_of::<u64>()).try_into().ok().map(u64::from_le_bytes)
    }

    /// So many words from there, each as wide as its pointers.
    #[doc(hidden)]
    pub fn read_pointers<const N: usize>(self, address: u64) -> Option<[u64; N]> {
        let width = self.width();
        width.words(&self.read_bytes(address, N * width.word_size() as usize)).collect_array()
    }

    /// The modules that its process has loaded; none if it is gone.
    #[doc(hidden)]
    pub fn modules(self) -> ModuleMap {
        crate::modules(self.id).unwrap_or_default()
    }

    /// Whether its process catches or ignores `signal`; `None` if it is gone. The kernel has already
    /// reset the action for a fault that cannot be delivered.
    #[doc(hidden)]
    pub fn handles(self, signal: i32) -> Option<bool> {
        let status = procfs::read(self.id, "status");
        let set = |key| procfs::number(&status, key, 16);
        Some((set("SigCgt:")? | set("SigIgn:")?) & (1 << (signal - 1)) != 0)
    }

    /// Writes the bytes that the `number`th `getrandom` on the way to a snapshot is given.
    #[doc(hidden)]
    pub fn write_fixed_random(self, address: u64, length: usize, number: u64) -> io::Result<()> {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(number).fill(&mut bytes);
        self.write_bytes(address, &bytes)
    }

    /// Writes to its memory, where it could itself.
    pub fn write_bytes(self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        match process_vm_writev(self.pid(), &[IoSlice::new(bytes)], &remote)? {
            written if written == bytes.len() => Ok(()),
            _ => Err(Errno::EFAULT.into()),
        }
    }

    /// The C string at `address`, no longer than a path.
    pub(crate) fn read_string(self, address: u64) -> Vec<u8> {
        let mut bytes = self.read_bytes(address, libc::PATH_MAX as usize);
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
        bytes
    }

    /// A path by which we reach its open file `descriptor`.
    #[doc(hidden)]
    pub fn descriptor_path(self, descriptor: i32) -> PathBuf {
        procfs::path(self.id, format_args!("fd/{descriptor}"))
    }

    /// Its open descriptors.
    #[doc(hidden)]
    pub fn descriptors(self) -> io::Result<Vec<i32>> {
        procfs::numbered_entries(procfs::path(self.id, "fd"))
    }

    /// A path by which we reach what it calls `path`, relative to the descriptor `folder`.
    #[doc(hidden)]
    pub fn resolve(self, folder: i32, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(rest) => procfs::path(self.id, "root").join(rest),
            Err(_) if folder == libc::AT_FDCWD => procfs::path(self.id, "cwd").join(path),
            Err(_) if path.as_os_str().is_empty() => self.descriptor_path(folder),
            Err(_) => self.descriptor_path(folder).join(path),
        }
    }

    /// Whether it waits for something, or has ended.
    pub fn is_waiting(self) -> bool {
        matches!(self.state(), Some(b'S' | b'Z'))
    }

    /// The letter by which `ps` shows its state.
    pub(super) fn state(self) -> Option<u8> {
        let stat = procfs::read(self.process, format_args!("task/{}/stat", self.id));
        procfs::stat_fields(&stat).next()?.bytes().next()
    }

    pub(super) fn pid(self) -> Pid {
        Pid::from_raw(self.id)
    }

    /// Lets it run, with `signal` unless that is 0, and stop at system calls if `to_call`.
    pub(super) fn resume(self, to_call: bool, signal: i32) {
        let request = if to_call { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        // SAFETY: takes no pointer. It fails only if the thread was killed, which `wait` reports.
        let _ = unsafe { self.request(request, 0, signal as usize as *mut c_void) };
    }

    /// Sends it `signal`, or nothing if that is 0. False if there is no such thread.
    pub fn send(self, signal: i32) -> bool {
        // SAFETY: takes no pointer.
        unsafe { libc::syscall(libc::SYS_tgkill, self.process, self.id, signal) == 0 }
    }

    pub(super) fn call_stop(self) -> io::Result<CallStop> {
        // The kernel's `ptrace_syscall_info`: the kind of stop, two addresses, then the call.
        let mut info = [0u64; 11];
        let (size, data) = (size_of_val(&info), info.as_mut_ptr().cast());
        // SAFETY: the kernel writes no more than the size that it is given.
        let answer = unsafe { self.request(libc::PTRACE_GET_SYSCALL_INFO, size, data) };
        answer.map_err(|error| match error.raw_os_error() {
            Some(libc::EIO) => io::Error::other(
                "this kernel is too old: it lacks PTRACE_GET_SYSCALL_INFO\n  Use Linux 5.12 or later",
            ),
            _ => error,
        })?;
        let [kind, _, _, value, arguments @ .., _] = info;
        let is_32_bit = (kind >> 32) as u32 == i386::ARCHITECTURE;
        Ok(match kind as u8 {
            libc::PTRACE_SYSCALL_INFO_EXIT if is_32_bit => CallStop::Exit(i386::result(value)),
            libc::PTRACE_SYSCALL_INFO_EXIT => CallStop::Exit(value as i64),
            _ if is_32_bit => CallStop::Entry(i386::call(self, value, arguments), value),
            _ => CallStop::Entry(Call { number: value as i64, arguments }, value),
        })
    }

    /// At a call's entry: makes it return `result` without being made.
    pub fn skip_call(self, result: i64) -> io::Result<()> {
        let registers = self.registers()?;
        self.set_registers(&user_regs_struct { orig_rax: NO_CALL, rax: result as u64, ..registers })
    }

    /// Changes the arguments of the call that it is in.
    pub fn set_arguments(self, arguments: [u64; 6]) -> io::Result<()> {
        let registers @ user_regs_struct { orig_rax, rbx, rcx, .. } = self.registers()?;
        let Some(array) = i386::argument_array(orig_rax, [rbx, rcx]).filter(|_| self.is_32_bit())
        else {
            return self.set_registers(&with_arguments(registers, arguments));
        };
        // The array has room only for those that the call takes.
        let old = i386::call(self, orig_rax, [rbx, rcx, 0, 0, 0, 0]).arguments;
        let mut changed = (0..old.len()).filter(|&at| old[at] != arguments[at]);
        changed.try_for_each(|at| {
            self.write_bytes(array + 4 * at as u64, &(arguments[at] as u32).to_le_bytes())
        })
    }

    pub(super) fn signal(self) -> io::Result<Signal> {
        let info = ptrace::getsiginfo(self.pid())?;
        // SAFETY: any bits are a valid address; it has a meaning when the kernel raised a fault.
        let address = if info.si_code > 0 { (unsafe { info.si_addr() }) as u64 } else { 0 };
        Ok(Signal { number: info.si_signo, code: info.si_code, address })
    }

    /// # Safety
    /// `data` must be what `request` expects.
    unsafe fn request(
        self,
        request: libc::c_uint,
        address: usize,
        data: *mut c_void,
    ) -> io::Result<()> {
        // SAFETY: the caller's promise.
        Errno::result(unsafe { libc::ptrace(request, self.id, address, data) })?;
        Ok(())
    }
}

/// Puts a call's arguments where a thread with these `registers` has them.
pub(super) fn with_arguments(registers: user_regs_struct, arguments: [u64; 6]) -> user_regs_struct {
    if registers.cs == segment::CODE_32.into() {
        let [rbx, rcx, rdx, rsi, rdi, rbp] = arguments;
        return user_regs_struct { rbx, rcx, rdx, rsi, rdi, rbp, ..registers };
    }
    let [rdi, rsi, rdx, r10, r8, r9] = arguments;
    user_regs_struct { rdi, rsi, rdx, r10, r8, r9, ..registers }
}
