//! A campaign's findings and coverage as one HTML page, or as SARIF.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! let mut report = inscio_report::Report::open("inscio-out".as_ref())?;
//! report.explain(Duration::from_secs(60), &|_, _, _| {});
//! report.survey(Duration::from_secs(60), &|_, _, _| {});
//! let page = report.html();
//! # Ok::<(), inscio_findings::Error>(())
//! ```

mod html;
mod report;
mod sarif;
mod survey;
mod totals;
pub mod units;

pub use report::{Report, Watcher};
