//! Holds the rule to random expressions over a few input bytes.

use fastrand::Rng;
use inscio_semantics::Operator::{self, *};

use super::*;

const INPUT: usize = 6;

enum Node {
    Input(usize),
    Constant(u64),
    Compute(Operator, Vec<usize>),
}

/// Values with their widths, each made of earlier ones.
#[derive(Default)]
struct Program(Vec<(Node, u8)>);

impl Program {
    fn add(&mut self, node: Node, width: u8) -> usize {
        self.0.push((node, width));
        self.0.len() - 1
    }

    fn constant(&mut self, width: u8, random: &mut Rng) -> usize {
        let bytes =
            [0; 8].map(|_| [0, 0, 0xff, 0xff, 0x80, 0x0f, random.u8(..)][random.usize(..7)]);
        let choices = [
            random.u64(..66),
            random.u64(..8) * 8,
            1 << random.u8(..width),
            u64::from_le_bytes(bytes),
        ];
        self.add(Node::Constant(choices[random.usize(..4)] & mask(width)), width)
    }

    /// A constant, or an earlier value brought to `width`.
    fn operand(&mut self, width: u8, random: &mut Rng) -> usize {
        if random.u8(..4) == 0 {
            return self.constant(width, random);
        }
        let earlier = random.usize(..self.0.len());
        let operator = match self.0[earlier].1.checked_sub(width) {
            Some(0) => return earlier,
            Some(spare) => Extract(random.u8(..=spare) & if random.bool() { !7 } else { !0 }),
            None => [ZeroExtend, ZeroExtend, SignExtend][random.usize(..3)],
        };
        self.add(Node::Compute(operator, vec![earlier]), width)
    }

    fn random(random: &mut Rng) -> Self {
        let mut program = Self((0..INPUT).map(|offset| (Node::Input(offset), 8)).collect());
        for _ in 0..12 {
            let (signed, width) = (random.bool(), 8 << random.u8(..4));
            #[rustfmt::skip]
            let operators = [
                Not, SwapBytes, CountOnes, LeadingZeros, TrailingZeros, Add, Subtract, Multiply,
                MultiplyHigh { signed }, And, Or, Xor, ShiftLeft, ShiftRight, ShiftRightSigned,
                RotateLeft, Equal, Below, Less, Concat, Concat, Select, Divide { signed },
                Remainder { signed },
            ];
            let operator = operators[random.usize(..operators.len())];
            let low = if random.bool() { width / 2 } else { random.u8(1..width) };
            let (widths, result) = match operator {
                Concat => (vec![width - low, low], width),
                Select => (vec![1, width, width], width),
                Equal | Below | Less => (vec![width; 2], 1),
                _ => (vec![width; operator.arity()], width),
            };
            let operands = widths.into_iter().map(|width| program.operand(width, random)).collect();
            program.add(Node::Compute(operator, operands), result);
        }
        program
    }

    /// Every value with its markings.
    fn run(&self, input: [u8; INPUT], sets: &mut Sets) -> Vec<(u64, Word)> {
        let mut results: Vec<(u64, Word)> = Vec::new();
        for (node, width) in &self.0 {
            let mut word = Word::UNMARKED;
            let value = match node {
                Node::Input(offset) => {
                    word.add(
                        0xff,
                        Marks { value: sets.single(*offset as u32), ..Marks::NONE },
                        sets,
                    );
                    word.copies = 1;
                    input[*offset].into()
                }
                Node::Constant(constant) => *constant,
                Node::Compute(operator, operands) => {
                    let sides = [0, 1, 2].map(|index| {
                        let at = *operands.get(index).unwrap_or(&operands[0]);
                        Argument { value: results[at].0, width: self.0[at].1, word: &results[at].1 }
                    });
                    let value =
                        operator.evaluate(*width, sides[0].width, sides.map(|side| side.value));
                    if sides.iter().any(|side| side.is_marked()) {
                        transfer(*operator, sides, (value, *width), &mut word, sets);
                    }
                    value
                }
            };
            results.push((value, word));
        }
        results
    }
}

fn offsets(word: &Word, index: usize, sets: &Sets) -> Vec<usize> {
    sets.with(word.marks[index].value, |all| {
        all.iter().flat_map(|&(start, end)| start as usize..end as usize).collect()
    })
}

#[test]
fn a_bit_that_an_input_byte_changes_is_marked_with_it() {
    let (mut random, mut sets) = (Rng::with_seed(5), Sets::default());
    let byte =
        |random: &mut Rng| [0, 1, 0xff, 0x80, random.u8(..), random.u8(..)][random.usize(..6)];
    for _ in 0..20_000 {
        let program = Program::random(&mut random);
        let input = [0; INPUT].map(|_| byte(&mut random));
        let results = program.run(input, &mut sets);
        for offset in 0..INPUT {
            let mut flipped = input;
            flipped[offset] = byte(&mut random);
            let others = program.run(flipped, &mut sets);
            for (((value, word), (other, _)), (node, width)) in
                results.iter().zip(others).zip(&program.0)
            {
                let Node::Compute(operator, _) = node else { continue };
                assert_eq!((value ^ other) & !word.bits, 0, "{operator:?} leaves a bit unmarked");
                assert_eq!(word.bits & !mask(*width), 0, "{operator:?} marks beyond its width");
                for index in 0..8 {
                    let sources = offsets(word, index, &sets);
                    assert_eq!(sources.is_empty(), byte_of(word.bits, index) == 0, "{operator:?}");
                    assert!(
                        byte_of(value ^ other, index) == 0 || sources.contains(&offset),
                        "{operator:?}"
                    );
                    if word.is_copy(index) {
                        assert_eq!(sources.len(), 1, "{operator:?}");
                        assert_eq!(
                            byte_of(other, index),
                            flipped[sources[0]],
                            "{operator:?} is no copy"
                        );
                    }
                }
            }
        }
    }
}
