//! The metrics that come from who calls whom.

use inscio_address::FileAddress;
use rayon::prelude::*;

use super::metric::MAX_REACH;
use crate::Function;
use crate::load::Image;
use crate::recover::{Body, callee_definition, sort_unique};

/// Fills in `reach`, `callers` and `callees`. Both lists are in the same order, by entry.
pub(crate) fn measure_calls(image: &Image, bodies: &[Body], functions: &mut [Function]) {
    let index = |entry| bodies.binary_search_by_key(&entry, |body| body.entry).ok();
    let callees = |(caller, body): (usize, &Body)| {
        let entries = body.calls.iter().filter_map(|call| callee_definition(image, call.callee));
        let mut callees: Vec<_> = entries.filter_map(index).collect();
        callees.retain(|&callee| callee != caller && !functions[caller].is_stub);
        sort_unique(&mut callees);
        callees
    };
    let callees: Vec<_> = bodies.par_iter().enumerate().map(callees).collect();
    for &callee in callees.iter().flatten() {
        functions[callee].metrics.callers += 1;
    }
    functions.par_iter_mut().enumerate().for_each(|(start, function)| {
        function.metrics.reach = reach(&callees, start) as u32;
        function.callees = callees[start].iter().map(|&at| FileAddress(bodies[at].entry)).collect();
    });
}

fn reach(callees: &[Vec<usize>], start: usize) -> usize {
    let mut reached = rustc_hash::FxHashSet::default();
    let mut work = vec![start];
    while let Some(caller) = work.pop() {
        for &callee in &callees[caller] {
            if callee != start && reached.insert(callee) {
                work.push(callee);
            }
            if reached.len() == MAX_REACH {
                return MAX_REACH;
            }
        }
    }
    reached.len()
}
