//! DWARF unwind tables, and the C++ call-site tables that they point to.

use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Pointer, Reader, UnwindSection,
};
use rustc_hash::FxHashMap;

use super::{Frame, Handler, Image, Segment};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The table that `PT_GNU_EH_FRAME` points to. It ends at its terminator.
pub(super) fn find_by_header<'a>(image: &Image<'a>, header: Segment) -> Option<Segment<'a>> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let parsed = EhFrameHdr::new(header.bytes, LittleEndian);
    let parsed = parsed.parse(&bases, image.pointer_size() as u8).ok()?;
    let address = parsed.eh_frame_ptr().direct().ok()?;
    Some(Segment { address, bytes: image.bytes_at(address) })
}

pub(super) fn read(image: &mut Image, table: Segment) {
    const DAMAGED: &str = "the unwind table is damaged";
    let mut section = EhFrame::new(table.bytes, LittleEndian);
    section.set_address_size(image.pointer_size() as u8);
    let bases = BaseAddresses::default().set_eh_frame(table.address);
    let mut common = FxHashMap::default();
    let mut entries = section.entries(&bases);
    // Entries can share one call-site table; there cannot be more calls than bytes of code.
    let mut calls_left = image.code_size();
    loop {
        let partial = match entries.next() {
            Ok(Some(CieOrFde::Fde(partial))) => partial,
            Ok(Some(CieOrFde::Cie(_))) => continue,
            Ok(None) => return,
            Err(_) => return image.warn(DAMAGED),
        };
        let entry = partial.parse(|section, bases, offset| {
            common.entry(offset.0).or_insert_with(|| section.cie_from_offset(bases, offset)).clone()
        });
        let Ok(entry) = entry else {
            image.warn(DAMAGED);
            continue;
        };
        let mut start = entry.initial_address();
        let end = start.saturating_add(entry.len());
        let is_part = !entry.is_signal_trampoline() && starts_mid_frame(&entry, &section, &bases);
        if entry.is_signal_trampoline() && start % 2 == 1 {
            // glibc starts this entry one byte early, inside the padding before the code.
            start = start.saturating_add(1);
        }
        if !image.is_code(start) {
            continue;
        }
        image.frames.push(Frame { range: start..end, is_part });
        if let Some(Pointer::Direct(address @ 1..)) = entry.lsda()
            && read_call_sites(image, address, start, &mut calls_left).is_err()
        {
            image.warn("an exception table is damaged or in an unknown form");
        }
    }
}

/// Whether a stack frame already exists at the first instruction, as it does in a cold part.
fn starts_mid_frame<'a>(
    entry: &FrameDescriptionEntry<Bytes<'a>>,
    section: &EhFrame<Bytes<'a>>,
    bases: &BaseAddresses,
) -> bool {
    let return_address = u64::from(entry.cie().address_size());
    let mut instructions = entry.instructions(section, bases);
    while let Ok(Some(instruction)) = instructions.next() {
        match instruction {
            CallFrameInstruction::AdvanceLoc { delta: 1.. } => break,
            CallFrameInstruction::DefCfaOffset { offset }
            | CallFrameInstruction::DefCfa { offset, .. }
                if offset > return_address =>
            {
                return true;
            }
            CallFrameInstruction::DefCfaExpression { .. } => return true,
            _ => {}
        }
    }
    false
}

/// Reads the language-specific data of gcc's and LLVM's personality routines.
fn read_call_sites(
    image: &mut Image,
    address: u64,
    function: u64,
    calls_left: &mut usize,
) -> gimli::Result<()> {
    const OMITTED: u8 = gimli::DW_EH_PE_omit.0;
    let whole = Bytes::new(image.bytes_at(address), LittleEndian);
    let mut data = whole;
    let word = image.pointer_size() as u8;
    let pads_base = match data.read_u8()? {
        OMITTED => function,
        encoding => {
            let here = address + data.offset_from(whole) as u64;
            let is_relative = gimli::DwEhPe(encoding).application() == gimli::DW_EH_PE_pcrel;
            let origin = if is_relative { here } else { 0 };
            read_encoded(&mut data, encoding, word)?.wrapping_add(origin)
        }
    };
    if data.read_u8()? != OMITTED {
        data.skip_leb128()?;
    }
    let encoding = data.read_u8()?;
    let length = data.read_uleb128()?;
    let mut sites = data.split(length as usize)?;
    while !sites.is_empty() && *calls_left > 0 {
        *calls_left -= 1;
        let start = function.wrapping_add(read_encoded(&mut sites, encoding, word)?);
        let calls = start..start.saturating_add(read_encoded(&mut sites, encoding, word)?);
        let pad = read_encoded(&mut sites, encoding, word)?;
        sites.skip_leb128()?;
        if pad != 0 {
            image.handlers.push(Handler { calls, landing_pad: pads_base.wrapping_add(pad) });
        }
    }
    Ok(())
}

fn read_encoded(data: &mut Bytes, encoding: u8, word: u8) -> gimli::Result<u64> {
    match gimli::DwEhPe(encoding).format() {
        gimli::DW_EH_PE_absptr => data.read_address(word),
        gimli::DW_EH_PE_uleb128 => data.read_uleb128(),
        gimli::DW_EH_PE_udata4 => data.read_u32().map(u64::from),
        gimli::DW_EH_PE_sdata4 => data.read_i32().map(|value| value as u64),
        gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => data.read_u64(),
        _ => Err(gimli::Error::UnsupportedPointerEncoding),
    }
}
