//! The questions that runs ask about a real file once they have found it: its attributes and its
//! contents. `real_files` remembers the answers.

use super::abi::*;
use super::path::Path;
use super::real_files::{Address, Question, RealFile, RealFiles, fill_all, fill_one};
use super::sys;
use crate::guest::base::{Result, Stop, pod, unsupported_if};
use crate::layout::MAX_PATH;

/// Something that only newer kernels do.
#[derive(Clone, Copy)]
pub enum Feature {
    /// The call `fchmodat2`.
    ChangeModeWithFlags,
    /// `linkat` with `AT_EMPTY_PATH`, for a process with no privilege over the machine.
    LinkByDescriptor,
    /// `copy_file_range` refuses to copy from one file system to another.
    NoCopyAcross,
}

impl RealFiles {
    pub fn link_target(&mut self, link: RealFile) -> Result<&[u8]> {
        let target = self.answer(link, Question::LinkTarget, b"", |address, room| {
            let arguments = [address.base, address.path.pointer()];
            Ok(sys::fill(nr::READLINKAT, arguments, &mut room[..MAX_PATH])?)
        });
        target.map_err(Stop::unless_error)
    }

    /// Fails unless the agent may use the file in the `wanted` ways.
    pub fn check_access(&mut self, file: RealFile, wanted: u32) -> Result {
        let answer = self.answer(file, Question::Access, &[wanted as u8], |address, _| {
            let flags = AT_EACCESS | Address::FLAGS;
            let arguments = [address.base, address.path.pointer(), wanted.into(), flags];
            Ok(sys::simple(nr::FACCESSAT2, arguments)?)
        });
        answer.map(drop)
    }

    /// What `statx` says if it is asked for the fields in `wanted`.
    pub fn extended_stat(&mut self, file: RealFile, wanted: u32) -> Result<ExtendedStat> {
        let key = wanted.to_ne_bytes();
        let answer = self.answer(file, Question::ExtendedStat, &key, |address, room| {
            let arguments = [address.base, address.path.pointer(), Address::FLAGS, wanted.into()];
            fill_one::<ExtendedStat, _>(nr::STATX, arguments, room)
        });
        answer.map(pod::from_bytes).map_err(Stop::unless_error)
    }

    /// The id of the mount that it lies in.
    pub fn mount(&mut self, file: RealFile) -> Result<u64> {
        let stat = self.extended_stat(file, STATX_MNT_ID)?;
        unsupported_if(stat.mask & STATX_MNT_ID == 0).map(|()| stat.mount)
    }

    pub fn file_system(&mut self, file: RealFile) -> Result<FileSystem> {
        // The call would follow a link.
        let is_link = self.stat(file).kind() == S_IFLNK;
        let file = self.folder_of(file).filter(|_| is_link).unwrap_or(file);
        let answer = self.answer(file, Question::FileSystem, b"", |address, room| {
            let (call, file) = address.pick([nr::STATFS, nr::FSTATFS])?;
            fill_one::<FileSystem, _>(call, [file], room)
        });
        answer.map(pod::from_bytes).map_err(Stop::unless_error)
    }

    /// The names of its extended attributes, each with a terminator.
    pub fn attribute_names(&mut self, file: RealFile) -> Result<&[u8]> {
        self.answer(file, Question::AttributeNames, b"", |address, room| {
            let (call, file) = address.pick([nr::LLISTXATTR, nr::FLISTXATTR])?;
            // That is the error for a descriptor with `O_PATH`.
            let length = sys::fill(call, [file], &mut room[..MAX_ATTRIBUTE_SIZE]);
            length.map_err(|errno| if errno == EBADF { Stop::Unsupported } else { errno.into() })
        })
    }

    pub fn has_attribute(&mut self, file: RealFile, name: &[u8]) -> Result<bool> {
        match self.attribute_names(file) {
            Ok(names) => Ok(names.split(|&byte| byte == 0).any(|it| it == name)),
            Err(Stop::Error(EOPNOTSUPP)) => Ok(false),
            Err(_) => Err(Stop::Unsupported),
        }
    }

    /// The value of an extended attribute.
    pub fn attribute(&mut self, file: RealFile, name: &[u8]) -> Result<&[u8]> {
        self.answer(file, Question::Attribute, name, |address, room| {
            let (call, file) = address.pick([nr::LGETXATTR, nr::FGETXATTR])?;
            let name = Path::new(name)?;
            match sys::fill(call, [file, name.pointer()], &mut room[..MAX_ATTRIBUTE_SIZE]) {
                Err(EACCES | EBADF) => Err(Stop::Unsupported),
                length => Ok(length?),
            }
        })
    }

