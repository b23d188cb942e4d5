//! Crashes that only some runs show, and findings that must survive a power cut.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;

use inscio_engine::debugger::Debugger;
use inscio_engine::{Executor, Limits, Outcome, Target, effort};
use inscio_findings::{Confirmer, Finding, Findings, Repeats, Result, Status};
use inscio_testkit::{Program, program};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

struct Campaign {
    program: Program,
    crash: Outcome,
    confirmer: Confirmer,
    findings: Findings,
}

impl Campaign {
    fn new() -> Self {
        // The length of a series of runs then does not depend on the machine's speed.
        effort::count();
        let program = program!("flaky.c");
        let command = vec![program.path().into(), program.folder().join("log").into()];
        let mut target = Target::new(command, None).unwrap();
        target.writable.push(program.folder().into());
        Self {
            crash: Debugger::new(&target, Limits::default()).unwrap().run(&[1]).unwrap(),
            confirmer: Confirmer::new(&target).without_heap_checker(),
            findings: Findings::open(&program.folder().join("out/default")).unwrap(),
            program,
        }
    }

    fn report(&mut self, input: &[u8]) -> Result<Option<Finding>> {
        self.findings.report(&mut self.confirmer, input, &self.crash, Limits::default())
    }

    /// The one finding's status, rate and input, after `input` has crashed in the fuzzer.
    fn after(&mut self, input: &[u8]) -> (Status, [u32; 2], Vec<u8>) {
        self.report(input).unwrap();
        let [finding] = <[_; 1]>::try_from(self.findings.list()).unwrap();
        let Repeats { failed, runs } = finding.repeats.unwrap();
        (finding.status, [failed, runs], std::fs::read(finding.input.unwrap()).unwrap())
    }
}

#[test]
fn a_crash_keeps_its_true_rate_until_an_input_shows_it_in_every_run() {
    let mut campaign = Campaign::new();
    assert_eq!(campaign.after(b"\x0a..."), (Status::Unconfirmed, [4, 40], b"\x0a...".into()));
    assert_eq!(campaign.after(b"\x04.."), (Status::Confirmed, [10, 40], b"\x04..".into()));
    assert_eq!(campaign.after(b"\x02."), (Status::Confirmed, [10, 40], b"\x04..".into()));
    assert_eq!(campaign.after(b"\x01...."), (Status::Confirmed, [20, 20], b"\x01....".into()));
    assert_eq!(campaign.after(b"\x02"), (Status::Confirmed, [20, 20], b"\x01....".into()));
}

#[test]
fn a_saved_crash_gets_its_record_back_though_its_first_runs_pass() {
    let mut campaign = Campaign::new();
    let instance = campaign.program.folder().join("out/default");
    let path = instance.join("crashes/id:000000");
    std::fs::write(&path, [4]).unwrap();
    let findings = Findings::open(&instance).unwrap();
    assert!(findings.recover(&mut campaign.confirmer, &path, Limits::default()).unwrap());
    assert_eq!(findings.list()[0].repeats, Some(Repeats { failed: 10, runs: 40 }));
}

#[test]
fn the_tries_are_enough_for_the_rate() {
    let miss_chance = |rate: f64, repeats: Repeats| (1.0 - rate).powi(repeats.tries() as i32);
    for runs in 1..=64 {
        for failed in 2..=runs {
            let rate = f64::from(failed) / f64::from(runs);
            assert!(miss_chance(rate, Repeats { failed, runs }) < 1e-4, "{failed} of {runs}");
        }
    }
    // Version 0.1 kept the best of many such series.
    for (failed, runs) in [(5, 5), (7, 10), (9, 10)] {
        assert!(miss_chance(0.25, Repeats { failed, runs }) < 1e-3, "{failed} of {runs}");
    }
}

#[test]
fn a_finding_that_cannot_be_flushed_is_not_announced() {
    let mut campaign = Campaign::new();
    let rules = BTreeMap::from([(libc::SYS_fsync, vec![])]);
    let fail = SeccompAction::Errno(libc::EIO as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, fail, TargetArch::x86_64);
    seccompiler::apply_filter(&filter.and_then(BpfProgram::try_from).unwrap()).unwrap();
    let error = campaign.report(&[1]).unwrap_err().to_string();
    assert!(error.contains("crashes/id:000000") && error.contains("Input/output error"), "{error}");
}
