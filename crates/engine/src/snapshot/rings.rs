//! Taking a process's io_uring rings away from the kernel, whose threads would work on them in runs.

use std::os::unix::fs::MetadataExt;

use inscio_address::Address;
use inscio_agent::layout::{RING_NEEDS_WAKING, RING_REQUESTS, RingParameters, RingSetup};
use inscio_process::{Mapping, Stopped};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_SHARED, PROT_READ, PROT_WRITE};

use super::inject::call;
use crate::Result;

/// What `/proc` calls a ring.
pub const LINK: &str = "anon_inode:[io_uring]";

/// A ring with no request under way.
pub struct Ring {
    pub inode: u64,
    pub setup: RingSetup,
}

/// Puts ordinary shared memory in the place of every ring's, and gives those that the agent can go on
/// with.
pub fn take_over(process: &mut Stopped) -> Result<Vec<Ring>> {
    let mut mappings = process.maps()?;
    mappings.retain(|mapping| mapping.name.as_os_str() == LINK);
    mappings.iter().try_for_each(|mapping| replace_with_copy(process, mapping))?;
    let thread = process.reader();
    let mut rings = Vec::new();
    for (descriptor, words) in process.rings() {
        let path = thread.descriptor_path(descriptor);
        let Some(file) = path
            .metadata()
            .ok()
            .filter(|_| path.read_link().is_ok_and(|it| it.as_os_str() == LINK))
        else {
            continue;
        };
        let own: Vec<_> = mappings.iter().filter(|mapping| mapping.inode == file.ino()).collect();
        let start_of =
            |offset| own.iter().find(|it| it.offset == offset).map(|it| it.range.start.0);
        let Some((queues, requests)) = start_of(0).zip(start_of(RING_REQUESTS)) else { continue };
        let parameters = RingParameters::from_words(words);
        let field = |offset: u32| Address(queues + u64::from(offset));
        let read = |offset| process.memory().read_u64(field(offset)).map(|word| word as u32);
        let RingParameters { submissions, completions, .. } = parameters;
        if parameters.has_thread() {
            process.memory().write(field(submissions.flags()), &RING_NEEDS_WAKING.to_le_bytes())?;
        }
        let counts = [read(submissions.head)?, read(submissions.tail)?, read(completions.tail)?];
        // Without a thread, requests that wait to be submitted are no harm.
        let is_idle =
            counts[0] == counts[2] && (counts[0] == counts[1] || !parameters.has_thread());
        if own.len() == 2 && is_idle {
            rings.push(Ring {
                inode: file.ino(),
                setup: RingSetup { parameters, queues, requests },
            });
        }
    }
    Ok(rings)
}

/// Older kernels let nobody else read a ring, so the process copies it itself, by way of a file.
fn replace_with_copy(process: &mut Stopped, mapping: &Mapping) -> Result<()> {
    const BELOW_RED_ZONE: u64 = 256;
    let thread = process.reader();
    let (start, length) = (mapping.range.start.0, mapping.range.end - mapping.range.start);
    let empty_name = thread.registers()?.rsp - BELOW_RED_ZONE;
    process.memory().write(Address(empty_name), &[0])?;
    let file = call(process, thread, libc::SYS_memfd_create, &[empty_name, 0])?;
    let (protection, flags) = (PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED);
    call(process, thread, libc::SYS_write, &[file, start, length])?;
    call(
        process,
        thread,
        libc::SYS_mmap,
        &[start, length, protection as u64, flags as u64, u64::MAX, 0],
    )?;
    call(process, thread, libc::SYS_pread64, &[file, start, length, 0])?;
    call(process, thread, libc::SYS_close, &[file]).map(drop)
}
