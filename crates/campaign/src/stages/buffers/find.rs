//! Finding the buffers that the program holds for a testcase.

use std::hash::BuildHasher;
use std::sync::Arc;

use inscio_carry::{Stream, WatchedChecksums};
use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_engine::{Outcome, Status};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::place::{Places, Search};
use super::thin::thinned;
use crate::corpus::{Corpus, Testcase};
use crate::evaluator::{Encoded, Evaluator, Layer, Wrapping};
use crate::lock::lock;
use crate::random::Random;
use crate::stages::edges::differing_edges;
use crate::stages::shortcuts;
use crate::{Event, Result};

/// How many streams may lie within each other.
const MAX_DEPTH: usize = 4;
/// For each byte that is searched for streams.
const BYTE_EFFORT: Effort = 100;
/// The same contents get another buffer only from a testcase with at most this many streams.
const FEW_STREAMS: usize = 2;
/// A mutant's stream gets a buffer only if other contents change so many edges of its run.
const MIN_OWN_EDGES: usize = 16;
/// The input's own copy is a buffer, and a sample's streams are emptied, only where a run costs this much.
const MIN_COST: Effort = 500_000;
/// The search in samples goes first for so many turns.
const MAX_SAMPLE_STEPS: usize = 24;
const MAX_SAMPLE_COST: Effort = 500 * MILLISECOND;
/// In how many samples a cipher is looked for.
const MAX_CIPHER_SEARCHES: usize = 4;
const CIPHER_EFFORT: Effort = 1500 * MILLISECOND;

#[derive(Default)]
pub(super) struct Finder {
    places: Places,
    waiting: Vec<Candidate>,
    /// A sample with many streams, of which some have yet to be emptied.
    crowded: Option<Arc<Testcase>>,
    /// One that has been tried, while its place is searched for.
    current: Option<NewBuffer>,
    /// The hashes of the contents that have a buffer.
    known: FxHashSet<u64>,
    /// How many testcases in a row have had no new buffer.
    misses: usize,
    sample_steps: usize,
    cipher_searches: usize,
    /// Whether any layer has had a checksum, and how many have been looked at for one.
    has_checksums: bool,
    checksum_searches: usize,
}

/// A layer of a testcase that has been found and not tried yet.
struct Candidate {
    testcase: Arc<Testcase>,
    layer: Layer,
    bytes: Arc<[u8]>,
    /// How many were found with it.
    siblings: usize,
}

struct NewBuffer {
    testcase: Arc<Testcase>,
    layer: Layer,
    encoded: Encoded,
    outcome: Outcome,
    search: Search,
}

impl Finder {
    /// Whether the program has been seen to hold any buffer.
    pub fn has_place(&self) -> bool {
        self.places.has_any()
    }

    /// Takes one step of the search in the first few samples, and says whether there was any.
    pub fn search_samples(
        &mut self,
        evaluator: &mut Evaluator,
        random: &mut Random,
    ) -> Result<bool> {
        let in_hand = self
            .current
            .as_ref()
            .map(|it| &it.testcase)
            .or(self.waiting.last().map(|it| &it.testcase));
        if self.sample_steps >= MAX_SAMPLE_STEPS || in_hand.is_some_and(|it| !it.entry.is_sample())
        {
            return Ok(false);
        }
        // Unlike other tasks, this does not wait for a slow sample to become affordable: it may make that fast.
        let has_stepped = self.step(evaluator, random, |corpus| {
            let mut first = (0..corpus.len().min(MAX_SAMPLE_STEPS)).map(|at| corpus.get(at));
            first.find(|it| {
                it.entry.is_sample()
                    && it.cost() <= MAX_SAMPLE_COST
                    && !lock(&it.learnt).needs_no_search
            })
        })?;
        self.sample_steps += usize::from(has_stepped);
        Ok(has_stepped)
    }

    /// The same for the search in all other testcases.
    pub fn search(&mut self, evaluator: &mut Evaluator, random: &mut Random) -> Result<bool> {
        if !evaluator.corpus.buffers().has_room() {
            let note = "the buffers fill their memory, so no more are kept";
            evaluator.shared.tell_once("full buffers", || Event::Note(note.into()));
            return Ok(false);
        }
        // Most formats have no stream, and should not pay a search for every testcase.
        if self.current.is_none() && self.waiting.is_empty() && !random.one_in(self.misses) {
            return Ok(false);
        }
        let is_new = |it: &Testcase| it.is_notable() && !lock(&it.learnt).needs_no_search;
        self.step(evaluator, random, |corpus| corpus.take_for("streams", is_new))
    }

