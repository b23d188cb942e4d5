//! The code that a campaign is aimed at, and which testcases come nearest to it.
//!
//! `--function` and `--changed-since` choose functions, and some of their blocks are the *goals*. Every
//! testcase gets one more run, which shows the blocks that it hits among the goals and on the paths to
//! them. The `aim` stage then works on the testcases that hit a goal, or that turn away last before one.

mod choice;
mod paths;

use std::path::Path;
use std::sync::{Arc, Mutex};

use inscio_address::{FileAddress, Location, ModuleMap};
use inscio_binary::Binary;
use inscio_engine::{Executor, ModuleBlocks};
use rustc_hash::FxHashMap;

use self::choice::Chosen;
use self::paths::Paths;
use crate::Result;
use crate::corpus::Testcase;
use crate::lock::lock;
use crate::random::Random;
use crate::shared::Shared;

/// Of the blocks that ran and lead to a goal that did not, one of so many of the nearest is chosen.
const NEAREST_BLOCKS: usize = 3;

/// How far a campaign has come into a function that it is aimed at.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AimedFunction {
    /// Its name, or else `sub_` and its address.
    pub label: String,
    /// Its entry.
    pub location: Location,
    /// Whether an input of the queue or of a finding has entered it.
    pub is_reached: bool,
    /// How many of its blocks are aimed at: the new ones of a changed function, and all of any other.
    pub blocks: usize,
    /// How many of those such inputs have hit.
    pub blocks_reached: usize,
}

pub(crate) struct Aim {
    /// Each with its module's place in the next two.
    functions: Vec<(usize, Chosen)>,
    /// The blocks that are watched.
    map: Vec<ModuleBlocks>,
    paths: Vec<Paths>,
    /// By module and block, for each block that has been hit. Only a finding has hit one with no testcases.
    hits: Mutex<FxHashMap<(usize, FileAddress), Option<Hitters>>>,
}

/// Two of the testcases that hit a block.
struct Hitters {
    cheapest: Arc<Testcase>,
    latest: Arc<Testcase>,
}

/// A testcase, and the block at which it comes nearest to a goal.
pub(crate) struct Approach {
    pub testcase: Arc<Testcase>,
    pub block: Location,
}

impl Aim {
    /// `None` if the options aim at no function. `modules` are those that the samples load.
    pub fn new(shared: &Shared, modules: &ModuleMap) -> Result<Option<Self>> {
        let (functions, map, paths, hits) = Default::default();
        let mut aim = Self { functions, map, paths, hits };
        let mut chosen = choice::all(shared, modules)?.into_iter().peekable();
        while let Some(path) = chosen.peek().map(|it| it.module.clone()) {
            let (binary, mut goals) = (Binary::open(&path)?, Vec::new());
            let starts = binary.block_starts();
            let can_watch = |block: &FileAddress| starts.binary_search(block).is_ok();
            while let Some(mut function) = chosen.next_if(|it| it.module == path) {
                function.goals.retain(can_watch);
                goals.extend(function.goals.iter().chain([&function.address]));
                aim.functions.push((aim.map.len(), function));
            }
            goals.sort_unstable();
            goals.dedup();
            let (paths, blocks) = Paths::to(&binary, &goals)?;
            aim.paths.push(paths);
            aim.map.push(ModuleBlocks {
                path,
                starts: blocks.into_iter().filter(can_watch).collect(),
            });
        }
        Ok((!aim.functions.is_empty()).then_some(aim))
    }

    /// How many functions it has.
    pub fn len(&self) -> usize {
        self.functions.len()
    }

    /// The module and the entry of each function that `--function` names.
    pub fn named(&self) -> impl Iterator<Item = (&Path, FileAddress)> {
        let named = self.functions.iter().filter(|(_, it)| it.is_named);
        named.map(|(_, it)| (&*it.module, it.address))
    }

    /// Whether the function at `entry` of `module` is one of its own.
    pub fn has(&self, module: &Path, entry: FileAddress) -> bool {
        let found = self
            .functions
            .binary_search_by(|(_, it)| (&*it.module, it.address).cmp(&(module, entry)));
        found.is_ok()
    }

    /// Runs a real `input`, and notes the blocks that it hits. It is that of `testcase`, or else of a finding.
    pub fn observe(
        &self,
        executor: &mut dyn Executor,
        input: &[u8],
        testcase: Option<&Arc<Testcase>>,
    ) -> Result<()> {
        let blocks = executor.observe(input, &self.map)?.blocks;
        let hits = &mut *lock(&self.hits);
        for (module, blocks) in blocks.into_iter().enumerate() {
            for block in blocks {
                let known = hits.entry((module, block)).or_default();
                let Some(latest) = testcase.cloned() else { continue };
                let rival = known.take().map(|it| it.cheapest);
                let rival = rival.filter(|it| it.fav_factor() <= latest.fav_factor());
                *known = Some(Hitters { cheapest: rival.unwrap_or(latest.clone()), latest });
            }
        }
        Ok(())
    }

    /// A testcase for a random goal of the function at `index`; `None` if no block that ran leads there.
    pub fn approach(&self, index: usize, random: &mut Random) -> Option<Approach> {
        let ((module, function), hits) = (&self.functions[index], lock(&self.hits));
        let hitters = |block| hits.get(&(*module, block))?.as_ref();
        let missed = Vec::from_iter(function.goals.iter().filter(|&&it| hitters(it).is_none()));
        let goal = match (&missed[..], &function.goals[..]) {
            (_, []) => function.address,
            (missed, goals) if missed.is_empty() || random.one_in(2) => *random.pick(goals),
            (missed, _) => **random.pick(missed),
        };
        let before = self.paths[*module].backwards(vec![goal], |block| hitters(block).is_none());
        let nearest =
            before.filter_map(|block| Some((block, hitters(block)?))).take(NEAREST_BLOCKS);
        let nearest = Vec::from_iter(nearest);
        let (address, Hitters { cheapest, latest }) = *nearest.get(random.below(nearest.len()))?;
        let testcase = if random.one_in(2) { cheapest } else { latest }.clone();
        Some(Approach { testcase, block: locate(&function.module, address) })
    }

    /// How far inputs have come into each function.
    pub fn report(&self) -> Vec<AimedFunction> {
        let hits = lock(&self.hits);
        let report = |(module, function): &(usize, Chosen)| {
            let is_hit = |block: &&FileAddress| hits.contains_key(&(*module, **block));
            let blocks_reached = function.goals.iter().filter(is_hit).count();
            AimedFunction {
                label: function.label.clone(),
                location: locate(&function.module, function.address),
                is_reached: blocks_reached > 0 || is_hit(&&function.address),
                blocks: function.goals.len(),
                blocks_reached,
            }
        };
        self.functions.iter().map(report).collect()
    }
}

fn locate(module: &Path, address: FileAddress) -> Location {
    Location { module: module.file_name().unwrap_or_default().to_string_lossy().into(), address }
}
