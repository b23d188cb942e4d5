//! Gathers what a report says.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use inscio_findings::{Finding, Status};
use inscio_triage::{
    Assessment, Build, Explainers, Explanation, Frame, Reproducer, Setup, reproduce,
};

use crate::survey::Survey;
use crate::totals::Totals;
use crate::units::counted;

/// Is told of a long step: its name, how many of its parts are done, and how many it has or 0.
pub type Watcher<'a> = &'a dyn Fn(&str, usize, usize);

/// How many findings the page shows, and so how many are explained.
pub(crate) const MAX_SHOWN: usize = 300;

/// What is known of one campaign. Whatever cannot be had becomes a notice.
pub struct Report {
    pub(crate) output: PathBuf,
    pub(crate) setup: Option<Setup>,
    pub(crate) totals: Totals,
    pub(crate) cases: Vec<Case>,
    pub(crate) survey: Option<Survey>,
    pub(crate) notices: Vec<String>,
    /// Whether the user has asked for one finding.
    is_of_one: bool,
    build: OnceLock<Option<Build>>,
}

/// A finding, and what more is known of it.
pub(crate) struct Case {
    pub finding: Finding,
    pub stack: Vec<Frame>,
    /// The innermost frame outside the runtime libraries.
    pub place: Option<Frame>,
    pub severity: Option<Assessment>,
    /// Whether the user has marked it as known.
    pub is_known: bool,
    pub explanation: Option<Explanation>,
    pub reproducer: Option<Reproducer>,
    /// The shell line that gives its input to the program.
    pub command: Option<String>,
    /// A name for a copy of its input, and the line for that.
    pub portable_command: Option<(PathBuf, String)>,
}

impl Report {
    /// Reads an output folder, and runs nothing.
    pub fn open(output: &Path) -> inscio_findings::Result<Self> {
        let (findings, damaged) = inscio_findings::read_intact(output)?;
        let mut notices: Vec<_> = damaged.iter().map(ToString::to_string).collect();
        let setup = Setup::load(output).map_err(|error| notices.push(error.to_string())).ok();
        let modules = setup.iter().flat_map(|setup| &setup.modules);
        notices.extend(modules.filter(|module| !module.is_unchanged()).map(|module| {
            let path = module.path.display();
            if module.path.exists() {
                format!(
                    "{path} has changed since the campaign ran it\n\
                     Findings may no longer reproduce, and coverage is that of the new file."
                )
            } else {
                format!("{path} is gone\nPut it back for names, explanations and the ranking.")
            }
        }));

        let explainers = Explainers::new(output, &findings);
        let mut targets = HashMap::new();
        let cases = findings.into_iter().map(|finding| {
            let (explainer, home) = (explainers.of(&finding), explainers.home(&finding));
            let target = || explainer.setup().ok().and_then(|setup| setup.target().ok());
            let target = targets.entry(home).or_insert_with(target).as_ref();
            Case {
                stack: explainer.symbolizer().stack(&finding),
                place: explainer.symbolizer().place(&finding),
                severity: Assessment::of(output, &finding),
                is_known: false,
                explanation: None,
                reproducer: Reproducer::find(home, &finding),
                command: target.and_then(|target| reproduce::finding(target, &finding)),
                portable_command: target.map(|target| reproduce::portable(target, &finding)),
                finding,
            }
        });
        let mut report = Self {
            output: output.into(),
            setup,
            totals: Totals::read(output),
            cases: cases.collect(),
            survey: None,
            notices,
            is_of_one: false,
            build: OnceLock::new(),
        };
        report.sort();
        Ok(report)
    }

    fn sort(&mut self) {
        self.cases.sort_by_key(|case| Assessment::order(&case.finding, case.severity.as_ref()));
    }

    /// Leaves out every finding but the one with this `id`.
    pub fn keep_only(&mut self, id: &str) {
        self.cases.retain(|case| case.finding.id == id);
        self.is_of_one = true;
    }

    /// Has the page show the findings whose id `is_known` as such.
    pub fn set_known(&mut self, is_known: impl Fn(&str) -> bool) {
        self.cases.iter_mut().for_each(|case| case.is_known = is_known(&case.finding.id));
    }

    /// Says in a first notice where the folder has come from. That also explains a missing setup.
    pub fn set_source(&mut self, notice: &str) {
        self.notices.retain(|_| self.setup.is_some());
        self.notices.insert(0, notice.into());
    }

    /// Leaves out the crashes in memory that no input can cause.
    pub fn leave_out_refuted(&mut self) {
        self.cases.retain(|case| case.finding.status != Status::Refuted);
    }

