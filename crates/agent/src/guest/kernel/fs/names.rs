//! The names that a run has made or deleted, and the way from a name up to the root.
//!
//! An entry says what a name in a folder now means. It hides the real file of that name, if there
//! is one. Entries are keyed by their folder's node rather than by a path, so renaming a folder
//! changes nothing below it.

use super::files::{FileId, Origin};
use crate::guest::kernel::Kernel;
use crate::guest::linux::{Area, Path, RealFile, ReversePath};
use crate::guest::prelude::*;
use crate::guest::process::Folder;

const MAX_ENTRIES: usize = 16_384;
const MAX_TEXT: usize = 1 << 20;

/// One name of a file, as a descriptor remembers it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Unknown,
    /// A real name that no entry hides.
    Real(RealFile),
    Entry(u16),
    /// It had the name of this entry.
    Deleted(u16),
}

/// A file, with the name that it was reached by.
#[derive(Clone, Copy)]
pub struct Location {
    pub file: FileId,
    pub place: Place,
}

impl Location {
    pub fn nameless(file: FileId) -> Self {
        Self { file, place: Place::Unknown }
    }
}

#[derive(Clone, Copy)]
pub struct Entry {
    /// `None` for the name that a memfd shows.
    pub folder: Option<u16>,
    pub name: Span,
    /// `None` once it is deleted.
    pub node: Option<u16>,
    /// Whether the real folder has this name too.
    pub hides_real: bool,
    /// Whether the name is only for show, as that of a file which never had one.
    is_for_show: bool,
    /// The entry that was added to its folder before it.
    pub older: Option<u16>,
}

copied_by_field! {
    pub struct Names {
        pub entries: Table<Entry, MAX_ENTRIES>,
        /// The entries' names, and the targets of links.
        pub text: List<u8, MAX_TEXT>,
    }
}

fn hash(folder: Option<u16>, name: &[u8]) -> u64 {
    quick_hash(name).wrapping_add(u64::from(folder.unwrap_or(0)) << 32)
}

impl Names {
    pub fn entry(&self, index: u16) -> Entry {
        self.entries[usize::from(index)]
    }

    pub fn find(&self, folder: u16, name: &[u8]) -> Option<u16> {
        let is_it = |it: &Entry| {
            it.folder == Some(folder) && !it.is_for_show && self.text.at(it.name) == name
        };
        self.entries.find(hash(Some(folder), name), is_it).map(|index| index as u16)
    }

    /// Adds an entry that names nothing yet.
    pub fn add(&mut self, folder: u16, name: &[u8], older: Option<u16>) -> Result<u16, Full> {
        let (folder, span) = (Some(folder), self.text.append(name)?);
        let entry =
            Entry { folder, name: span, node: None, hides_real: false, is_for_show: false, older };
        self.entries.push(hash(folder, name), entry).map(|index| index as u16)
    }

    /// Adds the name that `/proc` shows for a file that was made with none.
    pub fn add_for_show(&mut self, folder: Option<u16>, name: &[u8]) -> Result<Place, Full> {
        let index = self.add(folder.unwrap_or(0), name, None)?;
        let entry = &mut self.entries[usize::from(index)];
        (entry.folder, entry.is_for_show) = (folder, true);
        Ok(Place::Deleted(index))
    }
}

impl Kernel {
    /// What a real file is by now: itself, or the node that stands for it.
    pub fn current(&mut self, real: RealFile) -> Result<FileId> {
        let stat = self.real.stat(real);
        let Some(node) = self.files.node_for(stat.identity()) else {
            return Ok(FileId::Real(real));
        };
        // A second mount of it would have a place and flags of its own.
        if let Origin::Itself(first) = self.files.node(node).origin
            && first != real
        {
            unsupported_if(stat.is_folder() || self.real.mount(first)? != self.real.mount(real)?)?;
        }
        Ok(FileId::Node(node))
    }

    /// What a process's working folder or root is by now.
    pub fn folder(&mut self, folder: Folder) -> Result<FileId> {
        match folder {
            Folder::Real(real) => self.current(real),
            Folder::Node(node) => Ok(FileId::Node(node)),
            Folder::Unknown => Err(Stop::Unsupported),
        }
    }

    /// A folder with its name.
    pub fn locate_folder(&mut self, folder: FileId) -> Location {
        let place = match folder {
            FileId::Real(real) => Place::Real(real),
            FileId::Node(node) => self.files.node(node).place,
            FileId::Open(_) | FileId::Proc(_) => Place::Unknown,
        };
        Location { file: folder, place }
    }

