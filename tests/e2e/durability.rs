//! Crashes in the middle of writes, and a full disk.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Whether the gateway said that it had made the change.
fn is_acknowledged(api: &Api, line: &str, body: Value) -> bool {
    let mut status = [0; 10];
    let exchange = TcpStream::connect(&api.address).and_then(|mut socket| {
        socket.write_all(api.framed(line, "", &body).as_bytes())?;
        socket.read_exact(&mut status)
    });
    assert!(exchange.is_err() || &status == b"HTTP/1.1 2", "{line} was refused");
    exchange.is_ok()
}

/// Twenty servers, all of whose names say which configuration they came with.
fn configuration(number: u64) -> Value {
    let servers: Value =
        (0..20).map(|n| (format!("c{number}-{n}"), json!({ "disabled": true }))).collect();
    json!({ "servers": servers })
}

fn applied_configurations(api: &Api) -> (BTreeSet<u64>, usize) {
    let names = api.get("/v1/configuration")["servers"].take();
    let number =
        |name: &Value| name.as_str().unwrap()[1..].split('-').next().unwrap().parse().unwrap();
    (names.as_array().unwrap().iter().map(number).collect(), names.as_array().unwrap().len())
}

#[test]
fn a_kill_during_writes_loses_no_acknowledged_change() {
    let mut gateway = Gateway::empty();
    let (keys, applied) = (Mutex::new(Vec::new()), Mutex::new(0));
    for round in 0..6 {
        let (api, before) = (gateway.api(), keys.lock().unwrap().len());
        let first = *applied.lock().unwrap() + 2;
        thread::scope(|scope| {
            scope.spawn(|| {
                for (name, is_to_go) in (0..).map(|n| (format!("k{round}-{n}"), n % 2 == 0)) {
                    if !is_acknowledged(&api, "POST /v1/keys", json!({ "name": name }))
                        || is_to_go
                            && !is_acknowledged(
                                &api,
                                &format!("DELETE /v1/keys/{name}"),
                                Value::Null,
                            )
                    {
                        return;
                    }
                    keys.lock().unwrap().push((name, if is_to_go { "revoked" } else { "active" }));
                }
            });
            scope.spawn(|| {
                let is_applied =
                    |n: &u64| is_acknowledged(&api, "PUT /v1/configuration", configuration(*n));
                (first..)
                    .take_while(is_applied)
                    .for_each(|number| *applied.lock().unwrap() = number);
            });
            eventually("writes are under way", || {
                keys.lock().unwrap().len() > before + round && *applied.lock().unwrap() >= first
            });
            gateway.signal(Signal::KILL);
        });
        gateway.wait();
        gateway.start_again();

        let listed = gateway.json(&["key", "list"]);
        for (name, state) in &*keys.lock().unwrap() {
            let key = listed.as_array().unwrap().iter().find(|own| own["name"] == *name);
            assert_eq!(key.unwrap()["state"], *state, "{name}");
        }
        let ((numbers, count), last) =
            (applied_configurations(&gateway.api()), *applied.lock().unwrap());
        assert!(
            count == 20 && (numbers == [last].into() || numbers == [last + 1].into()),
            "{numbers:?}"
        );
    }
}

#[test]
fn a_full_disk_gives_a_clear_error_and_corrupts_nothing() {
    needs_sandbox!();
    // The small disk lasts as long as this process's mount namespace.
    let disk = tempfile::tempdir().unwrap();
    let mut holder = Command::new("unshare")
        .args(["-Urm", "sh", "-c", "mount -t tmpfs -o size=8m tmpfs \"$0\" && echo && read end"])
        .arg(disk.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let setup = Setup { disk: Some((holder.id(), disk.path().into())), ..Setup::default() };
    let mut gateway = setup.start(json!({ "fake": fake(json!({ "isolation": "shared" })) }));
    let (api, session) = (gateway.api(), gateway.operator());
    api.call("PUT /v1/configuration", configuration(1));
    api.call("PUT /v1/servers/kept", fake(json!({})));
    let kept = gateway.session("kept", &gateway.key);
    let instance = kept.about()["instance"].take();
    let note = gateway.data_dir().join("homes/kept/someone/note");
    fs::create_dir_all(note.parent().unwrap()).unwrap();
    fs::write(&note, "precious").unwrap();
    session.assert_works();

    let filler = gateway.data_dir().with_file_name("filler");
    assert!(fs::write(&filler, vec![0; 8 << 20]).is_err());
    let create = |n: u32| api.send("POST /v1/keys", "", &json!({ "name": format!("k{n}") }));
    let (made, mut refused) =
        (0..1000).map(|n| (n, create(n))).find(|(_, own)| own.status != 201).unwrap();
    assert_has(refused.error(507), "is full, so nothing was changed");
    assert_has(api.send("PUT /v1/configuration", "", &configuration(2)).error(507), "is full");
    assert_has(api.send("DELETE /v1/servers/kept", "", &Value::Null).error(507), "is full");
    assert_eq!(fs::read_to_string(&note).unwrap(), "precious");
    assert_eq!(kept.about()["instance"], instance);
    session.assert_works();
    assert_eq!(applied_configurations(&api), ([1].into(), 20));
    kept.assert_works();
    let usage = |query: &str| -> Value {
        let page = api.get(&format!("/v1/usage?{query}"));
        let row = |own: &Value| json!([own["server"], own["tool"], own["calls"]]);
        page["items"].as_array().unwrap().iter().map(row).collect()
    };
    let all = json!([["fake", "echo", 2], ["kept", "about", 2], ["kept", "echo", 1]]);
    assert_eq!([usage("key=operator"), usage("key=k")], [all.clone(), json!([])]);
    let next = api.get("/v1/usage?limit=2")["next"].take();
    assert_eq!(usage(&format!("after={}", next.as_str().unwrap())), json!([all[2]]));

    fs::remove_file(filler).unwrap();
    assert_eq!(create(made).status, 201);
    assert_eq!(api.get("/v1/usage")["items"][0]["calls"], 2);
    api.call("DELETE /v1/servers/kept", Value::Null);
    assert!(!note.exists());
    gateway.restart(Signal::KILL);
    assert_eq!(applied_configurations(&gateway.api()), ([1].into(), 20));
    assert_eq!(
        gateway.api().get("/v1/keys?limit=1000")["items"].as_array().unwrap().len(),
        made as usize + 2
    );
    let check = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('PRAGMA integrity_check').fetchone())";
    gateway.signal(Signal::TERM);
    gateway.wait();
    let copy = gateway.home.path().join("copy");
    fs::create_dir(&copy).unwrap();
    for file in ["toolquay.db", "toolquay.db-wal"]
        .into_iter()
        .filter(|own| gateway.data_dir().join(own).exists())
    {
        fs::copy(gateway.data_dir().join(file), copy.join(file)).unwrap();
    }
    let checked =
        Command::new("python3").args(["-c", check]).arg(copy.join("toolquay.db")).output().unwrap();
    assert_eq!(checked.stdout, b"ok\n");
    drop(holder.stdin.take());
    holder.wait().unwrap();
}
