//! Gives the frames of a stack their functions' names and their source lines.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use addr2line::Loader;
use inscio_address::{FileAddress, Location};
use inscio_binary::{Binary, Options};
use inscio_findings::{Finding, Kind};
use itertools::Itertools;
use serde::Serialize;

use crate::{ModuleFile, Setup};

/// A place in code, with what is known of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Frame {
    /// The module and the address.
    #[serde(flatten)]
    pub location: Location,
    /// Its function's name, demangled; for a stripped one, `sub_` and its start address.
    pub function: Option<String>,
    /// Where that function starts.
    pub function_address: Option<FileAddress>,
    /// The function that the compiler inlined there, to which `source` belongs.
    pub inlined: Option<String>,
    /// Its line in the source.
    pub source: Option<SourceLine>,
}

/// A line of source code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourceLine {
    /// The file, as the compiler knew it.
    pub file: String,
    /// The line's number, from 1.
    pub line: u32,
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl Frame {
    /// In few words: `parse at parser.c:12`, or `sub_1c40 (viewer+0x1c52)`.
    pub fn brief(&self) -> String {
        match (self.inlined.as_ref().or(self.function.as_ref()), &self.source) {
            (Some(name), Some(SourceLine { file, line })) => {
                format!("{name} at {}:{line}", file.rsplit('/').next().unwrap_or(file))
            }
            (Some(name), None) => format!("{name} ({})", self.location),
            (None, _) => self.location.to_string(),
        }
    }
}

/// In full: `viewer+0x1c52 in parse at /src/parser.c:12`.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.location)?;
        if let Some(function) = &self.function {
            write!(f, " in {function}")?;
        }
        if let Some(inlined) = &self.inlined {
            write!(f, ", inlined {inlined}")?;
        }
        self.source.iter().try_for_each(|source| write!(f, " at {source}"))
    }
}

/// Names places in a campaign's modules, each of which it reads when it first needs it.
///
/// A file that has changed since the campaign names nothing: its addresses mean something else.
#[derive(Default)]
pub struct Symbolizer {
    modules: HashMap<String, ModuleSymbols>,
}

struct ModuleSymbols {
    file: ModuleFile,
    is_unchanged: OnceCell<bool>,
    binary: OnceCell<Option<Binary>>,
    lines: OnceCell<Option<Loader>>,
}

impl Symbolizer {
    /// For the modules of `setup`.
    pub fn new(setup: &Setup) -> Self {
        let module = |file: &ModuleFile| {
            let (is_unchanged, binary, lines) = Default::default();
            (file.name(), ModuleSymbols { file: file.clone(), is_unchanged, binary, lines })
        };
        Self { modules: setup.modules.iter().map(module).collect() }
    }

    /// Names an instruction.
    pub fn name(&self, instruction: &Location) -> Frame {
        self.frame(instruction, false)
    }

    /// Names the call that returns to `location`.
    pub fn name_call(&self, location: &Location) -> Frame {
        self.frame(location, true)
    }

    /// Names a finding's stack.
    pub fn stack(&self, finding: &Finding) -> Vec<Frame> {
        (0..finding.frames.len()).map(|depth| self.frame_of(finding, depth)).collect()
    }

    /// Names an instruction and the return addresses above it.
    pub fn name_all(&self, frames: &[Location]) -> Vec<Frame> {
        frames.iter().enumerate().map(|(depth, frame)| self.frame(frame, depth > 0)).collect()
    }

    /// Names the innermost frame of a finding that lies outside the runtime libraries.
    pub fn place(&self, finding: &Finding) -> Option<Frame> {
        Some(self.frame_of(finding, own_depth(finding)?))
    }

    /// The files that were needed so far, but are gone or are not what the campaign ran.
    pub fn changed(&self) -> Vec<&Path> {
        let changed = self.modules.values().filter(|m| m.is_unchanged.get() == Some(&false));
        changed.map(|module| module.file.path.as_path()).sorted().collect()
    }

    pub(crate) fn binary(&self, module: &str) -> Option<&Binary> {
        let module = self.module(module)?;
        module.binary.get_or_init(|| Binary::open(&module.file.path).ok()).as_ref()
    }

    fn module(&self, name: &str) -> Option<&ModuleSymbols> {
        let module = self.modules.get(name)?;
        module.is_unchanged.get_or_init(|| module.file.is_unchanged()).then_some(module)
    }

    fn frame_of(&self, finding: &Finding, depth: usize) -> Frame {
        self.frame(&finding.frames[depth], depth > 0 || finding.kind == Kind::Hang)
    }

    fn frame(&self, location: &Location, is_return: bool) -> Frame {
        // A call can be the last instruction of its line, and of its function.
        let within = location.address.0.wrapping_sub(is_return.into());
        let binary = self.binary(&location.module);
        let function = binary.and_then(|binary| binary.function_at(FileAddress(within)));
        let (mut names, source) = self.debug_info(&location.module, within).unwrap_or_default();
        let outermost = names.pop();
        let name = function.and_then(|function| function.name.clone()).or(outermost);
        Frame {
            location: location.clone(),
            function: name.or(function.map(|function| function.label().into_owned())),
            function_address: function.map(|function| function.address),
            inlined: names.into_iter().next(),
            source,
        }
    }

    /// The functions at `address`, the innermost inlined one first, and its line.
    fn debug_info(&self, module: &str, address: u64) -> Option<(Vec<String>, Option<SourceLine>)> {
        let module = self.module(module)?;
        let load = || Loader::new(Options::default().dwarf_file(&module.file.path)?).ok();
        let lines = module.lines.get_or_init(load);
        let mut frames = lines.as_ref()?.find_frames(address).ok()?;
        let (mut names, mut source) = (Vec::new(), None);
        while let Ok(Some(frame)) = frames.next() {
            let line = frame.location.and_then(|location| {
                Some(SourceLine { file: location.file?.into(), line: location.line? })
            });
            source = source.or(line);
            let name = frame.function.and_then(|name| Some(name.raw_name().ok()?.into_owned()));
            names.extend(name.map(|name| inscio_binary::demangle(&name).unwrap_or(name)));
        }
        Some((names, source))
    }
}

/// The depth of a finding's innermost frame outside the runtime libraries, or else 0.
pub(crate) fn own_depth(finding: &Finding) -> Option<usize> {
    let own = finding.own_frame()?;
    finding.frames.iter().position(|frame| frame == own)
}
