//! `inscio call` for a DLL. inscio cannot load one itself, so it writes a Windows program that makes
//! the same calls: `call.exe LIBRARY FILE`.

mod assembler;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use inscio_address::{Width, cache_folder};
use object::{BinaryFormat, Object, ObjectSection, ObjectSymbol, ReadCache, SectionKind};

use self::assembler::Operand::{Element, Number, Sum};
use self::assembler::{Assembler, Cell, Operand};
use crate::calls::{Action, CHANGED_AT, Calls, INITIALIZE, INPUT, Step, Value};
use crate::{Error, Result, Target, Wine};

/// The name of the program that makes the calls.
pub const CALLER: &str = "call.exe";

/// The size of the block that holds a word, at either width.
const WORD_ROOM: u64 = size_of::<u64>() as u64;

/// The calls of a DLL that a command `inscio call LIBRARY FUNCTION TAKES FILE` stands for.
#[derive(Debug)]
pub struct DllCall<'a> {
    /// The DLL.
    pub library: &'a Path,
    /// Its width.
    pub width: Width,
    function: &'a str,
    takes: &'a str,
    /// The numbers of `--trial`.
    trial: Vec<u64>,
}

impl<'a> DllCall<'a> {
    /// `None` unless `program` is inscio, and `command` has it call a DLL.
    pub fn of(program: &Path, command: &'a [OsString]) -> Option<Self> {
        let [_, word, library, function, takes, _, rest @ ..] = command else { return None };
        std::env::current_exe().ok().filter(|own| word == "call" && own == program)?;
        let trial =
            rest.first().and_then(|it| it.to_str()?.strip_prefix("--trial=")).unwrap_or_default();
        let trial = trial.split(',').flat_map(str::parse).collect();
        Some(Self { trial, ..Self::new(library.as_ref(), function.to_str()?, takes.to_str()?)? })
    }

    /// `None` unless `library` is a Windows file.
    pub fn new(library: &'a Path, function: &'a str, takes: &'a str) -> Option<Self> {
        let data = ReadCache::new(File::open(library).ok()?);
        let file = object::File::parse(&data).ok().filter(|it| it.format() == BinaryFormat::Pe)?;
        let width = if file.is_64() { Width::Bits64 } else { Width::Bits32 };
        Some(Self { library, width, function, takes, trial: Vec::new() })
    }

    /// The file of the program that makes the calls.
    pub fn program(&self) -> Result<Vec<u8>> {
        let bad = |problem: String, advice| Error::BadProgram {
            path: self.library.into(),
            problem,
            advice,
        };
        let calls = Calls::of_command(self.function, self.takes).map_err(io::Error::other)?;
        let data = ReadCache::new(File::open(self.library)?);
        let file = object::File::parse(&data).map_err(io::Error::other)?;
        let mut caller = Caller::new(self.width);
        let (base, not_loaded) = caller.load_library();
        let function = |name: &str| Some(Sum(base, offset_of(&file, name)?));
        if let Some(initialize) = function(INITIALIZE) {
            caller.asm.call(initialize, &[caller.count, caller.words].map(|cell| Number(cell.0)));
        }
        let function = |name: &str| {
            function(name).ok_or_else(|| {
                bad(
                    format!("has no function {name}"),
                    "Name one that it exports, or give its address",
                )
            })
        };
        if self.takes == "calls" || self.trial.is_empty() {
            caller.extra_room = self.trial.first().copied().unwrap_or(0);
            caller.take_steps(&calls, function)?;
        } else {
            caller.try_arguments(function(self.function)?, self.takes == "path", &self.trial);
        }
        caller.call("exit", &[Number(0)]);
        caller.asm.land(not_loaded);
        caller.fail("error: Wine cannot load the library\nPut the DLLs that it needs beside it.\n");
        Ok(caller.asm.finish().map_err(io::Error::other)?)
    }