    /// All that `getdents64` gives for a folder.
    pub fn listing(&mut self, folder: RealFile) -> Result<&[u8]> {
        let held = self.entry(folder).descriptor;
        let listing = self.answer(folder, Question::Listing, b"", |address, room| {
            let mut list = |real: u64| {
                sys::simple(nr::LSEEK, [real, 0, SEEK_SET.into()])?;
                fill_all(nr::GETDENTS64, real, room)
            };
            match held {
                Some(real) => list(real.into()),
                None => address.while_open(list),
            }
        });
        listing.map_err(Stop::unless_error)
    }

    /// Up to `length` bytes of a file from `offset` on. `real` is a descriptor of it.
    pub fn bytes(&mut self, file: RealFile, real: u32, offset: u64, length: u64) -> Result<&[u8]> {
        self.answer(file, Question::Bytes, pod::bytes_of(&[offset, length]), |_, room| {
            Ok(sys::fill(nr::PREAD64, [real.into(), 0, 0, offset], &mut room[..length as usize])?)
        })
    }

    /// The seals of a file that is known by a descriptor.
    pub fn seals(&mut self, file: RealFile) -> Result<u8> {
        let seals = self.answer(file, Question::Seals, b"", |address, room| {
            room[0] = sys::query(address.base as u32, F_GET_SEALS)? as u8;
            Ok(1)
        });
        seals.map(pod::from_bytes)
    }

    /// All that a file of the kernel's says.
    pub fn text_of(&mut self, file: RealFile) -> Result<&[u8]> {
        self.answer(file, Question::Text, b"", |address, room| address.read_all(room))
            .map_err(Stop::unless_error)
    }

    /// The device, the inode number and the name that the real process's `maps` has for a file, given
    /// the lower half of that number.
    pub fn mapped_file(&mut self, maps: RealFile, inode: u32) -> Result<&[u8]> {
        /// The range, the permissions and the offset come before.
        const SKIPPED: usize = 3;
        self.answer(maps, Question::MappedFile, &inode.to_ne_bytes(), |address, room| {
            let (length, mut start) = (address.read_all(room)? as usize, 0);
            for line in room[..length].split(|&byte| byte == b'\n') {
                let mut fields = line.split_inclusive(|&byte| byte == b' ');
                let skipped: usize = fields.by_ref().take(SKIPPED).map(<[u8]>::len).sum();
                let number = fields
                    .nth(1)
                    .and_then(|it| core::str::from_utf8(it).ok()?.trim().parse::<u64>().ok());
                if number.is_some_and(|number| number as u32 == inode) {
                    let wanted = start + skipped..start + line.len();
                    room.copy_within(wanted.clone(), 0);
                    return Ok(wanted.len() as u64);
                }
                start += line.len() + 1;
            }
            Err(Stop::Unsupported)
        })
    }

    /// The value of a setting under `/proc/sys` that is one digit.
    pub fn setting(&mut self, path: &[u8]) -> Result<u8> {
        let file = self.at_path(path).ok_or(Stop::Unsupported)?;
        match self.text_of(file) {
            Ok(&[digit @ b'0'..=b'9', b'\n']) => Ok(digit - b'0'),
            _ => Err(Stop::Unsupported),
        }
    }

    /// Hands the run over unless the kernel has `feature`.
    pub fn require(&mut self, feature: Feature) -> Result {
        let key = [feature as u8];
        let answer = self.answer(RealFile::ROOT, Question::Feature, &key, |root, _| {
            let (empty, top) = (c"".as_ptr() as u64, root.path.pointer());
            // Each of these calls fails, in a way that tells.
            let has_it = match feature {
                Feature::ChangeModeWithFlags => {
                    sys::simple(nr::FCHMODAT2, [AT_FDCWD, empty, 0, u64::MAX]) == Err(EINVAL)
                }
                Feature::LinkByDescriptor => {
                    let link = |real| [real, empty, AT_FDCWD, top, AT_EMPTY_PATH];
                    let outcome = root.while_open(|real| Ok(sys::simple(nr::LINKAT, link(real))?));
                    matches!(outcome, Err(Stop::Error(EEXIST)))
                }
                Feature::NoCopyAcross => refuses_copy_across()?,
            };
            if has_it { Ok(0) } else { Err(ENOSYS.into()) }
        });
        answer.map(drop).map_err(Stop::unless_error)
    }
}

/// Tries to copy no bytes from a file in `/proc` to one in memory.
fn refuses_copy_across() -> Result<bool> {
    let source = Address { base: AT_FDCWD, path: Path::new(b"/proc/version")? };
    let outcome = source.while_open(|source| {
        let sink = sys::simple(nr::MEMFD_CREATE, [c"".as_ptr() as u64])?;
        // SAFETY: it is given no pointer.
        let copied = unsafe { sys::call(nr::COPY_FILE_RANGE, [source, 0, sink]) };
        sys::simple(nr::CLOSE, [sink])?;
        Ok(copied?)
    });
    Ok(matches!(outcome, Err(Stop::Error(EXDEV))))
}
