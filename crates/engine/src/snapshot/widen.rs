//! Turning a stopped 32-bit process into a 64-bit one with the same memory.
//!
//! A 32-bit program's code is translated into 64-bit code, so that the agent and the code cache can
//! lie above all that the program can address. But the kernel maps nothing there for a process that
//! has started as a 32-bit one. So the process starts a tiny 64-bit program, and is given back what it
//! has lost by that: its memory, its signal actions, and the descriptors that would have been closed.

use inscio_address::Address;
use inscio_agent::layout::i386::{ACTION, narrow_size, widen as widen_structure};
use inscio_agent::layout::{DescriptorSetup, PAGE, ZONE};
use inscio_process::{Mapping, Stopped};
use object::elf::{self, FileHeader64, Ident, ProgramHeader64};
use object::{LittleEndian, U16, U32, U64};

use super::image::MemoryImage;
use super::inject::{Scratch, call};
use crate::Result;

const MAX_SIGNAL: u64 = 64;
const SIGNAL_SET_SIZE: u64 = 8;

/// A program that is nothing but a `syscall` instruction, in the unused start of the zone.
fn empty_program() -> Vec<u8> {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    const SIZES: [usize; 2] =
        [size_of::<FileHeader64<LittleEndian>>(), size_of::<ProgramHeader64<LittleEndian>>()];
    let (half, word, long) = (
        |it| U16::new(LittleEndian, it),
        |it| U32::new(LittleEndian, it),
        |it| U64::new(LittleEndian, it),
    );
    let entry = (SIZES[0] + SIZES[1]) as u64;
    let header = FileHeader64 {
        e_ident: Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: 0,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: half(elf::ET_EXEC),
        e_machine: half(elf::EM_X86_64),
        e_version: word(elf::EV_CURRENT.into()),
        e_entry: long(ZONE + entry),
        e_phoff: long(SIZES[0] as u64),
        e_shoff: long(0),
        e_flags: word(0),
        e_ehsize: half(SIZES[0] as u16),
        e_phentsize: half(SIZES[1] as u16),
        e_phnum: half(1),
        e_shentsize: half(0),
        e_shnum: half(0),
        e_shstrndx: half(0),
    };
    let segment = ProgramHeader64 {
        p_type: word(elf::PT_LOAD),
        p_flags: word(elf::PF_R | elf::PF_X),
        p_offset: long(0),
        p_vaddr: long(ZONE),
        p_paddr: long(ZONE),
        p_filesz: long(entry + SYSCALL.len() as u64),
        p_memsz: long(entry + SYSCALL.len() as u64),
        p_align: long(PAGE),
    };
    [object::bytes_of(&header), object::bytes_of(&segment), &SYSCALL].concat()
}

/// `process` has one thread left. Its `scratch` goes, and another comes back.
pub fn widen(
    process: &mut Stopped,
    scratch: Scratch,
    mappings: &[Mapping],
    descriptors: &[DescriptorSetup],
) -> Result<Scratch> {
    let thread = process.reader();
    let image = MemoryImage::take(thread.id(), mappings)?;
    let mut actions = Vec::new();
    for signal in 1..=MAX_SIGNAL {
        call(process, thread, libc::SYS_rt_sigaction, &[signal, 0, scratch.0, SIGNAL_SET_SIZE])?;
        let action = thread.read_bytes(scratch.0, narrow_size(ACTION));
        if action.iter().any(|&byte| byte != 0) {
            actions.push((signal, widen_structure(ACTION, &action)));
        }
    }
    for open in descriptors.iter().filter(|it| it.flags as i32 & libc::O_CLOEXEC != 0) {
        call(process, thread, libc::SYS_fcntl, &[open.number.into(), libc::F_SETFD as u64, 0])?;
    }

    // Its one argument and its path are the empty string behind the list of arguments.
    let empty = scratch.0 + 8;
    process.memory().write(Address(scratch.0), [empty, 0].map(u64::to_le_bytes).as_flattened())?;
    let program =
        call(process, thread, libc::SYS_memfd_create, &[empty, libc::MFD_CLOEXEC.into()])?;
    std::fs::write(thread.descriptor_path(program as i32), empty_program())?;
    process.replace_program(&[program, empty, scratch.0, 0, libc::AT_EMPTY_PATH as u64])?;

    let scratch = Scratch::map(process)?;
    image.put(process, &scratch)?;
    for (signal, action) in actions {
        process.memory().write(Address(scratch.0), &action)?;
        call(process, thread, libc::SYS_rt_sigaction, &[signal, scratch.0, 0, SIGNAL_SET_SIZE])?;
    }
    Ok(scratch)
}
