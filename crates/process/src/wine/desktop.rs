//! Fits a new prefix for programs with windows, which nobody is going to see or to click on.
//!
//! Two pieces of code are added to the prefix's copy of `user32.dll`, so they hold on every executor and
//! from a program's start. One answers each message box at once. The other makes the window station
//! invisible, as a service's is: only there does Wine make windows with no display and no `explorer.exe`.

use std::fs;
use std::io;
use std::mem::offset_of;
use std::path::Path;

use object::read::pe::{ImageNtHeaders, PeFile};
use object::{LittleEndian, Object, pe};

use self::Piece::{Call, Code, JumpIfUnequal, PushAddressOf};
use super::image::{INSCIOS_MARK, MARK_OFFSET};

/// Has Wine take the prefix's `user32.dll`, and not the one that it was installed with.
pub(super) const OWN_USER32: &str = "user32=n,b";

/// For each set of buttons from `MB_OK` on, one digit from the right with the button that is pressed: the first, but
/// Cancel where that is Retry, which could go on for ever.
const ANSWERS: [u8; 4] = 0x1226_6311_u32.to_le_bytes();

const STATION: &[u8] = b"WinSta0\0";
/// A `USEROBJECTFLAGS` without `WSF_VISIBLE`.
const INVISIBLE: [u8; 12] = [0; 12];

/// A part of code that works at any address. A function is given by its distance from the library's start.
enum Piece {
    Code(&'static [u8]),
    Call(u32),
    JumpIfUnequal(u32),
    PushAddressOf(&'static [u8]),
}

/// With a Wine that is built otherwise, only programs with no window work.
pub(super) fn fit(prefix: &Path) -> io::Result<()> {
    let folder = prefix.join("drive_c/windows/system32");
    // Wine would start it for the first window, only to find it turned off.
    let _ = fs::remove_file(folder.join("explorer.exe"));
    let path = folder.join("user32.dll");
    let mut bytes = fs::read(&path)?;
    let patches =
        patches::<pe::ImageNtHeaders64>(&bytes).or_else(|| patches::<pe::ImageNtHeaders32>(&bytes));
    for (offset, patch) in patches.into_iter().flatten() {
        bytes[offset..][..patch.len()].copy_from_slice(&patch);
    }
    fs::write(path, bytes)
}

/// What to write where. The new code goes in the padding behind the old.
fn patches<Headers: ImageNtHeaders>(bytes: &[u8]) -> Option<[(usize, Vec<u8>); 4]> {
    const ENTRY_FIELD: usize =
        offset_of!(pe::ImageNtHeaders32, optional_header.address_of_entry_point);
    let file = PeFile::<Headers>::parse(bytes).ok()?;
    let (exports, base) = (file.exports().ok()?, file.relative_address_base());
    let export = |name: &str| {
        Some((exports.iter().find(|it| it.name() == name.as_bytes())?.address() - base) as u32)
    };
    // Every kind of message box comes to this function.
    let message_box = export("MessageBoxIndirectW")?;
    let section = file.section_table().section_containing(message_box)?;
    let ((first, used), (offset, _)) = (section.pe_address_range(), section.pe_file_range());
    let in_file = |address: u32| (address - first + offset) as usize;

    let (start, mut code) = (first + used, Vec::new());
    assemble(&answer(file.is_64()), start, &mut code);
    let entry = start + code.len() as u32;
    let functions = [
        (file.entry() - base) as u32,
        export("OpenWindowStationA")?,
        export("SetUserObjectInformationA")?,
    ];
    assemble(&hide_station(file.is_64(), functions), start, &mut code);
    let jump = [&[0xe9][..], &start.wrapping_sub(message_box + 5).to_le_bytes()].concat();
    (used + code.len() as u32 <= section.size_of_raw_data.get(LittleEndian)).then(|| {
        [
            (in_file(start), code),
            (in_file(message_box), jump),
            (
                file.dos_header().nt_headers_offset() as usize + ENTRY_FIELD,
                entry.to_le_bytes().into(),
            ),
            (MARK_OFFSET, INSCIOS_MARK.into()),
        ]
    })
}

/// What stands in for `MessageBoxIndirectW`.
fn answer(is_64: bool) -> [Piece; 5] {
    [
        // The style into ecx.
        Code(if is_64 { b"\x8b\x49\x28" } else { b"\x8b\x4c\x24\x04\x8b\x49\x14" }),
        // shl ecx, 2; mov eax, ANSWERS; shr eax, cl; and eax, 15; ret
        Code(b"\xc1\xe1\x02\xb8"),
        Code(&ANSWERS),
        Code(b"\xd3\xe8\x83\xe0\x0f"),
        Code(if is_64 { b"\xc3" } else { b"\xc2\x04\x00" }),
    ]
}

/// The library's new entry point. After the `old` one has attached it to a process, that is:
/// `set(open(STATION, FALSE, WINSTA_WRITEATTRIBUTES), UOI_FLAGS, INVISIBLE, 12)`.
fn hide_station(is_64: bool, [old, open, set]: [u32; 3]) -> Vec<Piece> {
    match is_64 {
        true => vec![
            Code(b"\x83\xfa\x01"), // cmp edx, DLL_PROCESS_ATTACH
            JumpIfUnequal(old),
            Code(b"\x53\x48\x83\xec\x20"), // push rbx; sub rsp, 32
            Call(old),
            PushAddressOf(STATION),
            Code(b"\x59\x31\xd2\x6a\x10\x41\x58\x89\xc3"), // pop rcx; edx = 0; r8 = 16; ebx = eax
            Call(open),
            PushAddressOf(&INVISIBLE),
            Code(b"\x41\x58\x48\x91\x6a\x01\x5a\x6a\x0c\x41\x59"), // pop r8; rcx = rax; rdx = 1; r9 = 12
            Call(set),
            Code(b"\x89\xd8\x48\x83\xc4\x20\x5b\xc3"), // eax = ebx; add rsp, 32; pop rbx; ret
        ],
        false => vec![
            Code(b"\x83\x7c\x24\x08\x01"), // cmp [esp+8], DLL_PROCESS_ATTACH
            JumpIfUnequal(old),
            Code(b"\xff\x74\x24\x0c\xff\x74\x24\x0c\xff\x74\x24\x0c"), // Its three arguments.
            Call(old),
            Code(b"\x50\x6a\x0c"), // push eax; push 12
            PushAddressOf(&INVISIBLE),
            Code(b"\x6a\x01\x6a\x10\x6a\x00"), // push 1; push 16; push 0
            PushAddressOf(STATION),
            Call(open),
            Code(b"\x50"), // push eax
            Call(set),
            Code(b"\x58\xc2\x0c\x00"), // pop eax; ret 12
        ],
    }
}

/// Adds `pieces` to `code`, which lies at `start`.
fn assemble(pieces: &[Piece], start: u32, code: &mut Vec<u8>) {
    const CALL: &[u8] = &[0xe8];
    for piece in pieces {
        let branch = |opcode: &[u8], target: u32| {
            let end = start + (code.len() + opcode.len() + 4) as u32;
            [opcode, &target.wrapping_sub(end).to_le_bytes()].concat()
        };
        code.extend(match *piece {
            Code(bytes) => bytes.into(),
            Call(target) => branch(CALL, target),
            JumpIfUnequal(target) => branch(&[0x0f, 0x85], target),
            PushAddressOf(bytes) => [CALL, &(bytes.len() as u32).to_le_bytes(), bytes].concat(),
        });
    }
}
