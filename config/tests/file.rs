//! The configuration file, as people save it.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use toolquay_config::file::{self, ConfigFile};
use toolquay_config::{Isolation, Program, Remote, Server, Upstream};

const CLEAN: &str = r#"{
  "mcpServers": {
    "notes": { "command": "npx", "args": ["-y", "a//b", "é"], "env": { "PORT": "80" }, "cwd": "/" }
  }
}"#;

fn read(bytes: impl AsRef<[u8]>) -> Result<ConfigFile, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mcp.json");
    fs::write(&path, bytes).unwrap();
    fs::write(folder.path().join(".env"), "A=file\nB=file\n").unwrap();
    let environment = |name: &str| ["HOME", "SET"].contains(&name).then(|| format!("/${{{name}}}"));
    file::read(&path, &environment)
        .map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

/// A file with one server, whose `members` are on line 2.
fn entry(members: &str) -> String {
    format!("{{ \"mcpServers\": {{ \"a\": {{ \"command\": \"x\",\n{members} }} }} }}")
}

fn program(members: &str) -> Result<Program, String> {
    program_of(&read(entry(members)).unwrap().servers[0])
}

fn program_of(server: &Server) -> Result<Program, String> {
    server.upstream.clone().map(|upstream| match upstream {
        Upstream::Program(program) => program,
        other => panic!("{other:?}"),
    })
}

