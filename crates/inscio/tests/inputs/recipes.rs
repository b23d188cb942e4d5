//! Each recipe of the manual is run as it stands, on a program of its kind, and must find that one's crash.

use std::fs;

use inscio_testkit::{program, tool};

use crate::{Case, servers, surroundings, watching};

/// A folder for the recipe under this `heading`; `None` if the test is skipped.
fn case_for(heading: &str) -> Option<Case> {
    Some(match heading {
        "It reads a file" | "It takes compressed input" => Case::new("from_file"),
        "It wants a file extension" => Case::new("from_png"),
        "It reads standard input" => Case::new("from_stdin"),
        "It wants a pipe" => Case::new("from_pipe"),
        "It wants a terminal" => Case::new("from_terminal"),
        "It parses an argument" => Case::new("from_argument"),
        "It is a CGI program" => Case::new("from_variable"),
        "It reads a fixed path" => Case::new("from_fixed_path"),
        "It needs files beside its input" => {
            Case::new("with_companions").with("samples/good.idx", "a").with("samples/a", "table")
        }
        "It is a server" => servers::server(),
        "It is a server, and I have a capture" | "It has several sockets" => {
            servers::server().with("session.pcap", servers::capture())
        }
        "It is a network client" => servers::server().with("samples/greeting", "220 ready"),
        "It is a library" | "It is a library that needs a handle" => Case::library(),
        "It is for another distribution, or from firmware" => surroundings::firmware(),
        "It needs a library preloaded" => surroundings::unlicensed(),
        "It needs a display" => {
            tool("Xvfb").map(|_| Case::new("on_display").with("samples/bad.rec", "boom"))?
        }
        "It is packed" => Case::new("unpacked"),
        "It was built with a sanitizer" => watching::sanitized("cc")?,
        "It is a Windows program" => Case::of(program!(for_windows: "boom.c")?, "program.exe"),
        other => panic!("no program is there to try the recipe under {other:?} on"),
    })
}

#[test]
fn each_recipe_finds_a_crash() {
    let page =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/programs.md")).unwrap();
    let mut count = 0;
    for section in page.split("\n### ").skip(1) {
        let (heading, blocks) = (section.lines().next().unwrap(), section.split("```sh\n").skip(1));
        for recipe in blocks.map(|block| block.split("```").next().unwrap()) {
            count += 1;
            let Some(case) = case_for(heading) else { continue };
            let ran = case.run(recipe).exits(0);
            assert!(!case.confirmed().is_empty(), "{heading}: {ran:#?}");
        }
    }
    assert!(count >= 20, "{count}");
}