    /// Puts that program in the cache, and gives its path.
    pub fn provide(&self) -> Result<PathBuf> {
        let bytes = self.program()?;
        let cache = cache_folder().ok_or_else(|| io::Error::other("there is no cache folder"))?;
        let folder = cache.join("wine/callers").join(&blake3::hash(&bytes).to_hex()[..32]);
        let path = folder.join(CALLER);
        if !path.exists() {
            let mut draft = fs::create_dir_all(&folder)
                .and_then(|()| tempfile::NamedTempFile::new_in(&folder))?;
            draft.write_all(&bytes)?;
            draft.persist(&path).map_err(io::Error::from)?;
        }
        Ok(path)
    }
}

impl Target {
    /// The calls that it makes, if it is `inscio call` with a DLL.
    #[doc(hidden)]
    pub fn dll_call(&self) -> Option<DllCall<'_>> {
        DllCall::of(&self.program, &self.command)
    }

    /// Puts the Windows program that makes such calls in inscio's place.
    pub(crate) fn use_caller(&mut self) -> Result<()> {
        if let Some(call) = self.dll_call() {
            let (program, library) =
                (call.provide()?, Wine::path_within(&std::path::absolute(call.library)?));
            (self.command, self.program) = (vec![(&program).into(), library, "@@".into()], program);
        }
        Ok(())
    }
}

/// How far from the start of its DLL a function lies that is given by its name, or by its address.
fn offset_of<'a>(file: &impl Object<'a>, name: &str) -> Option<u32> {
    // A 32-bit name may carry the size of the arguments, as `_parse@8` does.
    let is_it = |known: &[u8]| {
        let plain = known.split(|&byte| byte == b'@').next().unwrap_or_default();
        plain == name.as_bytes()
            || !file.is_64() && plain.strip_prefix(b"_") == Some(name.as_bytes())
    };
    let exports = file.exports().ok()?;
    let exact = exports.iter().find(|it| it.name() == name.as_bytes());
    let exported =
        exact.or_else(|| exports.iter().find(|it| is_it(it.name()))).map(|it| it.address());
    let named =
        || file.symbols().find(|it| it.name_bytes().is_ok_and(is_it)).map(|it| it.address());
    let written =
        || u64::from_str_radix(name.strip_prefix("0x").or(name.strip_prefix("sub_"))?, 16).ok();
    let address = exported.or_else(named).or_else(written)?;
    let mut code = file.sections().filter(|it| it.kind() == SectionKind::Text);
    code.find(|it| address.wrapping_sub(it.address()) < it.size())?;
    u32::try_from(address - file.relative_address_base()).ok()
}

/// The program in the making.
struct Caller {
    asm: Assembler,
    /// `argc` and `argv`.
    count: Cell,
    words: Cell,
    /// The input's address and length, once it has been read.
    input: [Cell; 2],
    /// How much larger each buffer is than the user has said.
    extra_room: u64,
    /// The address of each name's word.
    names: BTreeMap<String, Cell>,
}

impl Caller {
    fn new(width: Width) -> Self {
        let mut asm = Assembler::new(width);
        let [count, words, data, size] = [(); 4].map(|()| asm.new_cell());
        Self { asm, count, words, input: [data, size], extra_room: 0, names: BTreeMap::new() }
    }

    /// Calls a function of the C library's.
    fn call(&mut self, function: &str, arguments: &[Operand]) -> Cell {
        let function = self.asm.import("msvcrt.dll", function);
        self.asm.call(Operand::Value(function), arguments)
    }

    fn text(&mut self, text: impl AsRef<[u8]>) -> Operand {
        Number(self.asm.add_data(text.as_ref()))
    }

    /// Gives the cell with the library's start, and the jump that is taken if it cannot be loaded.
    fn load_library(&mut self) -> (Cell, assembler::Jump) {
        /// Has the DLLs that it needs looked for beside it.
        const WITH_ALTERED_SEARCH_PATH: u64 = 8;
        let [wide_words, variables, mode] = [(); 3].map(|()| self.asm.new_cell());
        for (function, words) in [("__getmainargs", self.words), ("__wgetmainargs", wide_words)] {
            self.call(function, &[self.count.0, words.0, variables.0, 0, mode.0].map(Number));
        }
        let load = Operand::Value(self.asm.import("kernel32.dll", "LoadLibraryExW"));
        let base = self
            .asm
            .call(load, &[Element(wide_words, 1), Number(0), Number(WITH_ALTERED_SEARCH_PATH)]);
        (base, self.asm.jump_if_zero(Operand::Value(base)))
    }

