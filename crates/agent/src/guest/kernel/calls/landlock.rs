//! Landlock rulesets with no rule, with which programs such as xz shut themselves in once they have
//! opened their input. What a ruleset forbids is not kept: a run that uses a path afterwards is
//! handed over.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile};
use crate::guest::linux::Template;
use crate::guest::prelude::*;

impl Kernel {
    pub fn landlock_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, ..] = arguments;
        Some(match number {
            nr::LANDLOCK_CREATE_RULESET => self.make_ruleset(first, second, third as u32),
            nr::LANDLOCK_RESTRICT_SELF => match self.open_file(first) {
                Ok(file) if file.object == Object::Ruleset && second as u32 == 0 => {
                    self.process.settings.is_landlocked = true;
                    Ok(0)
                }
                _ => Err(Stop::Unsupported),
            },
            _ => return None,
        })
    }

    /// With a flag, the call only asks what the kernel's Landlock can do.
    fn make_ruleset(&mut self, attributes: u64, size: u64, flags: u32) -> Reply {
        self.process.memory.for_reading(attributes, size).map_err(Stop::unless_error)?;
        let answer = sys::simple(nr::LANDLOCK_CREATE_RULESET, [attributes, size, flags.into()])?;
        if flags != 0 {
            return Ok(answer);
        }
        sys::simple(nr::CLOSE, [answer])?;
        // The kernel has one inode for all such things.
        let [real, _] = self.real.template(Template::Counter)?;
        self.add_file(OpenFile::new(Object::Ruleset, real, O_RDWR | O_CLOEXEC))
    }
}