    fn step(
        &mut self,
        evaluator: &mut Evaluator,
        random: &mut Random,
        next: impl Fn(&Corpus) -> Option<Arc<Testcase>>,
    ) -> Result<bool> {
        if let Some(buffer) = self.current.take() {
            self.finish(evaluator, random, buffer)?;
        } else if let Some(sample) = self.crowded.take() {
            // These are tried first, so that the same contents get no buffer from the costlier sample.
            if let Some(thin) = thinned(evaluator, &sample)? {
                let checksums = self.checksums(evaluator, random, &Layer::default(), &thin)?;
                let outer = Layer { checksums, ..Layer::default() };
                self.wait_for(&sample, &outer, &thin[..].into(), Stream::find(&thin));
            }
        } else if let Some(candidate) = self.waiting.pop() {
            self.try_layer(evaluator, random, candidate)?;
        } else {
            let mut corpora = [evaluator.corpus.clone(), evaluator.corpus.buffers()];
            corpora.rotate_left(random.below(2));
            let Some(testcase) = corpora.iter().find_map(|it| next(it)) else { return Ok(false) };
            lock(&testcase.learnt).needs_no_search = true;
            self.misses += 1;
            self.look_into(evaluator, random, testcase)?;
        }
        Ok(true)
    }

    fn look_into(
        &mut self,
        evaluator: &mut Evaluator,
        random: &mut Random,
        testcase: Arc<Testcase>,
    ) -> Result<()> {
        let bytes = evaluator.executor.select(&testcase)?;
        evaluator.executor.select_layer(None);
        let mut outer = testcase.layer().map(|it| Layer::clone(it)).unwrap_or_default();
        if testcase.layer().is_some() && !(1..MAX_DEPTH).contains(&outer.depth()) {
            return Ok(());
        }
        effort::spend(bytes.len() as Effort * BYTE_EFFORT);
        let mut streams = streams(evaluator, &testcase, &bytes);
        if streams.is_empty()
            && testcase.entry.is_sample()
            && self.cipher_searches < MAX_CIPHER_SEARCHES
            && bytes.len() <= Layer::MAX_LENGTH
            && let Some(shortener) = evaluator.executor.shortener()
        {
            self.cipher_searches += 1;
            let find = || Stream::find_encrypted(shortener, &bytes, &|it| outer.wrap_plainly(it));
            streams.extend(effort::within(CIPHER_EFFORT, find)?);
        }
        if testcase.layer().is_none() {
            if !streams.is_empty() {
                outer.checksums = self.checksums(evaluator, random, &outer, &bytes)?;
            }
            if evaluator.executor.shortened_cost(&testcase) >= MIN_COST {
                let (testcase, bytes) = (testcase.clone(), bytes.clone());
                self.waiting.push(Candidate {
                    testcase,
                    layer: Layer::default(),
                    bytes,
                    siblings: 1,
                });
            }
        }
        let is_crowded = streams.len() > FEW_STREAMS && testcase.cost() >= MIN_COST;
        self.wait_for(&testcase, &outer, &bytes, streams);
        if is_crowded && testcase.entry.is_sample() && testcase.layer().is_none() {
            self.crowded = Some(testcase);
        }
        Ok(())
    }

    /// Puts the `streams` in the `bytes` of the layer `outer` in line.
    fn wait_for(
        &mut self,
        testcase: &Arc<Testcase>,
        outer: &Layer,
        bytes: &Arc<[u8]>,
        mut streams: Vec<Stream>,
    ) {
        let siblings = streams.len();
        streams.retain(|stream| !stream.plain().is_empty());
        // The longest is tried first.
        streams.sort_by_key(|stream| stream.plain().len());
        for stream in streams {
            // A stream keeps its own sums right.
            let outer = Layer {
                checksums: outer.checksums.clone().without(stream.range()),
                ..outer.clone()
            };
            let plain = stream.plain().into();
            let wrapping = Some(Arc::new(Wrapping { outer, bytes: bytes.clone(), stream }));
            let layer = Layer { wrapping, ..Layer::default() };
            self.waiting.push(Candidate {
                testcase: testcase.clone(),
                layer,
                bytes: plain,
                siblings,
            });
        }
    }

