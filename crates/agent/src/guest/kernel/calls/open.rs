//! Calls that open a file by its path, or make one as they do so.

use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{FileId, Location, Lookup, Object, OpenFile, ResolvedPath};
use crate::guest::linux::{Path, Template};
use crate::guest::prelude::*;

/// The flags of `open` that are modelled.
const KNOWN_FLAGS: u32 =
    O_ACCMODE | ONLY_FOR_OPENING | FOR_PATH | FOR_TRANSFERS | O_TMPFILE | O_NOATIME;
const ONLY_FOR_OPENING: u32 = O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC;
const FOR_TRANSFERS: u32 = O_APPEND | O_NONBLOCK | O_DSYNC | O_SYNC | O_LARGEFILE;
/// Those that count together with `O_PATH`.
const FOR_PATH: u32 = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;

/// What a file was opened as, and the real descriptor that answers for it.
type Opened = (Object, u32);

/// What the kernel adds to the flags of every file that is opened.
pub(super) fn implied_flags() -> u32 {
    bit_if(!cpu::is_32_bit(), O_LARGEFILE)
}

impl Kernel {
    pub fn open_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::OPEN => self.open(AT_FDCWD, first, second as u32, third as u32, 0),
            nr::OPENAT => self.open(first, second, third as u32, fourth as u32, 0),
            nr::CREAT => self.open(AT_FDCWD, first, O_CREAT | O_WRONLY | O_TRUNC, second as u32, 0),
            nr::OPENAT2 => self.open_restricted(first, second, third, fourth),
            _ => return None,
        })
    }

    /// `openat2`, which refuses the flags and modes that `open` ignores.
    fn open_restricted(&mut self, folder: u64, pointer: u64, how: u64, size: u64) -> Reply {
        const SCOPES: u64 = RESOLVE_BENEATH | RESOLVE_IN_ROOT;
        const KNOWN: u64 = RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_SYMLINKS | SCOPES;
        type OpenHow = [u64; 3];
        fail_if(size < size_of::<OpenHow>() as u64, EINVAL)?;
        unsupported_if(size > size_of::<OpenHow>() as u64)?;
        let [flags, mode, restrictions] = self.process.memory.read::<OpenHow>(how)?;
        unsupported_if(flags & !u64::from(KNOWN_FLAGS) != 0 || restrictions & !KNOWN != 0)?;
        let flags = flags as u32;
        let max_mode = if flags & (O_CREAT | O_TMPFILE) == 0 { 0 } else { ALL_MODE_BITS };
        fail_if(restrictions & SCOPES == SCOPES || mode > max_mode.into(), EINVAL)?;
        fail_if(flags & O_PATH != 0 && flags & !FOR_PATH != 0, EINVAL)?;
        self.open(folder, pointer, flags, mode as u32, restrictions)
    }

    fn open(
        &mut self,
        folder: u64,
        pointer: u64,
        flags: u32,
        mode: u32,
        restrictions: u64,
    ) -> Reply {
        let flags = match flags & (O_PATH | O_SYNC) {
            0 => flags | implied_flags(),
            O_SYNC => flags | implied_flags() | O_DSYNC,
            _ => flags & FOR_PATH,
        };
        if let Some(waiting) = self.process.thread().progress.checked_sub(1) {
            return self.await_partner(waiting);
        }
        let has = |wanted| flags & wanted == wanted;
        let is_whole_tmpfile = has(O_DIRECTORY) && !has(O_CREAT) && flags & O_ACCMODE != O_RDONLY;
        fail_if(has(O_TMPFILE) && !is_whole_tmpfile, EINVAL)?;
        let number = self.process.descriptors.lowest_free(0)?;
        let follows = !has(O_NOFOLLOW) && !has(O_CREAT | O_EXCL);
        let how = Lookup { follows, creates: has(O_CREAT), restrictions };
        let path = self.resolve_with(folder, pointer, how);
        // Kernels differ on these.
        unsupported_if(flags & !KNOWN_FLAGS != 0 || has(O_ACCMODE) || has(O_CREAT | O_DIRECTORY))?;
        let (path, mode) = (path?, S_IFREG | mode & ALL_MODE_BITS);
        let (location, (object, real)) = match path.found {
            None if has(O_CREAT) => {
                let (node, place) = self.create(&path.parent, mode)?;
                (Location { file: FileId::Node(node), place }, self.opened_node(node))
            }
            Some(_) if has(O_CREAT | O_EXCL) => return Err(EEXIST.into()),
            Some(found) if has(O_TMPFILE) => self.make_nameless(found.file, flags, mode)?,
            _ => self.open_existing(&path, flags)?,
        };
        let location = Some(location).filter(|it| !matches!(it.file, FileId::Open(_)));
        let file = OpenFile { location, ..OpenFile::new(object, real, flags & !ONLY_FOR_OPENING) };
        match (object, location) {
            (Object::Pipe(node), Some(_)) => self.open_named_pipe(number, file, node),
            _ => self.add_file_as(number, file),
        }
    }

    fn opened_node(&mut self, node: u16) -> Opened {
        (Object::Node(node), self.files.node(node).real)
    }

    /// `O_TMPFILE`.
    fn make_nameless(
        &mut self,
        folder: FileId,
        flags: u32,
        mode: u32,
    ) -> Result<(Location, Opened)> {
        fail_if(self.kind_of(folder)? != S_IFDIR, ENOTDIR)?;
        // Not every file system can, and they differ on a folder that is deleted.
        unsupported_if(
            !self.file_system_of(folder)?.is_common() || self.stat_of(folder)?.links == 0,
        )?;
        self.check_may_add(folder)?;
        let (node, folder) = (self.make_node(folder, mode)?, self.node_to_change(folder)?);
        self.files.node(node).is_linkable = flags & O_EXCL == 0;
        let mut name = Path::new(b"#")?;
        name.append_number(self.files.node(node).stat.inode)?;
        let place = self.files.names.get_mut().add_for_show(Some(folder), name.text())?;
        Ok((Location { file: FileId::Node(node), place }, self.opened_node(node)))
    }

    fn open_existing(&mut self, path: &ResolvedPath, flags: u32) -> Result<(Location, Opened)> {
        let mut found = path.existing()?;
        let kind = self.kind_of(found.file)?;
        if flags & O_CREAT != 0 {
            fail_if(kind == S_IFDIR, EISDIR)?;
            if !matches!(found.file, FileId::Proc(_)) {
                self.check_may_reuse(path.parent.folder, found.file)?;
            }
        }
        fail_if(flags & O_DIRECTORY != 0 && kind != S_IFDIR, ENOTDIR)?;
        if flags & O_PATH != 0 {
            return self.open_only_path(found.file).map(|opened| (found, opened));
        }
        let ways = [MAY_READ, MAY_WRITE, MAY_READ | MAY_WRITE][(flags & O_ACCMODE) as usize]
            | if flags & O_TRUNC != 0 { MAY_WRITE } else { 0 };
        fail_if(kind == S_IFLNK, ELOOP)?;
        fail_if(kind == S_IFDIR && ways != MAY_READ, EISDIR)?;
        self.check_permission(found.file, ways)?;
        fail_if(flags & O_NOATIME != 0 && !self.acts_as_owner(found.file)?, EPERM)?;
        if kind == S_IFREG
            && ways != MAY_READ
            && !matches!(found.file, FileId::Open(_) | FileId::Proc(_))
        {
            // The kernel refuses if it is a program that is running.
            let inode = self.attributes_of(found.file)?.inode;
            let mut mappings = self.process.memory.regions.mappings_of(inode);
            unsupported_if(mappings.any(|it| it.is_executable()))?;
            drop(mappings);
            found.file = FileId::Node(self.node_to_change(found.file)?);
        }
        let opened = self.open_by_kind(found.file, kind)?;
        match opened.0 {
            Object::Node(node) if flags & O_TRUNC != 0 => self.truncate_node(node, 0)?,
            Object::InputPipe if ways != MAY_READ => return Err(Stop::Unsupported),
            Object::Output(stream) if flags & O_TRUNC != 0 => self.resize_output(stream, 0)?,
            _ => {}
        }
        Ok((found, opened))
    }

    /// `O_PATH`, which needs no real descriptor.
    fn open_only_path(&mut self, file: FileId) -> Result<Opened> {
        match file {
            FileId::Real(_) => Ok((Object::Real, self.machine.input_descriptor)),
            FileId::Node(node) => Ok(self.opened_node(node)),
            FileId::Proc(_) => Ok((Object::ProcFolder, self.machine.input_descriptor)),
            FileId::Open(_) => Err(Stop::Unsupported),
        }
    }

    /// A file in `/proc` whose text the agent writes.
    fn open_text(&mut self) -> Result<Opened> {
        let (stat, like) =
            (Stat { mode: S_IFREG, ..Stat::default() }, self.machine.input_descriptor);
        Ok((Object::ProcText(self.files.add_new_node(stat, like)?), like))
    }

    fn open_by_kind(&mut self, file: FileId, kind: u32) -> Result<Opened> {
        const TERMINAL: u64 = 5 << 8;
        let like = self.machine.input_descriptor;
        match (file, kind) {
            (_, S_IFSOCK) => Err(ENXIO.into()),
            (FileId::Real(real), S_IFREG) if self.lists_sockets(real) => self.open_text(),
            (FileId::Real(real), S_IFREG) if self.lists_segments(real) => Err(Stop::Unsupported),
            (FileId::Real(real), S_IFREG | S_IFDIR) => Ok((Object::Real, self.open_real(real)?)),
            (FileId::Node(node), S_IFREG | S_IFDIR) => Ok(self.opened_node(node)),
            // Another real process may have a real one open.
            (FileId::Node(node), S_IFIFO) if self.real_file(file).is_none() => {
                Ok((Object::Pipe(node), self.real.template(Template::Pipe)?[0]))
            }
            (FileId::Proc(_), S_IFDIR) => Ok((Object::ProcFolder, like)),
            (FileId::Proc(_), _) => self.open_text(),
            (FileId::Real(real), S_IFCHR) => {
                let stat = self.real.stat(real);
                // The program has a session of its own, with no terminal.
                fail_if(stat.special_device == TERMINAL, ENXIO)?;
                Ok((Object::device(&stat).ok_or(Stop::Unsupported)?, self.open_real(real)?))
            }
            (FileId::Open(index), _) => match self.files.open[usize::from(index)] {
                OpenFile { object: object @ Object::Output(_), real, .. } => Ok((object, real)),
                OpenFile { object, real, .. } if object.is_pipe() => Ok((object, real)),
                _ => Err(Stop::Unsupported),
            },
            _ => Err(Stop::Unsupported),
        }
    }
}
