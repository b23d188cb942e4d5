//! Landlock rulesets with no rule, with which programs such as xz shut themselves in once they have
//! opened their input. What a ruleset forbids is not kept: a run that uses a path afterwards is
//! handed over.

use super::super::Agent;
use super::super::descriptors::{Object, OpenFile};
use super::super::lookup::Specimen;
use super::super::sys::{self, O_CLOEXEC, O_RDWR, nr};
use super::{Arguments, Reply, Stop};

impl Agent {
    pub(super) fn landlock_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [first, second, third, ..] = arguments;
        Some(match number {
            nr::LANDLOCK_CREATE_RULESET => self.make_ruleset(first, second, third as u32),
            nr::LANDLOCK_RESTRICT_SELF => match self.world.files.get(first) {
                Ok(file) if file.object == Object::Ruleset && second as u32 == 0 => {
                    self.world.state.is_shut_in = true;
                    Ok(0)
                }
                _ => Err(Stop::Unsupported),
            },
            _ => return None,
        })
    }

    /// With a flag, the call only asks what the kernel's Landlock can do.
    fn make_ruleset(&mut self, attributes: u64, size: u64, flags: u32) -> Reply {
        self.for_reading(attributes, size).map_err(Stop::unless_error)?;
        let answer = sys::plain(nr::LANDLOCK_CREATE_RULESET, [attributes, size, flags.into()])?;
        if flags != 0 {
            return Ok(answer);
        }
        sys::plain(nr::CLOSE, [answer])?;
        // The kernel has one inode for all such things.
        let [real, _] = self.lookups.specimen(Specimen::Counter)?;
        self.world.files.add(OpenFile::new(Object::Ruleset, real, O_RDWR | O_CLOEXEC))
    }
}
