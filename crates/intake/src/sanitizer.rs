//! Sets up a sanitizer that the program was built with, so that each of its reports ends in a crash.

use std::ffi::OsString;

use bstr::ByteSlice;

use crate::Intake;

/// What an executable holds if it has a sanitizer's runtime, or calls one.
const MARKS: [&str; 4] = ["__asan_init", "__ubsan_handle_", "ASAN_OPTIONS", "UBSAN_OPTIONS"];

/// How the names of the runtimes' libraries start.
const LIBRARIES: [&str; 3] = ["libasan", "libubsan", "libclang_rt"];

/// Each variable, with the options that the user's may override.
const VARIABLES: [(&str, &str); 2] =
    [("ASAN_OPTIONS", "allocator_may_return_null=1"), ("UBSAN_OPTIONS", "halt_on_error=1")];

/// The options that they may not. The leak checker traces the program, which cannot have two tracers.
/// A report must have its stack, as modules and addresses, on standard error.
const REQUIRED: &str = "abort_on_error=1:detect_leaks=0:log_path=stderr:symbolize=0";
const REQUIRED_OF_UBSAN: &str = "print_stacktrace=1";

impl Intake {
    /// Looks among these loaded `modules` or, with none, in the program's file.
    pub(crate) fn look_for_sanitizer(&mut self, modules: &[String]) {
        let is_runtime = |name: &String| LIBRARIES.iter().any(|start| name.starts_with(start));
        let is_set_up = self
            .target
            .environment
            .iter()
            .any(|(_, value)| value.as_encoded_bytes().contains_str(REQUIRED));
        if is_set_up || !(modules.iter().any(is_runtime) || modules.is_empty() && self.has_marks())
        {
            return;
        }
        for (name, defaults) in VARIABLES {
            let environment = &mut self.target.environment;
            let given =
                environment.extract_if(.., |(other, _)| other == name).last().map(|it| it.1);
            let own = given.or(std::env::var_os(name));
            let required = (name == "UBSAN_OPTIONS")
                .then_some(REQUIRED_OF_UBSAN)
                .into_iter()
                .chain([REQUIRED]);
            let parts =
                [defaults.into()].into_iter().chain(own).chain(required.map(OsString::from));
            environment.push((name.into(), Vec::from_iter(parts).join(":".as_ref())));
        }
        self.note("the program has a sanitizer, and each of its reports is a finding; leaks are not looked for".into());
    }

    fn has_marks(&self) -> bool {
        // With `--library` the program is inscio, which has these very words.
        std::env::current_exe().is_ok_and(|own| own != self.target.program)
            && self.target.platform.wine().is_none()
            && std::fs::read(&self.target.program)
                .is_ok_and(|file| MARKS.iter().any(|mark| file.contains_str(mark)))
    }
}
