//! Pipes, terminals, variables, fixed paths, and files beside the input.

use std::fs;

use inscio_testkit::{refuse_namespaces, tool};

use crate::Case;

#[test]
fn a_pipe_is_tried_where_a_file_will_not_do() {
    Case::new("from_pipe")
        .finds_the_crash("inscio fuzz -i samples -- ./program")
        .says("standard input is a pipe");
}

#[test]
fn a_terminal_is_tried_after_that_with_namespaces_and_without() {
    let Some(_) = tool("python3") else { return };
    let fuzz = || Case::new("from_terminal").finds_the_crash("inscio fuzz -i samples -- ./program");
    fuzz().says("standard input is a terminal");
    refuse_namespaces();
    fuzz().says("without namespaces");
}

#[test]
fn the_input_goes_into_a_variable_or_into_part_of_an_argument() {
    Case::new("from_variable")
        .finds_the_crash("inscio fuzz -i samples --source argv --env QUERY_STRING=@@ -- ./program");
    Case::new("from_argument")
        .finds_the_crash("inscio fuzz -i samples --source argv -- ./program --name=@@.tail");
    let case = Case::new("from_file").with("bad", "boom");
    let shown = case.json(r#"inscio run --json -i bad --env FILE=@@ -- sh -c './program "$FILE"'"#);
    assert_eq!(shown["signal"], 11);
}

#[test]
fn a_fixed_path_leaves_the_users_file_there_as_it_is() {
    let case = Case::new("from_fixed_path").with("settings.conf", "the user's");
    case.finds_the_crash("inscio fuzz -i samples -f settings.conf -- ./program");
    assert_eq!(fs::read(case.path("settings.conf")).unwrap(), b"the user's");

    // While one reproducer has put that file aside, another does not start.
    let script =
        case.path(case.confirmed()[0]["reproducer"].as_str().unwrap()).join("reproduce.sh");
    case.run(&format!("{0} {0}", script.display())).exits(2).says("Another reproducer");
    assert_eq!(fs::read(case.path("settings.conf")).unwrap(), b"the user's");

    // Neither a link nor --allow-write lets the input out of the view.
    case.run(
        r#"ln -s "$PWD" link; inscio run -i samples/good.rec -f link/settings.conf -- ./program"#,
    )
    .exits(0);
    for options in
        ["-f settings.conf --allow-write .", "-f absent/file", "-f samples", "-f /dev/stdin"]
    {
        case.run(&format!("inscio fuzz {options} -- ./program"))
            .exits(2)
            .says("the input cannot be put at");
    }
    assert_eq!(fs::read(case.path("settings.conf")).unwrap(), b"the user's");
    case.run("inscio fuzz -f settings.conf --source stdin -- ./program")
        .exits(2)
        .says("-f has no meaning");
}

#[test]
fn companions_lie_beside_the_input_and_are_no_samples() {
    let case = Case::new("with_companions")
        .with("samples/good.idx", "words.tab")
        .with("samples/words.tab", "table")
        .with("samples/other.rec", "other good text")
        .with("samples/other.idx", "words.tab");
    case.run("inscio fuzz -i samples -E 2 -- ./program @@")
        .exits(0)
        .says("input.idx beside its input");
    let queue = fs::read_dir(case.path("inscio-out/default/queue")).unwrap().flatten();
    let names: Vec<_> = queue
        .filter_map(|it| Some(it.file_name().to_str()?.split_once("orig:")?.1.to_owned()))
        .collect();
    assert!(names.len() == 2 && names.iter().all(|name| name.ends_with(".rec")), "{names:?}");

    // The output folder has all that it takes to go on.
    case.finds_the_crash("rm -r samples; inscio fuzz -i - -- $PWD/program @@");
    let case = case.with("more/new.rec", "new text");
    case.run("inscio fuzz -i more -E 2 -- ./program @@; inscio replay inscio-out --all").exits(1);
}

#[test]
fn a_file_that_the_program_only_wants_absent_is_no_companion() {
    let case = Case::new("with_output").with("samples/good.out", "good");
    let shown = case.json("inscio run --json -i samples/good.rec -- ./program @@");
    assert_eq!(shown["status"], 0);
}
