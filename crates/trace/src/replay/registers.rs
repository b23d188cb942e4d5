//! One thread's registers, with their shadow.

use inscio_semantics::{Cell, Flag, Place, mask};

use crate::Registers;

#[derive(Clone)]
pub(super) struct RegisterFile<Byte> {
    pub values: [u64; Cell::COUNT],
    /// For each cell, a bit for each byte that is `Some`.
    marked: [u8; Cell::COUNT],
    bytes: [[Option<Byte>; 8]; Cell::COUNT],
}

#[inline]
fn byte_mask(place: Place, size: usize) -> u8 {
    (((1u32 << size) - 1) << place.offset) as u8
}

impl<Byte: Copy> RegisterFile<Byte> {
    pub fn new() -> Box<Self> {
        Box::new(Self { values: [0; _], marked: [0; _], bytes: [[None; _]; _] })
    }

    #[inline]
    pub fn get(&self, place: Place, bits: u8) -> u64 {
        (self.values[place.cell.index()] >> (place.offset * 8)) & mask(bits)
    }

    #[inline]
    pub fn put(&mut self, place: Place, bits: u8, value: u64) {
        let (cell, shift) = (&mut self.values[place.cell.index()], place.offset * 8);
        *cell = (*cell & !(mask(bits) << shift)) | (value << shift);
    }

    pub fn bytes(&self, cell: Cell) -> [Option<Byte>; 8] {
        self.bytes[cell.index()]
    }

    /// The shadow of `size` bytes, if any of them is marked.
    #[inline]
    pub fn shadow(&mut self, place: Place, size: usize) -> Option<&mut [Option<Byte>]> {
        let (cell, offset) = (place.cell.index(), usize::from(place.offset));
        let is_marked = self.marked[cell] & byte_mask(place, size) != 0;
        is_marked.then(|| &mut self.bytes[cell][offset..offset + size])
    }

    /// Gives each of `size` bytes the shadow that `byte` returns for its index.
    #[inline]
    pub fn mark(&mut self, place: Place, size: usize, mut byte: impl FnMut(u8) -> Option<Byte>) {
        let (cell, offset) = (place.cell.index(), usize::from(place.offset));
        let mut marked = 0;
        for (index, slot) in (0..).zip(&mut self.bytes[cell][offset..offset + size]) {
            *slot = byte(index);
            marked |= u8::from(slot.is_some()) << index;
        }
        self.marked[cell] = (self.marked[cell] & !byte_mask(place, size)) | (marked << offset);
    }

    #[inline]
    pub fn unmark(&mut self, place: Place, size: usize) {
        if let Some(bytes) = self.shadow(place, size) {
            bytes.fill(None);
            self.marked[place.cell.index()] &= !byte_mask(place, size);
        }
    }

    /// Takes on the values of `registers`. The shadow stays.
    pub fn load(&mut self, registers: &Registers) {
        let mut set = |cell: Cell, value| self.values[cell.index()] = value;
        for (index, &value) in (0..).zip(&registers.general) {
            set(Cell::general(index), value);
        }
        for (index, vector) in (0..).zip(&registers.vector) {
            for (quarter, &bytes) in (0..).zip(vector.as_chunks().0) {
                set(Cell::vector(index, quarter), u64::from_le_bytes(bytes));
            }
        }
        for flag in Flag::ALL {
            set(Cell::flag(flag), registers.flags >> flag.bit() & 1);
        }
        set(Cell::FS_BASE, registers.fs_base);
        set(Cell::GS_BASE, registers.gs_base);
    }
}
