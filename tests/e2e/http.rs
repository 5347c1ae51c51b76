//! The least HTTP that a mock on loopback needs: one request per connection, one at a time.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::Value;

/// In place of a reply, closes the port.
pub const STOP: &[u8] = b"stop";

pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
}

/// A whole reply. `headers` are lines that each end in CRLF.
pub fn reply(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} Mock\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

/// Serves until the tests end, and returns the address. `make` builds the handler on the server's
/// thread. What the handler returns is sent as it is, so nothing at all is a dropped connection.
pub fn serve<H: FnMut(Request) -> Vec<u8>>(make: impl FnOnce() -> H + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut handle = make();
        for mut stream in listener.incoming().flatten() {
            if let Some(request) = read(&stream) {
                let reply = handle(request);
                if reply == STOP {
                    break;
                }
                stream.write_all(&reply).ok();
            }
        }
    });
    address
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let lines: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = lines.first()?.split(' ').map(str::to_owned);
    let headers = lines.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<String, String> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body =
        vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    Some(Request {
        method: words.next()?,
        path: words.next()?,
        headers,
        body: serde_json::from_slice(&body).unwrap_or_default(),
    })
}
