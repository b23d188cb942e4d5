//! Starting a campaign: its samples, its folder and what the workers share.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use inscio_findings::Findings;
use inscio_folder::Instance;

use crate::dictionary::Dictionary;
use crate::folder::{AflFiles, Evidence, Folder, State, audit};
use crate::queue::Queue;
use crate::shared::{Message, Shared, WorkerId};
use crate::sharing::{MainMark, Sources, Uplink};
use crate::structure::grammar::Grammar;
use crate::supervisor::{Ending, Summary, Supervisor};
use crate::{Error, Event, Options, Result, Samples, restart, samples, worker};

/// Runs a campaign until its time or runs are used up or `stop` is set, and tells `listener` how
/// it goes. A worker that is inside a long run by then is left to end by itself.
pub fn run(
    mut options: Options,
    stop: &AtomicBool,
    listener: &mut dyn FnMut(Event),
) -> Result<Summary> {
    let mut started = Instant::now();
    let mut warn = |text| listener(Event::Warning(text));
    let samples = samples_of(&options, &mut warn)?;
    let grammar = options.grammar.as_deref().map(Grammar::load).transpose()?.map(Arc::new);
    let mut dictionary = Dictionary::default();
    for path in &options.dictionaries {
        dictionary.load(path, options.max_dictionary, &mut warn)?;
    }
    if !options.dictionaries.is_empty() && dictionary.tokens().is_empty() {
        warn("-x gives no token\nThe dictionary is empty, or needs a level: -x FILE@2".into());
    }

    let folder = Folder::open(&options).map_err(Error::or_full_disk)?;
    let listener = &mut |event| listener(folder.shown_event(event));
    options.target.watch = Default::default();
    options.target.watch.add(&options.target.program);
    loop {
        let ended = run_once(
            options.clone(),
            started,
            &samples,
            (dictionary, grammar.clone()),
            &folder,
            stop,
            listener,
        );
        let Ending { summary, runs, tokens } =
            ended.map_err(|error| folder.shown_error(error).or_full_disk())?;
        match tokens {
            Some(tokens) if restart::prepare(&mut options, started, runs, stop)? => {
                (dictionary, started) = (tokens, Instant::now());
            }
            _ => return Ok(summary),
        }
    }
}

/// Runs the campaign from one start, until it is over or the program has changed.
fn run_once(
    mut options: Options,
    started: Instant,
    samples: &[PathBuf],
    (dictionary, grammar): (Dictionary, Option<Arc<Grammar>>),
    folder: &Folder,
    stop: &AtomicBool,
    listener: &mut dyn FnMut(Event),
) -> Result<Ending> {
    let mut warn = |text| listener(Event::Warning(text));
    let _mark = MainMark::new(folder, options.sharing.is_main)?;
    let mut state = State::load(folder, &mut warn)?;
    let is_program_checked = !state.program_hash.is_empty();
    adopt_program(&mut state, &mut options, samples, &mut warn);
    let queue = Queue::open(folder.instance.clone())?;
    let findings = Findings::open(folder.instance.root())?;
    audit(folder, &findings, queue.len() > 0, &mut warn);
    if queue.len() > 0 {
        let name = folder.instance.present_name();
        let moved_to = name.parent().filter(|_| name != options.instance());
        let output = moved_to.unwrap_or(&options.output).display();
        let note = format!("resuming the campaign in {output} with {} inputs", queue.len());
        listener(Event::Note(note));
    }

    let progress = state.progress();
    let afl = AflFiles::create(folder, &options.target, &progress)?;
    let evidence = Evidence::new(&options, folder, is_program_checked);
    let uplink = Uplink::open(&options.sharing, &folder.instance, listener)?;
    let mirror = uplink.as_ref().map(Uplink::mirror);
    let sources = Sources::new(&options, &folder.instance, &state.program_hash, mirror)?;
    let (messages, inbox) = mpsc::channel();
    let shared = Arc::new(Shared {
        findings,
        binaries: Default::default(),
        modules: Default::default(),
        scored_modules: Default::default(),
        aim: Default::default(),
        corpus: Default::default(),
        plan: Default::default(),
        postponed: Default::default(),
        confirming: Default::default(),
        waiting_crashes: Default::default(),
        planning: Default::default(),
        stream_formats: Default::default(),
        diversion: Default::default(),
        debugger_corpus: Default::default(),
        options,
        queue,
        sources: sources.into(),
        dictionary: dictionary.into(),
        grammar,
        earlier: progress.elapsed,
        progress: progress.into(),
        messages,
        started,
        runs: 0.into(),
        stop: false.into(),
        told: Default::default(),
    });
    let uplink = uplink.map(|uplink| uplink.start(shared.clone())).transpose()?;
    let mut supervisor = Supervisor::new(shared.clone(), folder, state, afl, evidence);
    let samples = samples.to_vec();
    supervisor.spawn(WorkerId::default(), move |shared| worker::lead(shared, &samples));
    supervisor.supervise(&inbox, stop, listener);
    if let Some(uplink) = uplink {
        supervisor.check(uplink.finish(&shared.options.sharing));
    }
    supervisor.look_at_files(listener);
    let ending = supervisor.finish();
    for message in inbox.try_iter() {
        if let Message::Event(event) = message {
            listener(event);
        }
    }
    ending
}

/// The samples that `options` name.
#[doc(hidden)]
pub fn samples_of(options: &Options, warn: &mut dyn FnMut(String)) -> Result<Vec<PathBuf>> {
    match &options.samples {
        Samples::At(path) => {
            let found = samples::find(path, Some(&options.output), options.max_input, warn)?;
            if found.is_empty() {
                warn(format!("there are no samples in {}", path.display()));
            }
            Ok(found)
        }
        Samples::Resume if !Instance::at(options.instance()).has_queue() => {
            Err(Error::NothingToResume { path: options.instance() })
        }
        Samples::Files(paths) => Ok(paths.clone()),
        Samples::Resume | Samples::None => Ok(Vec::new()),
    }
}

/// Settles the input file's extension, and notices a program other than the one before.
fn adopt_program(
    state: &mut State,
    options: &mut Options,
    samples: &[PathBuf],
    warn: &mut dyn FnMut(String),
) {
    let extension = &mut options.target.extension;
    *extension = extension.take().or(state.extension()).or(samples::usual_extension(samples));
    state.extension = extension.as_ref().map(|extension| extension.to_string_lossy().into_owned());

    let program = &options.target.program;
    let hash = fs::File::open(program)
        .and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize().to_string()));
    let before = std::mem::replace(&mut state.program_hash, hash.unwrap_or_default());
    if !before.is_empty() && before != state.program_hash {
        warn(format!(
            "{} is not the program that this campaign last ran\n\
             The queue is measured again; earlier findings may no longer reproduce.",
            program.display()
        ));
    }
}
