//! A campaign's findings and coverage as one HTML page, as Markdown, or as SARIF.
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
mod markdown;
mod outlook;
mod report;
mod sarif;
mod status;
mod survey;
mod totals;
pub mod units;

pub use outlook::{Outlook, Verdict};
pub use report::{Report, Watcher};
pub use status::CampaignStatus;
pub use survey::{Obstacle, ObstacleKind};
