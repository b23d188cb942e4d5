//! The further metrics, against values worked out from `operations.S`, and the score they give.

mod common;

use common::Labelled;
use inscio_binary::{Metric, Scorer, Scoring, Weights};

fn program() -> Labelled {
    Labelled::new("operations.S", &["-shared", "-nostdlib"])
}

#[test]
fn each_metric_counts_its_own_behaviour_and_no_look_alike() {
    let program = program();
    assert_eq!(program.metrics("stores").stores_in_loops, 3);
    assert_eq!(program.metrics("stores").memory_bounded_loops, 0);
    assert_eq!(program.metrics("bounds").memory_bounded_loops, 2);
    assert_eq!(program.metrics("buffers").stack_buffers, 2);
    assert_eq!(program.metrics("buffer_behind_frame_pointer").stack_buffers, 1);
    let sizes = program.metrics("sizes");
    assert_eq!((sizes.computed_sizes, sizes.copy_calls, sizes.format_calls), (3, 3, 1));
    let calls = |name| (program.metrics(name).reach, program.metrics(name).callers);
    assert_eq!([calls("top"), calls("middle"), calls("leaf")], [(2, 0), (1, 1), (0, 2)]);
}

#[test]
fn the_score_is_the_weighted_sum_and_its_reasons_name_the_largest_terms() {
    let program = program();
    let mut weights = Weights::default();
    Metric::all().for_each(|metric| weights.set(metric, 0.0));
    weights.set(Metric::StoresInLoops, 5.0);
    weights.set(Metric::Loops, -1.0);
    weights.set(Metric::MarkedBytes, 4.0);
    let mut scorer = Scorer::default();
    scorer.scoring = Scoring::Weighted(weights);
    scorer.marked.insert(program.at("leaf"), 7);

    let ranking = scorer.rank(&program.binary);
    let row = |place: usize| (ranking[place].score, scorer.reasons(&ranking[place]));
    assert_eq!(row(0), (4.0 * 3.0, "reads 7 input bytes".into()));
    assert_eq!(row(1), (5.0 * 2.0 - 1.0, "3 stores in loops, held back by: 1 loop".into()));
    assert_eq!(ranking.last().map(|last| last.function.address), Some(program.at("bounds")));
}

fn read_weights(text: &[u8]) -> Result<Weights, String> {
    let file = tempfile::NamedTempFile::new().map_err(|error| error.to_string())?;
    std::fs::write(&file, text).map_err(|error| error.to_string())?;
    Weights::read(&file).map_err(|error| error.to_string())
}

#[test]
fn weights_from_a_windows_editor_are_read_and_the_rest_keep_their_defaults() {
    let mut expected = Weights::default();
    expected.set(Metric::Loops, 7.0);
    expected.set(Metric::Reach, -0.5);
    assert_eq!(read_weights(b"\xef\xbb\xbfloops = 7\r\n# less\r\nreach = -0.5\r\n"), Ok(expected));
    assert_eq!(read_weights(b""), Ok(Weights::default()));
}

#[test]
fn every_kind_of_line_end_gives_the_same_weights_and_line_numbers() {
    for end in ["\n", "\r\n", "\r"] {
        let read = |last| {
            read_weights(["\u{feff}# mine", "", "  loops\u{a0}= 2.5\t", last].join(end).as_bytes())
        };
        assert_eq!(read("").unwrap().get(Metric::Loops), 2.5);
        assert!(read("reach =").unwrap_err().contains("line 4: "));
    }
}

#[test]
fn a_bad_line_of_weights_is_named() {
    let cases: [(&[u8], &str); 7] = [
        (b"loops = 1\r\n\r\nlops = 2\r\n", "line 3: there is no metric \"lops\""),
        (b"loops = 1\nreach = \"far\"", "line 2: reach needs a number"),
        (b"reach = nan", "line 1: reach needs a number"),
        (b"reach = 1e308", "line 1: reach needs a number"),
        (b"loops = 1\nreach 2\n", "line 2: "),
        (b"loops = 1\nloops = 2\n", "line 2: duplicate key"),
        (b"loops = 1\n# caf\xe9\n", "line 2: this is not UTF-8"),
    ];
    for (text, expected) in cases {
        let error = read_weights(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert!(Weights::read("/dev/zero").unwrap_err().to_string().contains("too long"));
}
