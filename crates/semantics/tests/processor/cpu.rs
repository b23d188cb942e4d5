//! Runs instructions on the real processor, through `execute.c`.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use inscio_semantics::{Cell, Flag};
use inscio_testkit::{Program, program};

pub const CODE: u64 = 0x2000_0000;
pub const DATA: u64 = 0x2001_0000;
pub const MEMORY: usize = 2048;

/// Where the parts of a `struct job` start.
pub const FLAGS: usize = 128;
pub const VECTORS: usize = FLAGS + 8;
pub const MEMORY_AT: usize = VECTORS + 512;
pub const STATE: usize = MEMORY_AT + MEMORY;
const JOB: usize = STATE + 16 + 8;

/// The general registers, `rflags`, the ymm registers and some memory.
#[derive(Clone, PartialEq, Eq)]
pub struct State(pub Vec<u8>);

impl State {
    pub fn read(&self, at: usize, size: usize) -> u64 {
        self.0[at..at + size].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
    }

    pub fn write(&mut self, at: usize, size: usize, value: u64) {
        self.0[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
    }

    pub fn flag(&self, flag: Flag) -> bool {
        self.read(FLAGS, 8) >> flag.bit() & 1 != 0
    }

    pub fn set_flag(&mut self, flag: Flag, value: bool) {
        let others = self.read(FLAGS, 8) & !(1 << flag.bit());
        self.write(FLAGS, 8, others | u64::from(value) << flag.bit());
    }

    /// Where a general or vector register's cell lies.
    pub fn offset_of(cell: Cell) -> usize {
        cell.index() * 8 + if cell.index() < 16 { 0 } else { 8 }
    }

    /// Names the byte `at`.
    pub fn name(at: usize) -> String {
        match at {
            ..FLAGS => format!("general register {}, byte {}", at / 8, at % 8),
            FLAGS..VECTORS => "rflags".into(),
            VECTORS..MEMORY_AT => {
                format!("ymm{}, byte {}", (at - VECTORS) / 32, (at - VECTORS) % 32)
            }
            _ => format!("memory at {}", at - MEMORY_AT),
        }
    }
}

/// The helper program, and the bits of the code that it is given.
pub struct Cpu(Program, u32);

impl Cpu {
    /// `None` if the processor cannot run the helper program.
    pub fn new(bits: u32) -> Option<Self> {
        if !is_x86_feature_detected!("avx2") || !is_x86_feature_detected!("bmi2") {
            inscio_testkit::skip("the processor lacks AVX2 or BMI2");
            return None;
        }
        Some(Self(program!("execute.c"), bits))
    }

    /// The state after each job's code, or `None` where it raised a signal.
    pub fn run<'a>(&self, jobs: impl Iterator<Item = (&'a [u8], &'a State)>) -> Vec<Option<State>> {
        let mut request = Vec::new();
        for (code, state) in jobs {
            request.extend(&state.0);
            request.extend(code);
            request.resize(request.len().next_multiple_of(JOB) - 8, 0x90);
            request.extend(u64::from(self.1).to_le_bytes());
        }
        let mut command = Command::new(self.0.path());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("it starts");
        let (mut stdin, mut stdout) =
            child.stdin.take().zip(child.stdout.take()).expect("its pipes");
        let (mut answer, request) = (Vec::new(), &request);
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(request));
            stdout.read_to_end(&mut answer).expect("its answer");
        });
        assert!(child.wait().expect("it ends").success());
        assert_eq!(answer.len(), request.len());
        answer
            .chunks(JOB)
            .map(|job| (job[JOB - 8] == 0).then(|| State(job[..STATE].to_vec())))
            .collect()
    }
}