    /// What has `name` in a folder. Links are not followed, and no permission is checked.
    pub fn look_up(&mut self, folder: FileId, name: &[u8]) -> Result<Option<Location>> {
        let real_folder = match folder {
            FileId::Real(real) if self.real.area(real) == Area::ProcRoot => {
                return self.look_up_in_proc_root(real, name);
            }
            FileId::Real(real) => real,
            FileId::Node(node) => {
                fail_if(self.files.node(node).stat.links == 0, ENOENT)?;
                let names = self.files.names.get();
                if let Some(index) = names.find(node, name) {
                    let locate =
                        |it| Location { file: FileId::Node(it), place: Place::Entry(index) };
                    return Ok(names.entry(index).node.map(locate));
                }
                match self.files.node(node).origin {
                    Origin::Itself(real) => real,
                    _ => return fail_if(name.len() > MAX_NAME, ENAMETOOLONG).map(|()| None),
                }
            }
            FileId::Proc(folder) => return self.look_up_in_proc(folder, name),
            FileId::Open(_) => return Err(Stop::Unsupported),
        };
        self.look_up_real(real_folder, name)
    }

    pub fn look_up_real(&mut self, folder: RealFile, name: &[u8]) -> Result<Option<Location>> {
        let found = self.real.look_up(folder, name);
        // The agent may lack a permission that the program has.
        let is_unsure =
            || !self.process.settings.credentials.is_same_for_files(&self.machine.namespace.agent);
        unsupported_if(matches!(found, Err(Stop::Error(EACCES))) && is_unsure())?;
        let Some(real) = found? else { return Ok(None) };
        Ok(Some(Location { file: self.current(real)?, place: Place::Real(real) }))
    }

    /// The folder that has, or had, this name in it. `None` at the top.
    fn folder_with(&mut self, place: Place) -> Result<Option<FileId>> {
        match place {
            Place::Real(RealFile::ROOT) => Ok(None),
            Place::Real(real) => {
                self.current(self.real.folder_of(real).ok_or(Stop::Unsupported)?).map(Some)
            }
            Place::Entry(index) | Place::Deleted(index) => {
                Ok(self.files.names.get().entry(index).folder.map(FileId::Node))
            }
            Place::Unknown => Err(Stop::Unsupported),
        }
    }

    /// Where `..` leads from a folder that is not the process's root.
    pub fn folder_above(&mut self, folder: FileId) -> Result<FileId> {
        if let FileId::Proc(folder) = folder {
            return self.folder_above_in_proc(folder);
        }
        let place = self.locate_folder(folder).place;
        let above = self.folder_with(place)?.unwrap_or(folder);
        Ok(self.in_place_of_real_process(above))
    }

    /// Whether `folder` is `top`, or lies somewhere below it.
    pub fn is_within(&mut self, mut folder: FileId, top: FileId) -> Result<bool> {
        while folder != top {
            let place = self.locate_folder(folder).place;
            let Some(above) = self.folder_with(place)? else { return Ok(false) };
            folder = above;
        }
        Ok(true)
    }

    /// The absolute path of a name, and whether that starts at the process's root. If not, the name
    /// lies outside that, and the path starts at the top.
    pub fn path_from_root(&mut self, mut location: Location) -> Result<(Path, bool)> {
        let root = self.folder(self.process.settings.root)?;
        let mut path = ReversePath::new();
        while location.file != root {
            let names = self.files.names.get();
            match location.place {
                Place::Real(RealFile::ROOT) | Place::Unknown => {}
                Place::Real(real) => path.prepend(self.real.name(real))?,
                Place::Entry(index) | Place::Deleted(index) => {
                    path.prepend(names.text.at(names.entry(index).name))?;
                }
            }
            let Some(folder) = self.folder_with(location.place)? else { break };
            location = self.locate_folder(folder);
        }
        Ok((path.finish(true)?, location.file == root))
    }

    /// The absolute path of a name, as `/proc` shows it.
    pub fn path_of(&mut self, location: Location) -> Result<Path> {
        if let FileId::Proc(file) = location.file {
            return self.path_in_proc(file);
        }
        let (mut path, _) = self.path_from_root(location)?;
        if let Place::Deleted(_) = location.place {
            path.append(b" (deleted)")?;
        }
        Ok(path)
    }
}
