//! The result of `inscio taint`, in the shape of its JSON.

use std::collections::HashMap;
use std::ops::Range;

use iced_x86::{Formatter, Instruction, IntelFormatter, MemorySizeOptions, OpKind, Register};
use inscio_address::{Address, FileAddress, Module, ModuleMap};
use inscio_binary::{Binary, intel_formatter};
use inscio_taint::{Input, MarkedInstruction, Taint};
use inscio_trace::Trace;
use serde::Serialize;

/// How code that lies in no file is named.
const NO_MODULE: &str = "[anonymous]";

#[derive(Serialize)]
pub struct TaintReport {
    pub instructions: Vec<InstructionRow>,
    pub functions: Vec<FunctionRow>,
    pub summary: Summary,
}

#[derive(Serialize)]
pub struct Summary {
    pub instructions_run: u64,
    pub marked_instructions_run: u64,
    pub exact_share: f64,
    pub mismatches: u64,
    pub cut: bool,
}

/// Half-open ranges of input bytes.
pub type Ranges = Vec<[u64; 2]>;

#[derive(Serialize)]
pub struct Markings {
    pub input: Ranges,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address_input: Option<Ranges>,
}

#[derive(Serialize)]
pub struct InstructionRow {
    pub module: String,
    pub address: FileAddress,
    pub text: String,
    pub count: u64,
    #[serde(flatten)]
    pub markings: Markings,
    pub registers: Vec<RegisterRow>,
    pub memory: Vec<MemoryRow>,
    pub exact: bool,
}

#[derive(Serialize)]
pub struct RegisterRow {
    pub name: String,
    #[serde(flatten)]
    pub markings: Markings,
}

#[derive(Serialize)]
pub struct MemoryRow {
    /// `None` for the heap and the stack, whose `address` is the one in the process.
    pub module: Option<String>,
    pub address: FileAddress,
    pub size: u64,
    #[serde(flatten)]
    pub markings: Markings,
}

#[derive(Serialize)]
pub struct FunctionRow {
    pub module: String,
    pub address: FileAddress,
    pub name: Option<String>,
    pub count: u64,
    #[serde(flatten)]
    pub markings: Markings,
}

/// What is needed to write any row.
struct Rows<'a> {
    modules: &'a ModuleMap,
    /// Whether address dependence is shown.
    addresses: bool,
    formatter: IntelFormatter,
}

impl TaintReport {
    pub fn new(taint: &Taint, trace: &Trace, addresses: bool) -> Self {
        let mut formatter = intel_formatter();
        formatter.options_mut().set_memory_size_options(MemorySizeOptions::Minimal);
        let mut rows = Rows { modules: &trace.modules, addresses, formatter };
        let instructions: Vec<_> =
            taint.instructions.iter().filter_map(|marked| rows.instruction(marked)).collect();
        let summary = Summary {
            instructions_run: taint.summary.instructions,
            marked_instructions_run: instructions.iter().map(|row| row.count).sum(),
            exact_share: taint.exact_share(),
            mismatches: taint.summary.mismatches,
            cut: trace.cut || taint.summary.out_of_room,
        };
        Self { instructions, functions: rows.functions(taint), summary }
    }
}

fn ranges(ranges: &[Range<u64>]) -> Ranges {
    ranges.iter().map(|range| [range.start, range.end]).collect()
}

fn file_address(module: Option<&Module>, address: Address) -> FileAddress {
    module.map_or(FileAddress(address.0), |module| module.to_file(address))
}

impl Rows<'_> {
    /// `None` if there are none of the kinds that are shown.
    fn markings(&self, input: &Input) -> Option<Markings> {
        let address_input = self.addresses.then(|| ranges(&input.address));
        (self.addresses || !input.value.is_empty())
            .then(|| Markings { input: ranges(&input.value), address_input })
    }

    fn instruction(&mut self, marked: &MarkedInstruction) -> Option<InstructionRow> {
        let markings = self.markings(&marked.input)?;
        let module = self.modules.at(marked.address());
        let registers = marked.registers.iter().filter_map(|(register, input)| {
            Some(RegisterRow {
                name: register_name(*register, &marked.instruction),
                markings: self.markings(input)?,
            })
        });
        let memory = marked.memory.iter().filter_map(|(range, input)| {
            let module = self.modules.at(range.start);
            Some(MemoryRow {
                module: module.map(|module| module.name.clone()),
                address: file_address(module, range.start),
                size: range.end - range.start,
                markings: self.markings(input)?,
            })
        });
        Some(InstructionRow {
            module: module.map_or(NO_MODULE, |module| &module.name).to_owned(),
            address: file_address(module, marked.address()),
            count: if self.addresses { marked.count_of_either } else { marked.count },
            markings,
            registers: registers.collect(),
            memory: memory.collect(),
            exact: marked.exact,
            text: self.text(marked.instruction, module.map_or(0, |module| module.bias)),
        })
    }

    /// The instruction with the addresses that it has in its file.
    fn text(&mut self, mut instruction: Instruction, bias: u64) -> String {
        if instruction.is_ip_rel_memory_operand() {
            instruction
                .set_memory_displacement64(instruction.memory_displacement64().wrapping_sub(bias));
        } else if instruction.op0_kind() == OpKind::NearBranch64 {
            instruction.set_near_branch64(instruction.near_branch64().wrapping_sub(bias));
        } else if instruction.op0_kind() == OpKind::NearBranch32 {
            instruction.set_near_branch32(instruction.near_branch32().wrapping_sub(bias as u32));
        }
        let mut text = String::new();
        self.formatter.format(&instruction, &mut text);
        text
    }

    fn functions(&self, taint: &Taint) -> Vec<FunctionRow> {
        let mut binaries = HashMap::new();
        let mut names = HashMap::new();
        let reach = taint.reach(|address| {
            let module = self.modules.at(address)?;
            // The vDSO has no file, and so no functions.
            let binary =
                binaries.entry(&module.path).or_insert_with(|| Binary::open(&module.path).ok());
            let function = binary.as_ref()?.function_at(module.to_file(address))?;
            let entry = module.to_process(function.address);
            names.entry(entry).or_insert_with(|| (module, function.name.clone()));
            Some(entry)
        });
        let rows = reach.into_iter().filter_map(|(entry, reach)| {
            let (module, name) = names.remove(&entry)?;
            Some(FunctionRow {
                module: module.name.clone(),
                address: module.to_file(entry),
                name,
                count: if self.addresses { reach.count_of_either } else { reach.count },
                markings: self.markings(&reach.input)?,
            })
        });
        rows.collect()
    }
}

/// A general register is named in full, and a vector register as wide as `instruction` has it.
fn register_name(register: Register, instruction: &Instruction) -> String {
    let is_wide = |operand| instruction.op_register(operand).is_ymm();
    match register {
        Register::None => "flags".into(),
        Register::ST0 => "x87".into(),
        _ if register.is_ymm() && !(0..instruction.op_count()).any(is_wide) => {
            format!("xmm{}", register.number())
        }
        _ => format!("{register:?}").to_lowercase(),
    }
}
