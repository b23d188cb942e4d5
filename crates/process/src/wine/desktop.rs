//! Fits a new prefix for programs with windows, which nobody is going to see or to click on.
//!
//! It is all done to the prefix's files, so it holds on every executor, from a program's start.

use std::fs;
use std::io;
use std::path::Path;

use object::read::pe::{ImageNtHeaders, PeFile};
use object::{LittleEndian, Object, pe};

use super::image::{INSCIOS_MARK, MARK_OFFSET};

/// The arguments of `wine` that choose the driver whose windows show nowhere. With no `explorer.exe`,
/// the display has the identifier 0.
pub(super) const NULL_DRIVER: [&str; 8] = [
    "reg",
    "add",
    r"HKLM\System\CurrentControlSet\Control\Video\{00000000-0000-0000-0000-000000000000}\0000",
    "/v",
    "GraphicsDriver",
    "/d",
    "null",
    "/f",
];

/// Has Wine take the prefix's `user32.dll`, and not the one that it was installed with.
pub(super) const OWN_USER32: &str = "user32=n,b";

/// Every kind of message box comes to this function.
const MESSAGE_BOX: &[u8] = b"MessageBoxIndirectW";

/// For each set of buttons from `MB_OK` on, one digit from the right with the button that is pressed: the first, but
/// Cancel where that is Retry, which could go on for ever.
const ANSWERS: u32 = 0x1226_6311;

pub(super) fn fit(prefix: &Path) -> io::Result<()> {
    let folder = prefix.join("drive_c/windows/system32");
    // Wine would start it for the first window, only to find it turned off.
    fs::remove_file(folder.join("explorer.exe"))?;
    let path = folder.join("user32.dll");
    let mut bytes = fs::read(&path)?;
    let patches =
        patches::<pe::ImageNtHeaders64>(&bytes).or_else(|| patches::<pe::ImageNtHeaders32>(&bytes));
    for (offset, patch) in
        patches.ok_or_else(|| io::Error::other("Wine's user32.dll has no message box to change"))?
    {
        bytes[offset..][..patch.len()].copy_from_slice(&patch);
    }
    fs::write(path, bytes)
}

/// What to write where in `user32.dll` so that a message box is answered at once. The new code goes in
/// the padding of its section, where no relocation changes it.
fn patches<Headers: ImageNtHeaders>(bytes: &[u8]) -> Option<[(usize, Vec<u8>); 3]> {
    let file = PeFile::<Headers>::parse(bytes).ok()?;
    let export = file.exports().ok()?.into_iter().find(|it| it.name() == MESSAGE_BOX)?;
    let address = (export.address() - file.relative_address_base()) as u32;
    let section = file.section_table().section_containing(address)?;
    let (entry, _) = section.pe_file_range_at(address)?;
    let (start, used) = section.pe_file_range();

    let (load_style, leave): (&[u8], &[u8]) = match file.is_64() {
        // mov ecx, [rcx+40]; ret
        true => (&[0x8b, 0x49, 40], &[0xc3]),
        // mov ecx, [esp+4]; mov ecx, [ecx+20]; ret 4
        false => (&[0x8b, 0x4c, 0x24, 4, 0x8b, 0x49, 20], &[0xc2, 4, 0]),
    };
    // shl ecx, 2; mov eax, ANSWERS; shr eax, cl; and eax, 15
    let code = [
        load_style,
        &[0xc1, 0xe1, 2, 0xb8],
        &ANSWERS.to_le_bytes(),
        &[0xd3, 0xe8, 0x83, 0xe0, 15],
        leave,
    ]
    .concat();
    let jump = [&[0xe9][..], &(start + used).wrapping_sub(entry + 5).to_le_bytes()].concat();
    let has_room = used + code.len() as u32 <= section.size_of_raw_data.get(LittleEndian);
    has_room.then(|| {
        [
            (entry as usize, jump),
            ((start + used) as usize, code),
            (MARK_OFFSET, INSCIOS_MARK.into()),
        ]
    })
}
