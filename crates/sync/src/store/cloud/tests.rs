//! Each cloud's client against a server on the loopback that gives one answer to everything.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use crate::store::Listing;
use crate::{Address, Result, Store, marker};

/// Valid as Base64, which Azure's key must be.
const SECRET: &str = "aHVudGVyMmh1bnRlcjI=";

/// Gives its URL, and the head of each request. With no `status`, it never answers.
fn server(status: Option<&'static str>, code: &'static str) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (heads, received)) =
        (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(std::io::Result::ok);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let body = format!("<Error><Code>{code}</Code><Key>{SECRET}</Key>{head}</Error>");
            let _ = heads.send(head);
            if let Some(status) = status {
                let fields = format!("Content-Length: {}\r\nConnection: close", body.len());
                let _ = write!(stream, "HTTP/1.1 {status}\r\n{fields}\r\n\r\n{body}");
            }
            open.push(stream);
        }
    });
    (url, received)
}

/// Every cloud has a key and the endpoint, so that no client looks for either elsewhere.
fn connect(url: &str, endpoint: &str, more: &[(&str, &str)]) -> Result<Store> {
    let account = serde_json::json!({
        "private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true,
    })
    .to_string();
    let variables = [
        ("AWS_ACCESS_KEY_ID", "tester"),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
        ("AWS_SESSION_TOKEN", SECRET),
        ("AWS_ENDPOINT_URL", endpoint),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", &account),
        ("GOOGLE_BASE_URL", endpoint),
        ("AZURE_STORAGE_ACCOUNT_NAME", "tester"),
        ("AZURE_STORAGE_ACCOUNT_KEY", SECRET),
        ("AZURE_STORAGE_ENDPOINT", endpoint),
    ];
    let variables = variables.iter().chain(more).map(|&(name, value)| (name.into(), value.into()));
    Store::connect_with(&Address::parse(url.as_ref()).unwrap(), variables)
}

#[test]
fn each_cloud_is_asked_at_its_endpoint_and_a_refusal_names_the_variables_but_no_secret() {
    for (url, path, advice) in [
        ("s3://box/a", "GET /box/a/inscio-store.json", "AWS_SECRET_ACCESS_KEY"),
        ("gs://box/a", "GET /box/a%2Finscio%2Dstore%2Ejson", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("az://box/a", "GET /box/a/inscio-store.json", "AZURE_STORAGE_ACCOUNT_KEY"),
    ] {
        let (endpoint, heads) = server(Some("403 Forbidden"), "AccessDenied");
        let error = marker::read(&connect(url, &endpoint, &[]).unwrap()).unwrap_err();
        let (message, head) = (error.to_string(), heads.recv().unwrap());
        assert!(head.starts_with(path), "{head}");
        let expected = format!("cannot use {url}: it answers 403 Forbidden (AccessDenied)\n");
        assert!(message.starts_with(&expected) && message.contains(advice), "{message}");
        assert!(!error.may_pass() && !format!("{error:?}").contains(SECRET));
    }
}

#[test]
fn a_busy_store_may_recover_and_a_missing_bucket_will_not() {
    let error = |status, code| {
        let store = connect("s3://box", &server(Some(status), code).0, &[]).unwrap();
        store.list("nodes".into(), Listing::Objects).err().unwrap()
    };
    assert!(error("503 Slow Down", "SlowDown").may_pass());
    let missing = error("404 Not Found", "NoSuchBucket");
    assert!(!missing.may_pass() && missing.to_string().contains("Check the bucket's name"));
}

#[test]
fn a_deadline_ends_a_request_that_is_never_answered() {
    let (endpoint, heads) = server(None, "");
    let mut store = connect("s3://box", &endpoint, &[]).unwrap();
    let deadline = store.new_deadline();
    std::thread::spawn(move || heads.recv().map(|_| deadline.set(Duration::ZERO)));
    let error = marker::read(&store).unwrap_err();
    assert!(error.may_pass() && error.to_string().contains("not answered in time"), "{error}");
}

#[test]
fn a_variable_that_no_request_could_hold_is_named() {
    for (name, value) in [
        ("AWS_ENDPOINT_URL", "127.0.0.1:1"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1/a b"),
        ("AWS_SESSION_TOKEN", "hunter2\n"),
        ("AWS_REGION", "a b"),
    ] {
        let error = connect("s3://box", "http://127.0.0.1:1", &[(name, value)]).err().unwrap();
        let message = error.to_string();
        assert!(message.starts_with(&format!("cannot use s3://box/: {name} ")), "{message}");
        assert!(!message.contains(value));
    }
}

#[test]
fn the_variables_of_other_tools_are_ignored() {
    let others = [
        ("AWS_USE_FIPS_ENDPOINT", "false"),
        ("GOOGLE_CREDENTIALS", "{\n}"),
        ("AZURE_CREDENTIALS", "{\n}"),
    ];
    for url in ["s3://box", "gs://box", "az://box"] {
        connect(url, "http://127.0.0.1:1", &others).unwrap();
    }
}