    /// Begins a buffer with the `bytes` of `layer`, if the program takes them encoded anew as it takes `testcase`.
    fn try_layer(
        &mut self,
        evaluator: &mut Evaluator,
        random: &mut Random,
        Candidate { testcase, layer, bytes, siblings }: Candidate,
    ) -> Result<()> {
        let is_new = self.known.insert(FxBuildHasher.hash_one((layer.depth(), &bytes)));
        if !(1..=Layer::MAX_LENGTH).contains(&bytes.len()) || !is_new && siblings > FEW_STREAMS {
            return Ok(());
        }
        evaluator.executor.select(&testcase)?;
        evaluator.executor.select_layer(None);
        let input = layer.encode(&bytes, evaluator.executor.real())?.input;
        if input.len() > evaluator.shared.max_input() {
            return Ok(());
        }
        let (outcome, buffers) = (evaluator.executor.run(&input)?, evaluator.corpus.buffers());
        evaluator.judge(&input, &outcome, &testcase)?;
        let adds_code = buffers.lacks_any(outcome.probes.iter().copied());
        // How a run ends is not known if its end was postponed.
        let is_unknown = evaluator.executor.postpones_ends()
            && [&testcase.status, &outcome.status].contains(&&Status::Finished);
        let ends_alike =
            outcome.status == testcase.status || is_unknown && outcome.status.is_clean();
        if !ends_alike || !adds_code && (!is_new || layer.depth() == 0) {
            return Ok(());
        }
        // Text may look like a stream by chance, and a mutant may be turned away before its stream is looked at. But a
        // sample's only stream is kept, since the program may have yet to accept what is in it.
        let is_sample = testcase.entry.is_sample();
        if layer.depth() > 0 && (siblings > 1 || !is_sample) {
            let mut inverted = layer.wrap_plainly(&Vec::from_iter(bytes.iter().map(|byte| !byte)));
            inverted.truncate(evaluator.shared.max_input());
            let other = evaluator.executor.run(&inverted)?;
            evaluator.judge(&inverted, &other, &testcase)?;
            let changed = differing_edges(&outcome, &other);
            let matters = match is_sample {
                true => changed > 0 || other.cost != outcome.cost,
                false => changed >= MIN_OWN_EDGES,
            };
            if !matters {
                return Ok(());
            }
        }
        let search = self.places.begin(random, layer.depth() == 0, is_sample);
        self.current =
            Some(NewBuffer { testcase, layer, encoded: Encoded { bytes, input }, outcome, search });
        Ok(())
    }

    /// Goes on with the search for its place, and adds `buffer` once that is over.
    fn finish(
        &mut self,
        evaluator: &mut Evaluator,
        random: &mut Random,
        mut buffer: NewBuffer,
    ) -> Result<()> {
        evaluator.executor.select(&buffer.testcase)?;
        evaluator.executor.select_layer(None);
        let is_over = self.places.go_on(evaluator, random, &buffer.encoded, &mut buffer.search)?;
        // The search for checksums needs a turn's time too.
        if !is_over || effort::is_overdue() {
            self.current = Some(buffer);
            return Ok(());
        }
        let NewBuffer { testcase, mut layer, encoded, outcome, search } = buffer;
        layer.place = search.best;
        let note = match (&layer.wrapping, &layer.place) {
            (Some(it), _) => {
                format!("what {} data in the input decodes to is fuzzed too", it.stream.format())
            }
            (None, Some(place)) => {
                format!("the program's copy of the input is fuzzed too, from {}", place.instruction)
            }
            (None, None) => return Ok(()),
        };
        let subject = layer.wrapping.as_ref().map_or("copy", |it| it.stream.format());
        if testcase.entry.is_sample() || layer.wrapping.is_none() {
            evaluator.shared.tell_once(subject, || Event::Note(note));
            lock(&evaluator.shared.stream_formats)
                .extend(layer.wrapping.iter().map(|it| it.stream.format()));
        }
        layer.checksums = self.checksums(evaluator, random, &layer, &encoded.bytes)?;
        self.misses = 0;
        if let Some(place) = &layer.place {
            shortcuts::note_place(evaluator, place.fuel);
        }
        evaluator.corpus.buffers().add_buffer(
            testcase.entry.clone(),
            Arc::new(layer),
            encoded,
            &outcome,
        );
        Ok(())
    }

    /// The checksums in the `bytes` of `layer`. The search takes several runs, so it gets rarer while it finds none.
    fn checksums(
        &mut self,
        evaluator: &mut Evaluator,
        random: &mut Random,
        layer: &Layer,
        bytes: &[u8],
    ) -> Result<WatchedChecksums> {
        if !self.has_checksums && !random.one_in((self.checksum_searches / MAX_DEPTH).pow(2)) {
            return Ok(WatchedChecksums::default());
        }
        let found =
            WatchedChecksums::find(bytes, &mut |it| layer.compare(it, evaluator.executor.real()))?;
        self.checksum_searches += 1;
        self.has_checksums |= !found.is_empty() && layer.depth() > 0;
        Ok(found)
    }
}

/// Those in the `bytes` of `testcase`. Among many mutants some decode by chance, so only the samples' formats are guessed at there.
fn streams(evaluator: &Evaluator, testcase: &Testcase, bytes: &[u8]) -> Vec<Stream> {
    let formats = lock(&evaluator.shared.stream_formats).clone();
    if testcase.entry.is_sample() {
        Stream::guess(bytes)
    } else if formats.is_empty() {
        Stream::find(bytes).into_iter().filter(|it| !it.is_bare()).collect()
    } else {
        Stream::guess(bytes).into_iter().filter(|it| formats.contains(it.format())).collect()
    }
}
