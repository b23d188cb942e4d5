//! An analysed file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use inscio_address::{FileAddress, cache_folder};

use crate::analysis::Analysis;
use crate::load::{self, DebugFile, Image};
use crate::{Drawing, Error, Function, Listing, Ranked, Scorer, cache, dot, names};

/// How many functions an error lists.
const MAX_SUGGESTIONS: usize = 5;

/// Where an analysis may look and keep its results.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The cache's folder, if there is to be one.
    pub cache: Option<PathBuf>,
    /// Folders that hold separate debug files under `.build-id`.
    pub debug_folders: Vec<PathBuf>,
}

impl Default for Options {
    /// The user's cache folder, the system's debug files, and those that were downloaded.
    fn default() -> Self {
        let debug_folders = ["/usr/lib/debug".into()].into_iter().chain(Self::downloads());
        Self { cache: cache_folder(), debug_folders: debug_folders.collect() }
    }
}

impl Options {
    /// Uses nothing but the file itself.
    pub fn isolated() -> Self {
        Self { cache: None, debug_folders: Vec::new() }
    }

    /// The folder for the debug files that come from a server.
    #[doc(hidden)]
    pub fn downloads() -> Option<PathBuf> {
        Some(cache_folder()?.join("debug"))
    }

    /// The file with the DWARF of the module at `path`: itself, or a separate debug file.
    #[doc(hidden)]
    pub fn dwarf_file(&self, path: &Path) -> Option<PathBuf> {
        DebugFile::dwarf_path(path, &self.debug_folders)
    }
}

/// The functions of a program or a shared library.
#[derive(Debug)]
pub struct Binary {
    path: PathBuf,
    content: blake3::Hash,
    debug_folders: Vec<PathBuf>,
    /// All that [`Binary::learn`] has been told, sorted.
    seen: Vec<u64>,
    analysis: Analysis,
}