    fn fail(&mut self, message: &str) {
        const STANDARD_ERROR: u64 = 2;
        const FAILURE: u64 = 2;
        let text = self.text(message);
        self.call("_write", &[Number(STANDARD_ERROR), text, Number(message.len() as u64)]);
        self.call("exit", &[Number(FAILURE)]);
    }

    /// Gives the address and the length of a block with the input, and a terminator.
    fn read_input(&mut self) -> [Cell; 2] {
        const SEEK_END: u64 = 2;
        let mode = self.text("rb");
        let file = Operand::Value(self.call("fopen", &[Element(self.words, 2), mode]));
        self.call("fseek", &[file, Number(0), Number(SEEK_END)]);
        let room = self.call("ftell", &[file]);
        self.call("rewind", &[file]);
        let data = self.call("calloc", &[Sum(room, 1), Number(1)]);
        let size =
            self.call("fread", &[Operand::Value(data), Number(1), Operand::Value(room), file]);
        self.call("fclose", &[file]);
        [data, size]
    }

    fn take_steps(
        &mut self,
        calls: &Calls,
        function: impl Fn(&str) -> Result<Operand>,
    ) -> Result<()> {
        let (first_read, mut to_end) = (calls.0.iter().position(Step::reads_input), Vec::new());
        for (index, step) in calls.0.iter().enumerate() {
            if first_read == Some(index) {
                self.input = self.read_input();
            }
            for name in calls.needed_by(index) {
                to_end.push(self.asm.jump_if_zero(Element(self.names[name], 0)));
            }
            let arguments = Vec::from_iter(step.values().iter().map(|value| self.operand(value)));
            let result = match &step.action {
                Action::Call(name, _) => Operand::Value(self.asm.call(function(name)?, &arguments)),
                Action::Keep(_) => arguments[0],
            };
            if let Some(name) = &step.name {
                let word =
                    self.names.get(name).copied().unwrap_or_else(|| self.new_block(WORD_ROOM));
                self.names.insert(name.clone(), word);
                self.asm.store(word, result);
            }
        }
        to_end.into_iter().for_each(|jump| self.asm.land(jump));
        Ok(())
    }

    /// All that a function may write to lies on the heap, where an overrun is seen.
    fn new_block(&mut self, size: u64) -> Cell {
        self.call("calloc", &[size + self.extra_room, 1].map(Number))
    }

    fn operand(&mut self, value: &Value) -> Operand {
        match value {
            Value::Number(number) => Number(number.cast_unsigned()),
            Value::Text(bytes) => self.text(bytes),
            Value::Name(name) => Element(self.names[name], 0),
            Value::Data => Operand::Value(self.input[0]),
            Value::Size => Operand::Value(self.input[1]),
            Value::Path => Element(self.words, 2),
            Value::Buffer(size) => Operand::Value(self.new_block(*size)),
            Value::AddressOf(inner) => match &**inner {
                Value::Name(name) => Operand::Value(self.names[name]),
                other => {
                    let (word, value) = (self.new_block(WORD_ROOM), self.operand(other));
                    self.asm.store(word, value);
                    Operand::Value(word)
                }
            },
        }
    }

    /// Calls `function` with the arguments of a `trial`, and says whether it has changed the buffer.
    fn try_arguments(&mut self, function: Operand, takes_path: bool, trial: &[u64]) {
        let mut arguments = Vec::from_iter(trial.iter().copied().map(Number));
        let copies = (!takes_path).then(|| [self.read_input(), self.read_input()]);
        if trial[0] == INPUT {
            arguments[0] =
                copies.map_or(Element(self.words, 2), |[[data, _], _]| Operand::Value(data));
        }
        self.asm.call(function, &arguments);
        if let Some([[data, size], [before, _]]) = copies {
            let length = self.asm.changed_length([data, before], size);
            let is_unchanged = self.asm.jump_if_zero(Operand::Value(length));
            let form = self.text(format!("{CHANGED_AT}%u\n"));
            self.call("printf", &[form, Sum(length, u32::MAX)]);
            self.asm.land(is_unchanged);
        }
    }
}
