//! Landlock rules and seccomp filters.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};

use crate::trace::i386;

/// The devices that a program may write to.
pub(super) const WRITABLE_DEVICES: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/full"];

/// Rules that allow writing only below `scratch` and `writable`; `None` without Landlock.
pub(super) fn ruleset(scratch: &Path, writable: &[PathBuf]) -> io::Result<Option<OwnedFd>> {
    let devices = WRITABLE_DEVICES.map(Path::new);
    let paths = writable.iter().map(PathBuf::as_path).chain([scratch]).chain(devices);
    let writing = AccessFs::from_write(ABI::V3);
    let ruleset = Ruleset::default()
        .handle_access(writing)
        .and_then(|ruleset| ruleset.scope(Scope::from_all(ABI::V6)))
        .and_then(Ruleset::create)
        .and_then(|ruleset| ruleset.add_rules(path_beneath_rules(paths, writing)));
    Ok(ruleset.map_err(io::Error::other)?.into())
}

/// The calls that a filter stops, each with the cases in which it does. No case means always.
pub(super) type SeccompRules = BTreeMap<i64, Vec<SeccompRule>>;

pub(super) fn always(calls: impl IntoIterator<Item = i64>) -> SeccompRules {
    calls.into_iter().map(|call| (call, Vec::new())).collect()
}

/// The case that the low half of a call's `argument` passes all these tests.
pub(super) fn case(
    argument: u8,
    tests: impl IntoIterator<Item = (SeccompCmpOp, u64)>,
) -> io::Result<Vec<SeccompRule>> {
    let condition =
        |(test, value)| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value);
    let conditions = tests.into_iter().map(condition).collect::<Result<_, _>>();
    Ok(vec![conditions.and_then(SeccompRule::new).map_err(io::Error::other)?])
}

/// A filter that stops calls for the tracer. With no tracer they fail.
/// It stops their 32-bit counterparts in every case.
pub(super) fn filter(rules: SeccompRules) -> io::Result<BpfProgram> {
    if rules.is_empty() {
        return Ok(Vec::new());
    }
    let mut program = for_32_bit(rules.keys().copied());
    let (others, matching) = (SeccompAction::Allow, SeccompAction::Trace(0));
    let filter = SeccompFilter::new(rules, others, matching, TargetArch::x86_64);
    program.extend(filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?);
    Ok(program)
}

/// The start of a filter, which decides on 32-bit calls and passes the others on.
fn for_32_bit(calls: impl Iterator<Item = i64>) -> BpfProgram {
    use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    const NUMBER: u32 = 0;
    const ARCHITECTURE: u32 = 4;
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0);
    let mut body = vec![load(NUMBER)];
    for number in calls.flat_map(|call| i386::numbers(call as u64)).unique() {
        body.push(step(BPF_JMP | BPF_JEQ, number as u32, 1));
        body.push(step(BPF_RET, libc::SECCOMP_RET_TRACE, 0));
    }
    body.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    // Only a jump with no condition can go far.
    let test = sock_filter { jt: 1, ..step(BPF_JMP | BPF_JEQ, i386::ARCHITECTURE, 0) };
    [load(ARCHITECTURE), test, step(BPF_JMP | BPF_JA, body.len() as u32, 0)]
        .into_iter()
        .chain(body)
        .collect()
}
