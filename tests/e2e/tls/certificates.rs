//! Which certificate is shown, and what becomes of bad ones.

use std::fs;
use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::version::TLS13;

use super::LAST_HEALTH;
use super::authority::{self, Authority};
use crate::support::{Gateway, Setup, assert_has, eventually, toolquay};

fn shown(authority: &Authority, gateway: &Gateway, name: &str) -> CertificateDer<'static> {
    authority.connect(gateway, name, &TLS13).conn.peer_certificates().unwrap()[0].clone()
}

/// As certbot does.
fn point(link: &Path, target: &Path) {
    let draft = link.with_extension("draft");
    std::os::unix::fs::symlink(target, &draft).unwrap();
    fs::rename(draft, link).unwrap();
}

#[test]
fn sni_picks_the_very_name_then_a_wildcard_then_the_first() {
    let authority = Authority::new();
    let first = authority.issue("first", &["127.0.0.1", "first.test"]);
    let wildcard = authority.issue("wildcard", &["*.mcp.test"]);
    let exact = authority.issue("exact", &["mcp.test", "Notes.mcp.test"]);
    let pairs = [&first, &wildcard, &exact].map(|own| (&*own.chain, &*own.key));
    let gateway = authority::start(Setup::default(), &pairs);
    for (name, expected) in [
        ("127.0.0.1", &first),
        ("first.test", &first),
        ("other.mcp.test", &wildcard),
        ("notes.mcp.test", &exact),
        ("mcp.test", &exact),
    ] {
        assert_eq!(shown(&authority, &gateway, name), expected.der, "{name}");
    }
    // A wildcard stands for one label. The client's complaint names the certificate that it got.
    let mut stranger = authority.begin(&gateway, "a.b.mcp.test", &TLS13);
    assert_has(stranger.conn.complete_io(&mut stranger.sock).unwrap_err(), "first.test");
}

#[test]
fn a_renewal_is_taken_once_both_files_match_and_spares_open_connections() {
    let authority = Authority::new();
    let [old, new, witness, next_witness] =
        ["old", "new", "witness", "next"].map(|label| authority.issue(label, &["localhost"]));
    let [chain, key] = ["chain", "key"].map(|name| authority.folder.path().join(name));
    point(&chain, &old.chain);
    point(&key, &old.key);
    let setup = Setup::args(&["--client-timeout-seconds", "3600"]);
    let gateway = authority::start(setup, &[(&chain, &key), (&witness.chain, &witness.key)]);
    let open = authority.connect(&gateway, "localhost", &TLS13);
    let logged = |part: &str| gateway.stderr().matches(part).count();

    point(&chain, &new.chain);
    eventually("the mismatch is logged", || logged("does not match") > 0);
    // The other pair's renewal shows that the files have been looked at again since.
    fs::rename(next_witness.chain, &witness.chain).unwrap();
    fs::rename(next_witness.key, &witness.key).unwrap();
    eventually("the other pair is renewed", || logged("witness.crt was renewed") > 0);
    assert_eq!(logged("does not match"), 1);
    assert_eq!(shown(&authority, &gateway, "localhost"), old.der);

    fs::remove_file(&key).unwrap();
    eventually("the missing key is logged", || logged("cannot read") > 0);
    assert_eq!(shown(&authority, &gateway, "localhost"), old.der);

    point(&key, &new.key);
    eventually("the new one is shown", || shown(&authority, &gateway, "localhost") == new.der);
    assert_has(authority::exchange(open, LAST_HEALTH), "200 OK");
}

#[test]
fn bad_files_stop_the_start_and_say_why() {
    let authority = Authority::new();
    let folder = authority.folder.path();
    let (good, _) =
        (authority.issue("good", &["localhost"]), authority.issue("other", &["localhost"]));
    let (chain, key) =
        (fs::read_to_string(good.chain).unwrap(), fs::read_to_string(good.key).unwrap());
    for (name, text) in [
        ("empty", String::new()),
        ("prose", "no PEM here".into()),
        ("short", chain[..200].into()),
        ("encrypted", key.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY")),
        ("false.crt", key.replace("PRIVATE KEY", "CERTIFICATE")),
        ("false.key", chain.replace("CERTIFICATE", "PRIVATE KEY")),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
    let refusal = |args: &[&str]| {
        let mut up = toolquay(folder);
        up.args(["up", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
        let output = up.args(args).current_dir(folder).output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_has(refusal(&["--tls-cert", "good.crt"]), "needs one --tls-key");
    for (chain, key, cause) in [
        ("good.crt", "other.key", "the key in other.key does not match"),
        ("good.key", "good.crt", "swapped"),
        ("good.crt", "good.crt", "--tls-key good.crt: it holds a certificate and no key"),
        ("good.crt", "encrypted", "the key is encrypted"),
        ("empty", "good.key", "empty is empty"),
        ("absent", "good.key", "cannot read absent"),
        ("prose", "good.key", "no certificate in PEM format"),
        ("good.crt", "prose", "no private key in PEM format"),
        ("short", "good.key", "cut short"),
        ("false.crt", "good.key", "not valid X.509"),
        ("good.crt", "false.key", "the key must be RSA"),
    ] {
        assert_has(refusal(&["--tls-cert", chain, "--tls-key", key]), cause);
    }
}