fn remote(members: &str) -> Result<Remote, String> {
    let server =
        read(format!(r#"{{ "servers": {{ "a": {{ {members} }} }} }}"#)).unwrap().servers.remove(0);
    server.upstream.clone().map(|_| server.remote().unwrap().clone())
}

#[test]
fn any_way_of_saving_it_gives_the_same_servers() {
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace("{\n", "{ // note\n/* \"x\": { */"),
        CLEAN.replace(" }", ", }").replace(']', ",]"),
        CLEAN
            .replace("mcpServers", "servers")
            .replace("\"command\"", "\"type\": \"stdio\", \"envFile\": null, \"command\""),
        CLEAN.replace("\"80\"", "80"),
    ];
    let clean = read(CLEAN).unwrap().servers;
    assert_eq!(program_of(&clean[0]).unwrap().args, ["-y", "a//b", "é"]);
    for bytes in typed.map(String::into_bytes).into_iter().chain([utf16]) {
        let file = read(bytes).unwrap();
        assert_eq!((file.servers, file.warnings.len()), (clean.clone(), 0));
    }
}

#[test]
fn an_error_names_the_file_line_and_cause() {
    for (text, cause) in [
        (entry(r#""args": [1 2]"#), "invalid JSON"),
        (entry(r#""command": "y""#), r#""command" appears twice"#),
        (entry(r#""args": "-y""#), "`args` must be a list of strings"),
        (entry(r#""isolation": "user""#), r#"must be "caller" or "shared" or "session""#),
        (entry(r#""timeout_seconds": -1"#), "a whole number from 1"),
        (entry(r#""idleSeconds": 1"#), "did you mean `idle_seconds`?"),
        (entry(r#""disable": true"#), "did you mean `disabled`?"),
        (entry(r#""rate_limit": {}"#), "write `rate_limit` as"),
        (entry(r#""concurrency": {}"#), "`concurrency` is not supported"),
        (entry(r#""sandbox": "firecracker""#), "not supported"),
        (entry(r#""egress": ["10.0.0.0/33"]"#), "10.0.0.0/33"),
        (entry(r#""root_dirctory": "x""#), "did you mean `root_directory`"),
        (entry(r#""tool_code_mode": true"#), "`tool_code_mode` can only be false"),
        (entry(r#""tools": { "exclude": ["rm"] }"#), "`tools` must be a list of strings"),
        (entry(r#""env": { "A=B": "c" }"#), "cannot name a variable"),
        (entry(r#"}, "A": { "command": "y""#), "would both be served as `a`"),
        (entry(r#"}, "b": { "command": "y", "url": "http://b""#), "both a `command` and a `url`"),
        (entry(r#"}, "b": { "type": "sse""#), "needs a `url`"),
        (entry(r#""url": "http://a", "serverUrl": "http://b""#), "two different URLs"),
        (entry(r#"}, "b": { "args": []"#), "needs a `command`"),
        ("{\n\"mcpservers\": {} }".into(), "did you mean `mcpServers`?"),
        (
            "{ \"servers\": {},\n\"auth\": \"none\" }".into(),
            "belongs in a server's entry or in `defaults`",
        ),
        ("\n{}".into(), "no `mcpServers`"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.starts_with("mcp.json:2: ") && error.contains(cause), "{error}");
    }
    assert!(read(b"{\n\"\xe9\": 1 }").unwrap_err().contains("line 2 is not UTF-8"));
}

#[test]
fn other_clients_keys_warn_unless_they_switch_something_off() {
    let file = read(entry(r#""autoApprove": [], "timeout": 60, "description": "", "headers": { "Accept": "*/*" }, "alwaysAllow": [], "tool_code_mode": false"#)).unwrap();
    assert_eq!(file.warnings.iter().map(|warning| warning.line).collect::<Vec<_>>(), [2; 5]);
    for off in
        [r#""disabled": true"#, r#""enabled": false"#, r#""isActive": false, "disabled": false"#]
    {
        assert!(program(off).unwrap_err().contains("switched off"), "{off}");
    }
    for top in [
        r#""disabledMcpServers": ["notes"]"#,
        r#""mcp": { "excluded": ["notes"] }"#,
        r#""mcp": { "allowed": [] }"#,
    ] {
        assert!(
            read(CLEAN.replacen('{', &format!("{{ {top},"), 1)).unwrap().servers[0]
                .upstream
                .is_err(),
            "{top}"
        );
    }
}

#[test]
fn variables_are_expanded_once() {
    let members = r#""args": ["${SET}", "a${env:SET}b", "${UNSET:-else}", "${1}", "$SET", "${"], "cwd": "~/w",
                     "envFile": ".env", "env": { "B": "entry" }"#;
    let program = program(members).unwrap();
    assert_eq!(program.args, ["/${SET}", "a/${SET}b", "else", "${1}", "$SET", "${"]);
    assert_eq!(program.cwd.to_str(), Some("/${HOME}/w"));
    assert_eq!(program.env.values().collect::<Vec<_>>(), ["file", "entry"]);
}

#[test]
fn an_entry_that_cannot_work_is_disabled_with_the_cause() {
    for (members, cause) in [
        (r#""args": ["${UNSET}"]"#, "UNSET is not set"),
        (r#""env": { "A": "${input:token}" }"#, "${input:token}"),
        (r#""envFile": "absent""#, "cannot read"),
        (r#""egress": "none""#, "bubblewrap"),
        (r#""args": ["${caller:TOKEN}"]"#, "only for `headers`"),
    ] {
        assert!(program(members).unwrap_err().contains(cause), "{members}");
    }
}

#[test]
fn each_clients_way_of_writing_a_remote_server_gives_the_same_one() {
    let headers = r#""headers": { "X-Token": " ${SET}\n", "Content-Type": "application/json" }"#;
    let clean = remote(&format!(r#""url": "https://a.test/mcp", {headers}"#)).unwrap();
    assert_eq!(clean.headers(), [("x-token".to_owned(), "/${SET}".to_owned())]);
    for members in [
        r#""type": "http", "url": " https://A.test:443/mcp ""#,
        r#""type": "streamable-http", "url": "https://a.test/mcp", "command": "left behind""#,
        r#""httpUrl": "https://a.test/mcp""#,
        r#""serverUrl": "https://a.test/mcp", "command": "", "args": []"#,
    ] {
        assert_eq!(remote(&format!("{members}, {headers}")).unwrap(), clean, "{members}");
    }
    assert!(remote(r#""type": "sse", "url": "http://a/sse""#).unwrap().is_sse);
}

#[test]
fn a_remote_server_that_cannot_work_is_disabled_and_no_secret_is_quoted() {
    for (members, cause) in [
        (r#""url": "a.test/secret""#, "must start with http"),
        (r#""url": "ws://a.test/secret""#, "must start with http"),
        (r#""url": "http://me:secret@a.test""#, "Authorization header"),
        (r#""url": "http://a.test", "headers": { "A": "secret\r\nB: c" }"#, "control character"),
        (r#""url": "http://a.test", "headers": { "A B": "secret" }"#, "cannot name a header"),
        (r#""url": "http://a.test/${UNSET}""#, "UNSET is not set"),
    ] {
        let error = remote(members).unwrap_err();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn defaults_apply_wherever_they_stand_and_an_entry_overrides_them() {
    let text = r#"{ "servers": { "a": { "command": "x", "idle_seconds": 0, "env": { "B": "own" } }, "b": { "command": "x", "auth": "none" } },
                    "defaults": { "idle_seconds": 5.0, "env": { "A": "all", "B": "all" } } }"#;
    let [a, b] = read(text).unwrap().servers.try_into().unwrap();
    assert_eq!([a.policy.idle, b.policy.idle], [None, Some(Duration::from_secs(5))]);
    assert_eq!([a.policy.isolation, b.policy.isolation], [Isolation::Caller, Isolation::Shared]);
    assert_eq!(program_of(&a).unwrap().env.values().collect::<Vec<_>>(), ["all", "own"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_line(
        damage in prop::collection::vec((any::<Index>(), 0..3_usize, select(&["", "\"", "{", "]", ",", "\\", "/*", "${", "€", "null"][..])), 1..4),
    ) {
        let mut chars: Vec<_> = CLEAN.chars().collect();
        for (at, removed, inserted) in damage {
            let at = at.index(chars.len() - removed);
            chars.splice(at..at + removed, inserted.chars());
        }
        if let Err(error) = read(String::from_iter(chars)) {
            prop_assert!((1..=5).any(|line| error.starts_with(&format!("mcp.json:{line}: "))), "{error}");
        }
    }
}

#[test]
fn a_source_entry_has_a_recipe_and_a_sandbox() {
    let server = |members: &str| {
        read(format!(r#"{{ "servers": {{ "a": {{ {members} }} }} }}"#))
            .map(|mut own| own.servers.remove(0))
    };
    let members = r#""source": "https://ada:pass@git.example.com/a.git#v1", "envFile": ".env", "args": ["${SET}"],
        "entry_command": "run ${PORT}", "egress": "none", "memory_mb": 64"#;
    let own = server(members).unwrap();
    let (sourced, walls) = (own.sourced().unwrap(), own.walls.as_ref().unwrap());
    assert_eq!(sourced.recipe.source.to_string(), "https://git.example.com/a.git#v1");
    assert_eq!(sourced.recipe.entry_command.as_deref(), Some("run ${PORT}"));
    assert_eq!(sourced.recipe.args, ["/${SET}"]);
    assert_eq!((&*sourced.env["A"], &*sourced.env["TOOLQUAY_GIT_TOKEN"]), ("file", "ada:pass"));
    assert!(walls.egress.is_none() && walls.server.memory_bytes == 64 << 20);
    assert_eq!(server(r#""source": "npm:x", "sandbox": "process""#).unwrap().walls, None);

    for (members, cause) in [
        (r#""source": "npm:x", "command": "y""#, "`entry_command`"),
        (r#""source": "npm:x", "cwd": "y""#, "`root_directory`"),
        (r#""command": "y", "build_command": "make""#, "needs a `source`"),
    ] {
        assert!(server(members).unwrap_err().contains(cause), "{members}");
    }
}

#[test]
fn an_entry_from_a_program_is_read_literally_and_strictly() {
    let read = |entry: serde_json::Value| {
        file::read_entry(&"a".parse().unwrap(), entry.as_object().unwrap())
    };
    let server = read(serde_json::json!({ "source": "npm:x", "args": ["${HOME}"] })).unwrap();
    assert_eq!(server.sourced().unwrap().recipe.args, ["${HOME}"]);
    assert!(
        read(serde_json::json!({ "source": "npm:x", "colour": 1 }))
            .unwrap_err()
            .contains("`colour`")
    );
}

#[test]
fn an_entry_that_is_applied_is_the_server_that_the_file_has() {
    let file = read(
        r#"{ "mcpServers": {
            "My Notes": { "command": "x", "args": ["${SET}", "~/a"], "envFile": ".env", "env": { "B": 1 } },
            "limited": { "command": "x", "rate_limit": { "requests": 1, "window_seconds": 2 }, "monthly_quota": 3 },
            "far": { "url": "https://example.com/mcp", "headers": { "A": "${SET}", "B": "${caller:B}" } },
            "built": { "source": "npm:left-pad", "env": { "A": "${SET}" }, "idle_seconds": 5 }
        } }"#,
    )
    .unwrap();
    assert_eq!(file.entries.len(), 4);
    for (server, entry) in file.servers.into_iter().zip(file.entries) {
        assert!(server.upstream.is_ok(), "{server:?}");
        assert_eq!(
            file::read_pushed_entry(&server.name, &entry),
            Ok(Server { env_file: None, ..server })
        );
    }
}
