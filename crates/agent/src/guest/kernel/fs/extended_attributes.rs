//! The extended attributes of files: those of the real file, under those that the run has set or
//! removed. A run can set only attributes whose names start with `user.`.

use super::files::FileId;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;

const MAX_ATTRIBUTES: usize = 4096;
const MAX_TEXT: usize = 256 << 10;
/// Every file system that has attributes has this much room for those of one file.
const MAX_SIZE_FOR_FILE: usize = 900;
/// What a file system may need for an attribute, beyond its name and its value.
const OVERHEAD: usize = 24;

#[derive(Clone, Copy)]
struct Attribute {
    node: u16,
    name: Span,
    /// `None` once it is removed.
    value: Option<Span>,
}

copied_by_field! {
    pub struct ExtendedAttributes {
        all: List<Attribute, MAX_ATTRIBUTES>,
        text: List<u8, MAX_TEXT>,
    }
}

impl ExtendedAttributes {
    fn of(&self, file: FileId) -> impl Iterator<Item = &Attribute> {
        self.all.iter().filter(move |it| FileId::Node(it.node) == file)
    }

    fn find(&self, file: FileId, name: &[u8]) -> Option<&Attribute> {
        self.of(file).find(|it| self.text.at(it.name) == name)
    }

    /// Gives an attribute a value, or removes it.
    pub fn set(&mut self, node: u16, name: &[u8], value: Option<&[u8]>) -> Result {
        let is_it = |it: &Attribute| it.node == node && self.text.at(it.name) == name;
        if let Some(index) = self.all.iter().position(is_it) {
            self.all.remove(index..index + 1);
        }
        let value = value.map(|value| self.text.append(value)).transpose()?;
        self.all.push(Attribute { node, name: self.text.append(name)?, value })?;
        let size = |it: &Attribute| {
            Some(self.text.at(it.value?).len() + self.text.at(it.name).len() + OVERHEAD)
        };
        unsupported_if(
            self.of(FileId::Node(node)).filter_map(size).sum::<usize>() > MAX_SIZE_FOR_FILE,
        )
    }
}

/// Whether a new file gets an attribute of this name, as it does the label of a security module.
/// It is taken to get its folder's.
fn is_inherited(name: &[u8]) -> bool {
    name.starts_with(b"security.")
}

impl Kernel {
    /// Copies the value of an attribute to `into`, once the caller has checked the permission.
    pub fn read_attribute<const N: usize>(
        &mut self,
        file: FileId,
        name: &[u8],
        into: &mut List<u8, N>,
    ) -> Result {
        let changed = self.files.extended_attributes.get();
        if let Some(attribute) = changed.find(file, name) {
            return Ok(into.extend(changed.text.at(attribute.value.ok_or(ENODATA)?))?);
        }
        // For a new file, its neighbour tells whether the file system knows such names.
        let (real, is_itself) = (self.real_neighbour(file)?, self.real_file(file).is_some());
        let value = self.real.attribute(real, name)?;
        fail_if(!is_itself && !is_inherited(name), ENODATA)?;
        Ok(into.extend(value)?)
    }

    /// Copies the names of a file's attributes to `into`, each with a terminator.
    pub fn list_attributes<const N: usize>(
        &mut self,
        file: FileId,
        into: &mut List<u8, N>,
    ) -> Result {
        let (real, is_itself) = (self.real_neighbour(file)?, self.real_file(file).is_some());
        let changed = self.files.extended_attributes.get();
        let real_names = self.real.attribute_names(real)?.split(|&byte| byte == 0).filter(|name| {
            !name.is_empty()
                && (is_itself || is_inherited(name))
                && changed.find(file, name).is_none()
        });
        let added = changed.of(file).filter(|it| it.value.is_some());
        for name in real_names.chain(added.map(|it| changed.text.at(it.name))) {
            into.extend(name).and_then(|()| into.push(0))?;
        }
        Ok(())
    }
}
