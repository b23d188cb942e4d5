//! Naming the gate: the instruction that keeps an input from giving the values wanted.
//!
//! When a discovery cannot be carried back, the user is told where the trouble lies and which input
//! bytes take part, so that they can write a `--post-process` command for it. The functions here
//! find the likeliest branch and make a [`Gate`] of it.

use std::ops::Range;

use inscio_address::{Address, ModuleMap};
use inscio_solver::{Assignment, Constraint, ConstraintKind, Expr, Path};
use rustc_hash::FxHashSet;

use crate::Gate;

/// The instruction at `address`, with the input bytes of `exprs`.
pub(crate) fn at(
    modules: &ModuleMap,
    path: &Path,
    address: Address,
    exprs: &[Expr],
) -> Option<Gate> {
    let mut input: Vec<Range<u64>> = Vec::new();
    for offset in path.exprs.last_bytes(exprs, usize::MAX).into_iter().rev().map(|at| at as u64) {
        match input.last_mut() {
            Some(range) if range.end == offset => range.end += 1,
            _ => input.push(offset..offset + 1),
        }
    }
    Some(Gate { location: modules.locate(address)?, input })
}

/// The gate that `constraint` is. One in the C library is named by the call that led there.
pub(crate) fn of(modules: &ModuleMap, path: &Path, constraint: &Constraint) -> Option<Gate> {
    let is_in_library = modules.at(constraint.address).is_none_or(|module| module.is_runtime());
    let address = if is_in_library { constraint.caller } else { constraint.address };
    at(modules, path, address, &[constraint.expr])
}

/// The first branch of `path` that `input` takes the other way, as far as its expressions tell.
/// A checksum test counts only if there is no other, since it may have been repaired.
pub(crate) fn first_broken<'a>(path: &'a Path, input: &[u8]) -> Option<&'a Constraint> {
    let mut assignment = Assignment::new(&path.exprs, input);
    let (narrow, wide): (Vec<usize>, Vec<usize>) =
        (0..path.constraints.len()).partition(|&at| path.is_narrow(at));
    let mut constraints = narrow.into_iter().chain(wide).map(|at| &path.constraints[at]);
    constraints.find(|c| {
        c.kind != ConstraintKind::Pin && assignment.value(c.expr) != path.exprs.value(c.expr)
    })
}

/// Whether `branch` is among those that sort one character into a class: some branch on the same
/// byte goes the other way for another byte.
pub(crate) fn tests_character_class(path: &Path, branch: &Constraint) -> bool {
    let side = |c: &Constraint| (c.address, path.exprs.value(c.expr));
    let taken: FxHashSet<_> = path.constraints.iter().map(side).collect();
    let byte = path.exprs.support(branch.expr).span();
    let on_byte = path.constraints.iter().filter(|c| path.exprs.support(c.expr).span() == byte);
    byte.len() == 1
        && on_byte.map(side).any(|(address, value)| taken.contains(&(address, value ^ 1)))
}

/// The last branch at which `diverged`, which never reached the site, did what `good` never does.
pub(crate) fn divergence<'a>(good: &Path, diverged: &'a Path) -> Option<&'a Constraint> {
    let side = |path: &Path, c: &Constraint| (c.address, c.caller, path.exprs.value(c.expr));
    let is_branch = |constraint: &&Constraint| constraint.kind == ConstraintKind::Branch;
    let known: FxHashSet<_> =
        good.constraints.iter().filter(is_branch).map(|c| side(good, c)).collect();
    diverged.constraints.iter().filter(is_branch).rfind(|constraint| {
        let (address, caller, value) = side(diverged, constraint);
        !known.contains(&(address, caller, value)) && known.contains(&(address, caller, value ^ 1))
    })
}
