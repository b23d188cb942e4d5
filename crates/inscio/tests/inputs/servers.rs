//! Servers: the choice of a socket, several connections, `record`, captures and `run`.

use std::fs;
use std::net::TcpListener;

use inscio_testkit::tool;

use crate::Case;

const LOGIN: &str = "\n--next-message--\nLOGIN open-sesame\r\n\n--next-message--\n";

/// A folder with `./server` and `./client`, and no sample.
pub fn server() -> Case {
    let case = Case::new("server");
    fs::rename(case.path("program"), case.path("server")).unwrap();
    fs::copy(Case::new("client").path("program"), case.path("client")).unwrap();
    fs::remove_file(case.path("samples/good.rec")).unwrap();
    case
}

/// A capture of a client that logs in, with IP packets and no link layer.
pub fn capture() -> Vec<u8> {
    let mut file = [0xa1b2_c3d4, 0x4_0002, 0, 0, 0xffff, 101].map(u32::to_le_bytes).concat();
    let mut numbers = [1_u32; 2];
    for (turn, text) in ["220 ready\r\n", "LOGIN open-sesame\r\n", "250 fine\r\n", "SAY hello\r\n"]
        .iter()
        .enumerate()
    {
        let (side, length) = (turn % 2, 40 + text.len() as u32);
        file.extend([0, 0, length, length].map(u32::to_le_bytes).concat());
        let ports = [21 << 16 | 50_000, 50_000 << 16 | 21][side];
        let ip = [0x4500_0000 | length, 0, 0x4006_0000, 0x7f00_0001, 0x7f00_0001];
        file.extend(
            [ip, [ports, numbers[side], 0, 0x5018_ffff, 0]]
                .concat()
                .iter()
                .flat_map(|it| it.to_be_bytes()),
        );
        file.extend(text.as_bytes());
        numbers[side] += text.len() as u32;
    }
    file
}

/// A port that is free on this machine, as is the next. A reproducer is not contained.
fn free_port() -> u16 {
    let bind = |port| Some(TcpListener::bind(("127.0.0.1", port)).ok()?.local_addr().ok()?.port());
    (0..).find_map(|_| bind(0).filter(|port| bind(port.wrapping_add(1)).is_some())).unwrap()
}

fn conversation(case: &Case, options: &str) -> Vec<String> {
    let shown = case.json(&format!("inscio run --json {options} -- ./server --port 8080"));
    let turn = |it: &serde_json::Value| {
        format!("{}: {}", it["from"].as_str().unwrap(), it["text"].as_str().unwrap().trim())
    };
    shown["conversation"].as_array().unwrap().iter().map(turn).collect()
}

const LOGGED_IN: [&str; 5] = [
    "server: 220 ready",
    "client: LOGIN open-sesame",
    "server: 250 fine",
    "client: SAY hello",
    "server: 250 fine",
];

#[test]
fn a_recorded_client_gets_past_the_login_on_the_socket_that_matters() {
    let Some(_) = tool("python3") else { return };
    let (case, port) = (server(), free_port());
    let record = "inscio record -o samples --client './client --port 8080' -- ./server --port 8080";
    case.run(record).exits(0).says("client | 250 fine");
    assert_eq!(
        fs::read_to_string(case.path("samples/conversation-1")).unwrap(),
        format!("{LOGIN}SAY hello\r\n")
    );
    assert_eq!(conversation(&case, "-i samples/conversation-1"), LOGGED_IN);
    case.finds_the_crash(&format!("inscio fuzz -i samples -- ./server --port {port}"))
        .says(&format!("goes to tcp:127.0.0.1:{port}"))
        .says(&format!("also waits on tcp:127.0.0.1:{}", port + 1));

    assert!(case.run(record).exits(0).stdout.contains("conversation-2"));
    let astray = "inscio record -o samples --client './client --port 9' -- ./server --port 8080";
    case.run(astray).exits(2).says("has read nothing").says("tcp:127.0.0.1:8080");
}

#[test]
fn the_user_may_name_the_socket() {
    let case = server().with("sample", "hello");
    assert_eq!(conversation(&case, "-i sample --socket 8081"), ["client: hello", "server: up"]);
    let ran = case.run("inscio run -i sample --socket udp:8080 -- ./server --port 8080").exits(2);
    ran.says("no socket named udp:8080").says("tcp:127.0.0.1:8081, tcp:127.0.0.1:8080");
}

#[test]
fn a_crash_on_a_second_connection_is_found_and_reproduced() {
    let Some(_) = tool("python3") else { return };
    let case = server().with("samples/two", format!("{LOGIN}NEXT\n--next-connection--\ngood text"));
    case.finds_the_crash(&format!(
        "inscio fuzz -i samples --env MUTE=1 -- ./server --port {}",
        free_port()
    ));
    let input = fs::read(case.path(case.confirmed()[0]["input"].as_str().unwrap())).unwrap();
    assert!(String::from_utf8_lossy(&input).contains("--next-connection--\nboom"));
}

#[test]
fn a_capture_is_a_sample_for_a_server_and_a_file_for_others() {
    let case = server().with("whole.pcap", capture()).with("cut.pcap", &capture()[..100]);
    assert_eq!(conversation(&case, "-i whole.pcap"), LOGGED_IN);
    case.run("inscio fuzz -i cut.pcap -- ./server --port 8080")
        .exits(2)
        .says("cut.pcap is truncated");
    assert_eq!(case.json("inscio run --json -i cut.pcap -- wc -c")["stdout"], "100\n");
    // A client gets what the server has said.
    let shown = case.json("inscio run --json -i whole.pcap -- ./client --port 21");
    assert_eq!(shown["stdout"], "250 fine\r\n");
}

#[test]
fn a_link_on_the_way_to_a_unix_socket_does_not_lead_to_the_real_one() {
    let case = Case::new("local_server").with("run/other", "");
    let real = std::os::unix::net::UnixListener::bind(case.path("run/socket")).unwrap();
    let run = "inscio run -i samples/good.rec -- ./program link/socket";
    let ran = case.run(&format!(r#"ln -s "$PWD/run" link; {run}"#)).exits(0);
    assert!(ran.stdout.contains("530 who?"), "{ran:#?}");
    real.set_nonblocking(true).unwrap();
    assert!(real.accept().is_err());
}

#[test]
fn a_resumed_campaign_keeps_its_socket() {
    let case = server().with("samples/login", LOGIN);
    case.run("inscio fuzz -i samples -E 2 --socket 8081 -- ./server --port 8080").exits(0);
    case.run("inscio fuzz -i samples -E 2 -- ./server --port 8080").exits(0);
    let setup = fs::read_to_string(case.path("inscio-out/default/setup.json")).unwrap();
    assert!(setup.contains(r#""chosen_socket": "8081""#), "{setup}");
}
