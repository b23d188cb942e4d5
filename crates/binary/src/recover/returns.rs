//! Finds the functions that never return.
//!
//! Every function is taken not to return until a path to a `ret` is found whose calls all return.
//! Starting from the other side would miss functions that only call each other.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::body::{Body, CallKind, Callee};
use super::marks::NEVER_RETURNS;
use super::{Knowledge, callee_name};
use crate::routines;

/// A place to go on from: a block, and the first of the function's calls not yet passed.
#[derive(Clone, Copy)]
struct Resume {
    function: usize,
    block: u32,
    call: usize,
}

/// The work that waits for a function to be shown to return.
enum Waiter {
    Caller(Resume),
    TailCaller(usize),
}

struct ReturnSearch<'a> {
    known: &'a Knowledge<'a>,
    bodies: Vec<&'a Body>,
    by_entry: FxHashMap<u64, usize>,
    returns: Vec<bool>,
    visited: Vec<Vec<bool>>,
    waiters: Vec<Vec<Waiter>>,
    work: Vec<Waiter>,
}

/// The entries of the functions that never return.
pub(super) fn never_returning(known: &Knowledge, bodies: &BTreeMap<u64, Body>) -> Vec<u64> {
    let mut search = ReturnSearch {
        known,
        bodies: bodies.values().collect(),
        by_entry: bodies.keys().enumerate().map(|(index, &entry)| (entry, index)).collect(),
        returns: vec![false; bodies.len()],
        visited: bodies.values().map(|body| vec![false; body.graph.blocks.len()]).collect(),
        waiters: bodies.values().map(|_| Vec::new()).collect(),
        work: Vec::new(),
    };
    for (function, body) in bodies.values().enumerate() {
        if known.marks.has(body.entry, NEVER_RETURNS) {
            continue;
        } else if body.switches_stack || body.graph.blocks.is_empty() {
            search.work.push(Waiter::TailCaller(function));
        } else {
            search.enter(function, 0);
        }
        while let Some(next) = search.work.pop() {
            match next {
                Waiter::Caller(resume) => search.resume(resume),
                Waiter::TailCaller(function) => {
                    search.returns[function] = true;
                    search.work.append(&mut search.waiters[function]);
                }
            }
        }
    }
    bodies.keys().zip(search.returns).filter(|&(_, returns)| !returns).map(|(&e, _)| e).collect()
}

impl ReturnSearch<'_> {
    fn enter(&mut self, function: usize, block: u32) {
        if !std::mem::replace(&mut self.visited[function][block as usize], true) {
            let call = self.bodies[function].calls.partition_point(|call| call.block < block);
            self.work.push(Waiter::Caller(Resume { function, block, call }));
        }
    }

    fn resume(&mut self, Resume { function, block, call: first }: Resume) {
        if self.returns[function] {
            return;
        }
        let body = self.bodies[function];
        let unwinds = &body.unwinds[body.unwinds.partition_point(|&(from, _)| from < block)..];
        for &(_, pad) in unwinds.iter().take_while(|&&(from, _)| from == block) {
            self.enter(function, pad);
        }
        let calls = body.calls.iter().enumerate().skip(first);
        for (index, call) in calls.take_while(|(_, call)| call.block == block) {
            match call.transfer {
                CallKind::FinalCall => break,
                CallKind::Call if self.returns_already(call.callee) => {}
                CallKind::Call => {
                    let resume = Resume { function, block, call: index + 1 };
                    return self.wait(call.callee, Waiter::Caller(resume));
                }
                _ if self.returns_already(call.callee) => {
                    self.work.push(Waiter::TailCaller(function))
                }
                _ => self.wait(call.callee, Waiter::TailCaller(function)),
            }
        }
        if body.returning.binary_search(&block).is_ok() {
            return self.work.push(Waiter::TailCaller(function));
        }
        for &(_, next) in body.graph.edges_from(block) {
            self.enter(function, next);
        }
    }

    fn function(&self, callee: Callee) -> Option<usize> {
        self.by_entry.get(&self.known.definition(callee)?).copied()
    }

    fn returns_already(&self, callee: Callee) -> bool {
        match self.function(callee) {
            Some(function) => self.returns[function],
            None if matches!(callee, Callee::Local(_)) => true,
            None => !routines::never_returns(callee_name(self.known.image, callee)),
        }
    }

    fn wait(&mut self, callee: Callee, waiter: Waiter) {
        if let Some(function) = self.function(callee) {
            self.waiters[function].push(waiter);
        }
    }
}