impl Binary {
    /// Analyses an ELF or PE file with the default [`Options`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(path, &Options::default())
    }

    /// Analyses an ELF or PE file. A damaged one gives what is left of it, and [`Binary::warnings`].
    pub fn open_with(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let path = path.as_ref();
        let data = load::read(path)?;
        let content = blake3::hash(&data);
        let debug_file = DebugFile::find(&data, &options.debug_folders);
        let debug_file = debug_file.as_ref();
        let entry =
            options.cache.as_ref().map(|cache| cache::CacheFile::new(cache, &content, debug_file));
        let analysis = match entry.as_ref().and_then(cache::CacheFile::read) {
            Some(analysis) => analysis,
            None => {
                let analysis = Analysis::new(&load::load(path, &data, debug_file)?, &[]);
                // A cache that cannot be written costs only time.
                let _ = entry.map(|entry| entry.write(&analysis));
                analysis
            }
        };
        let debug_folders = options.debug_folders.clone();
        Ok(Self { path: path.into(), content, debug_folders, seen: Vec::new(), analysis })
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The lowest address at which the file asks to be loaded.
    pub fn base(&self) -> FileAddress {
        self.analysis.base
    }

    /// Why the result may be partial.
    pub fn warnings(&self) -> &[String] {
        &self.analysis.warnings
    }

    /// Every function, by address.
    pub fn functions(&self) -> &[Function] {
        &self.analysis.functions
    }

    /// Where blocks start, sorted. Each can take a breakpoint: a start that might be data, or lies
    /// within another instruction, is left out.
    pub fn block_starts(&self) -> Arc<[FileAddress]> {
        Arc::clone(&self.analysis.block_starts)
    }

    /// The function whose code holds `address`.
    pub fn function_at(&self, address: FileAddress) -> Option<&Function> {
        let Analysis { functions, extents, .. } = &self.analysis;
        let by_extent = || {
            let extent = extents[..extents.partition_point(|e| e.start <= address)].last()?;
            (address < extent.end).then_some(extent.function as usize)
        };
        let by_entry = functions.binary_search_by_key(&address, |function| function.address).ok();
        functions.get(by_entry.or_else(by_extent)?)
    }

    /// The one function with this name: demangled, with or without parameters, or as in the file.
    pub fn function_named(&self, wanted: &str) -> Result<&Function, Error> {
        let matching = |is_match: &dyn Fn(&str) -> bool| -> Vec<_> {
            let has_match = |function: &&Function| {
                function.name.iter().chain(&function.symbols).any(|name| is_match(name))
            };
            self.functions().iter().filter(has_match).collect()
        };
        let list = |functions: &[&Function]| {
            let shown = functions.iter().take(MAX_SUGGESTIONS);
            let names: Vec<_> = shown.map(|f| format!("{} ({})", f.label(), f.address)).collect();
            names.join(", ") + if functions.len() > MAX_SUGGESTIONS { ", …" } else { "" }
        };
        let mut found = matching(&|name| name == wanted);
        if found.is_empty() {
            found =
                matching(&|name| !name.ends_with("@plt") && names::is_overload_of(name, wanted));
        }
        let (count, advice) = match found[..] {
            [function] => return Ok(function),
            [] => {
                let lower = wanted.to_lowercase();
                let similar = matching(&|name| name.to_lowercase().contains(&lower));
                let advice = match similar.is_empty() {
                    true => "`inscio rank` lists them; give an address if it is stripped.".into(),
                    false => format!("Similar names: {}", list(&similar)),
                };
                ("no function".into(), advice)
            }
            _ => {
                (format!("{} functions", found.len()), format!("Give an address: {}", list(&found)))
            }
        };
        let problem = format!("{:?} has {count} named {wanted:?}", self.path);
        Err(Error::Function { problem, advice })
    }

    /// The function that a user means: by name, by [label](Function::label), or by any address in it.
    pub fn find(&self, wanted: &str) -> Result<&Function, Error> {
        self.function_named(wanted).or_else(|error| {
            let digits = ["0x", "0X", "sub_"].iter().find_map(|prefix| wanted.strip_prefix(prefix));
            let digits = digits.or(wanted.contains(|c: char| c.is_ascii_digit()).then_some(wanted));
            let address = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
            let address = FileAddress(address.ok_or(error)?);
            self.function_at(address).ok_or_else(|| Error::Function {
                problem: format!("{:?} has no function at {address}", self.path),
                advice: "Give an address as `inscio rank` or `objdump -d` shows it.".into(),
            })
        })
    }

    /// Every function, best first, under the default [`Scorer`].
    pub fn ranking(&self) -> Vec<Ranked<'_>> {
        Scorer::default().rank(self)
    }

    /// A function's score under the default [`Scorer`].
    pub fn score(&self, function: &Function) -> f64 {
        Scorer::default().assess(function).score
    }

    /// Corrects the analysis with addresses at which instructions were seen to run, and gives the
    /// number of block starts gained. If any was unknown, the file is analysed again.
    pub fn learn(&mut self, seen: &[FileAddress]) -> Result<usize, Error> {
        let is_known = |address: &&FileAddress| {
            let function = self.function_at(**address);
            self.analysis.block_starts.binary_search(address).is_ok()
                || self.seen.binary_search(&address.0).is_ok()
                || function
                    .is_some_and(|f| f.blocks().any(|b| b.start < **address && **address < b.end))
        };
        let unknown: Vec<_> =
            seen.iter().filter(|a| !is_known(a)).map(|address| address.0).collect();
        if unknown.is_empty() {
            return Ok(0);
        }
        self.seen.extend(unknown);
        self.seen.sort_unstable();
        self.seen.dedup();
        let before = self.block_starts();
        self.analysis = self.with_image(|image| Analysis::new(image, &self.seen))?;
        let is_new = |start: &&FileAddress| before.binary_search(start).is_err();
        Ok(self.analysis.block_starts.iter().filter(is_new).count())
    }

    /// One of this file's functions in Graphviz's DOT language, with its loops marked.
    pub fn dot(&self, function: &Function, drawing: Drawing) -> Result<String, Error> {
        self.with_listing(|listing| dot::draw(listing, function, drawing))
    }

    /// Reads the file again, and lends its instructions to `work`.
    pub fn with_listing<T>(&self, work: impl FnOnce(&Listing) -> T) -> Result<T, Error> {
        self.with_image(|image| work(&Listing { binary: self, image }))
    }

    /// The file's bytes are seldom needed again, so they are not kept.
    fn with_image<T>(&self, work: impl FnOnce(&Image) -> T) -> Result<T, Error> {
        let data = load::read(&self.path)?;
        if blake3::hash(&data) != self.content {
            return Err(Error::Unusable {
                path: self.path.clone(),
                problem: "has changed since it was analysed".into(),
                advice: "Run the command again.",
            });
        }
        let debug_file = DebugFile::find(&data, &self.debug_folders);
        Ok(work(&load::load(&self.path, &data, debug_file.as_ref())?))
    }
}
