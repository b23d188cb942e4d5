//! The ranking as a script for a disassembler.
//!
//! A script holds only numbers and our own words, never a name from the file.

use inscio_address::FileAddress;

use super::report::Row;

/// The tool that is to run the script.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Disassembler {
    /// Python for Ghidra's Script Manager
    Ghidra,
    /// IDAPython, for File > Script file
    Ida,
}

const GHIDRA: &str = r#"
def place(offset):
    return currentProgram.getImageBase().add(offset)

def read(address):
    return getPlateComment(address)

def write(address, comment):
    setPlateComment(address, comment)
"#;

const IDA: &str = r#"
import idaapi
import idc

def place(offset):
    # IDA's image base is 0 for an ELF file until it is rebased.
    return (idaapi.get_imagebase() or LINKED_BASE) + offset

def read(address):
    return idc.get_cmt(address, 0)

def write(address, comment):
    idc.set_cmt(address, comment, 0)
"#;

const APPLY: &str = r#"
for line in RANKING.strip().splitlines():
    offset, text = line.split(" ", 1)
    address = place(int(offset, 16))
    kept = [old for old in (read(address) or "").splitlines() if not old.startswith("inscio: ")]
    write(address, "\n".join(kept + ["inscio: " + text]))
"#;

/// A script that comments each function, and keeps the user's own comments.
pub fn script(tool: Disassembler, base: FileAddress, rows: &[Row]) -> String {
    let mut script = String::from("# Adds inscio's ranking to the comments of functions.\n");
    let (preamble, functions) = match tool {
        Disassembler::Ghidra => ("# @category inscio\n".into(), GHIDRA),
        Disassembler::Ida => (format!("LINKED_BASE = {base}\n"), IDA),
    };
    script += &preamble;
    // One string, since Jython cannot compile a list of thousands of items.
    script += "\n# Offsets from the image base.\nRANKING = \"\"\"\n";
    for Row { address, rank, tier, score, reasons, .. } in rows {
        let offset = *address - base;
        script += &format!("{offset:#x} rank {rank}, tier {tier}, score {score:.2}: {reasons}\n");
    }
    script + "\"\"\"\n" + functions + APPLY
}
