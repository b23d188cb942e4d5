//! How much each metric counts.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use toml::{Spanned, Value};

use crate::{Error, Metric};

/// No weight may be larger, so that a score is always a finite number.
const MAX_WEIGHT: f64 = 1e6;

/// A weight for every [`Metric`].
#[derive(Clone, Debug, PartialEq)]
pub struct Weights([f64; Metric::ALL.len() + Metric::OBSERVED.len()]);

impl Default for Weights {
    fn default() -> Self {
        let mut weights = Self([0.0; _]);
        Metric::all().for_each(|metric| weights.set(metric, metric.default_weight()));
        weights
    }
}

impl Weights {
    /// The weight of `metric`.
    pub fn get(&self, metric: Metric) -> f64 {
        self.0[metric as usize]
    }

    /// Changes the weight of `metric`.
    pub fn set(&mut self, metric: Metric, weight: f64) {
        self.0[metric as usize] = weight;
    }

    /// Reads a TOML file of `metric = number` lines. A metric left out keeps its default.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        const MAX_FILE_BYTES: u64 = 1 << 20;
        let path = path.as_ref();
        let mut bytes = Vec::new();
        let read = |file: std::fs::File| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
        let length = std::fs::File::open(path).and_then(read);
        let length = length.map_err(|cause| Error::Read { path: path.into(), cause })?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        // TOML knows no line that ends with a carriage return alone.
        let is_line_end = |at: usize| bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n');
        let bytes: &Vec<_> =
            &(0..bytes.len()).map(|at| if is_line_end(at) { b'\n' } else { bytes[at] }).collect();
        let error = |offset: usize, problem: String, advice: &str| Error::Weights {
            path: path.into(),
            line: 1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count(),
            problem,
            advice: advice.into(),
        };

        const FORM: &str = "Write one weight on each line, as in: loops = 1.5";
        if length as u64 > MAX_FILE_BYTES {
            return Err(error(bytes.len(), "the file is too long to be weights".into(), FORM));
        }
        let text = str::from_utf8(bytes)
            .map_err(|e| error(e.valid_up_to(), "this is not UTF-8".into(), "Save it as UTF-8."))?;
        // Nor a no-break space, as in text from a web page. Two spaces keep the offsets.
        let text = text.replace('\u{a0}', "  ");
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|cause| {
            error(cause.span().map_or(0, |span| span.start), cause.message().trim().into(), FORM)
        })?;
        let mut entries: Vec<_> = table.into_iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);

        let mut weights = Self::default();
        for (key, value) in entries {
            let (offset, key) = (key.span().start, key.into_inner());
            let Some(metric) = Metric::all().find(|metric| metric.key() == key) else {
                let advice = format!(
                    "The metrics are: {}",
                    Vec::from_iter(Metric::all().map(Metric::key)).join(", ")
                );
                return Err(error(offset, format!("there is no metric {key:?}"), &advice));
            };
            let number = value.as_float().or(value.as_integer().map(|whole| whole as f64));
            let Some(weight) = number.filter(|weight| weight.abs() <= MAX_WEIGHT) else {
                let problem = format!("{key} needs a number from -{MAX_WEIGHT} to {MAX_WEIGHT}");
                return Err(error(offset, problem, FORM));
            };
            weights.set(metric, weight);
        }
        Ok(weights)
    }
}
