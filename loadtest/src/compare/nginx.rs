//! How nginx is set up.

use std::net::SocketAddr;

use super::certificate::Certificate;

/// nginx reads no longer word in its configuration.
const NGINX_WORD_BYTES: usize = 4000;

pub(super) fn configuration(
    address: SocketAddr,
    upstream: SocketAddr,
    connections: usize,
    list: &str,
    certificate: Option<&Certificate>,
) -> String {
    let pieces = list.as_bytes().chunks(NGINX_WORD_BYTES).map(String::from_utf8_lossy).enumerate();
    let (names, constants): (String, String) = pieces
        .map(|(index, piece)| {
            (format!("$list{index}"), format!("map '' $list{index} {{ default '{piece}'; }}"))
        })
        .unzip();
    let descriptors = 2 * connections + 1024;
    // As root, some builds look up a default group that Debian does not have.
    let user = if rustix::process::geteuid().is_root() { "user root;" } else { "" };
    let (protocols, tls) = certificate.map_or_else(Default::default, |own| {
        let (chain, key) = (own.chain_file(), own.key_file());
        let files = format!("ssl_certificate {chain:?}; ssl_certificate_key {key:?};");
        ("ssl http2", files + " ssl_protocols TLSv1.3;")
    });
    format!(
        "{user} daemon off; master_process off; pid nginx.pid; error_log stderr error;
        events {{ worker_connections {descriptors}; }}
        http {{
            access_log off;
            keepalive_requests 1000000000;
            client_max_body_size 16m; client_body_buffer_size 16m; proxy_max_temp_file_size 0;
            client_body_temp_path body; proxy_temp_path proxy;
            fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
            {constants}
            upstream demo {{ server {upstream}; keepalive {connections}; keepalive_requests 1000000000; }}
            server {{
                listen {address} {protocols} backlog=4096; {tls}
                location = /list {{ default_type application/json; return 200 {names}; }}
                location / {{ proxy_pass http://demo; proxy_http_version 1.1; proxy_set_header Connection \"\"; }}
            }}
        }}"
    )
}
