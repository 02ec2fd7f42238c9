//! Runs the service under a limit that one unchecked request would pass.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

struct Service {
    process: Child,
    address: String,
}

impl Service {
    fn start() -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_ndalloc-under-axum"))
            .arg("127.0.0.1:0")
            .env("NDALLOC_LIMIT", "256MiB")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let address = lines.next().unwrap().unwrap();
        Self { process, address }
    }

    /// The status and the body.
    fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            body.into(),
        )
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
fn a_greedy_request_fails_alone_and_its_memory_returns() {
    let service = Service::start();
    thread::scope(|threads| {
        let greedy = threads.spawn(|| [(); 3].map(|()| service.get("/report/999999999")));
        for _ in 0..4 {
            threads.spawn(|| {
                for _ in 0..20 {
                    assert_eq!(service.get("/report/20000"), (200, "20000 rows".into()));
                }
            });
        }
        for (status, body) in greedy.join().unwrap() {
            assert_eq!(status, 507);
            assert!(body.contains("\"request\" passed its cap"), "{body}");
        }
    });
    let has_returned = |_| {
        thread::sleep(Duration::from_millis(100));
        service.get("/memory").1.parse::<usize>().unwrap() < 10 << 20
    };
    assert!((0..100).any(has_returned));
}