    /// Runs the findings that the page shows again to explain them, the worst first, until `time` is spent.
    pub fn explain(&mut self, time: Duration, watcher: Watcher) {
        let findings = self.cases.iter().map(|case| &case.finding);
        let (mut explainer, started) = (Explainers::new(&self.output, findings), Instant::now());
        let total = self.cases.len().min(MAX_SHOWN);
        for (done, case) in self.cases[..total].iter_mut().enumerate() {
            if started.elapsed() >= time {
                let left = counted(total - done, "finding");
                self.notices.push(format!("there was no time to explain {left}\nRaise --budget."));
                break;
            }
            watcher("explaining findings", done, total);
            let explanation = explainer.explain(&case.finding);
            case.stack.clone_from(&explanation.stack);
            if case.finding.is_confirmed_crash()
                && (case.severity.is_none() || explanation.gaps.is_empty())
            {
                case.severity = Some(explanation.severity.into());
            }
            case.explanation = Some(explanation);
        }
        if self.cases.len() > total {
            self.notices.push(format!(
                "only the first {total} findings are explained\nFor another, give its id after the folder."
            ));
        }
        self.sort();
    }

    /// Runs the queue again until `time` is spent, for the ranking and the sample in the HTML page.
    pub fn survey(&mut self, time: Duration, watcher: Watcher) {
        let Some(setup) = &self.setup else { return };
        let crashes = self.cases.iter().filter(|case| case.finding.is_confirmed_crash());
        let crashes = crashes.filter_map(|case| case.finding.input.clone());
        match Survey::of(setup, &self.totals.queue, crashes, time, watcher, &mut self.notices) {
            Ok(survey) => self.survey = Some(survey),
            Err(error) => self.notices.push(format!("coverage cannot be measured: {error}")),
        }
    }

    /// What makes the report less than whole. A notice may have a second line, and is not escaped.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// How many findings are confirmed crashes.
    pub fn confirmed(&self) -> usize {
        self.cases.iter().filter(|case| case.finding.is_confirmed_crash()).count()
    }

    /// One page that needs no other file and holds no script.
    pub fn html(&self) -> String {
        crate::html::page(self).into_string()
    }

    /// The confirmed findings as text for a bug tracker; or the one that was kept, whatever its status.
    pub fn markdown(&self) -> String {
        let is_wanted = |case: &&Case| case.finding.status == Status::Confirmed || self.is_of_one;
        crate::markdown::text(self, &Vec::from_iter(self.cases.iter().filter(is_wanted)))
    }

    /// The confirmed findings as a SARIF 2.1.0 log.
    pub fn sarif(&self) -> String {
        format!("{:#}\n", crate::sarif::log(self, false))
    }

    /// The same with the unconfirmed ones too, as notes.
    pub fn sarif_with_unconfirmed(&self) -> String {
        format!("{:#}\n", crate::sarif::log(self, true))
    }

    /// The packages of the program, and of the modules on the findings' stacks.
    pub(crate) fn build(&self) -> Option<&Build> {
        let findings = self.cases.iter().map(|case| &case.finding);
        self.build.get_or_init(|| Some(Build::of(self.setup.as_ref()?, findings))).as_ref()
    }

    /// The base name of the program or library, not escaped.
    pub(crate) fn program(&self) -> String {
        let tested = self.setup.as_ref().and_then(|setup| match setup.command.get(2) {
            Some(library) if setup.calls_library => Path::new(library).file_name(),
            _ => setup.program.file_name(),
        });
        let banner = || self.totals.stat("afl_banner").unwrap_or("unknown").into();
        tested.map_or_else(banner, |name| name.to_string_lossy().into_owned())
    }
}

/// How many of a finding's other stacks the page shows.
const MAX_OTHER_STACKS: usize = 3;

impl Case {
    /// What happened, in a sentence that is not escaped.
    pub fn summary(&self) -> String {
        match (&self.explanation, &self.place) {
            (Some(explanation), _) => explanation.summary.clone(),
            (None, Some(place)) => format!("{} in {}", self.finding.kind, place.brief()),
            (None, None) => self.finding.kind.to_string(),
        }
    }

    /// Every stack that it has, each with a title.
    pub fn stacks(&self) -> Vec<(&'static str, &[Frame])> {
        let mut stacks = vec![("Stack", &self.stack[..])];
        if let Some(block) = self.explanation.as_ref().and_then(|known| known.block.as_ref()) {
            stacks.extend([("Allocated at", &block.allocated[..]), ("Freed at", &block.freed[..])]);
        }
        if let Some(crash) = self.explanation.as_ref().and_then(|known| known.crash.as_ref()) {
            stacks.push(("Then crashes at", &crash.stack[..]));
        }
        let others = self.explanation.iter().flat_map(|known| &known.other_stacks);
        stacks.extend(others.take(MAX_OTHER_STACKS).map(|frames| ("Also shown at", &frames[..])));
        stacks.retain(|(_, frames)| !frames.is_empty());
        stacks
    }
}
