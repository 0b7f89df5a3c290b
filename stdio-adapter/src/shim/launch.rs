//! Starts a job's processes, with their streams going where they should.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::Pid;
use toolquay_config::link::{MAX_LOG_LINE_BYTES, cut_log_line};
use toolquay_config::{Environment, Program};

use super::gateway::{Gateway, notify};
use super::wire::{Endpoint, Notice};
use super::{BRIDGE_COMMAND, URL_ON_STDIN};

/// Where programs run.
pub trait Place {
    fn command(&self, program: &Program) -> io::Result<Command>;
    /// This same binary, held as a program is.
    fn own_command(&self, args: Vec<String>) -> io::Result<Command>;
    /// Whether they would find nothing at `path`.
    fn lacks(&self, path: &Path) -> bool;
    /// For errors, as in "in the sandbox".
    fn whereabouts(&self) -> &'static str;
    /// Where they listen. A place that shares the host's network says nowhere.
    fn listeners(&self) -> Vec<SocketAddr>;
    /// The limit that they have met since this was last asked.
    fn limit_met(&self) -> Option<String>;
}

/// The host itself.
pub struct Here;

impl Place for Here {
    fn command(&self, program: &Program) -> io::Result<Command> {
        let mut command = Command::new(&program.command);
        command.args(&program.args).env_clear().envs(&program.env).current_dir(&program.cwd);
        Ok(command)
    }

    fn own_command(&self, args: Vec<String>) -> io::Result<Command> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("toolquay").args(args).env_clear();
        Ok(command)
    }

    fn lacks(&self, path: &Path) -> bool {
        !path.exists()
    }

    fn whereabouts(&self) -> &'static str {
        "on the host"
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        Vec::new()
    }

    fn limit_met(&self) -> Option<String> {
        None
    }
}

/// A program that speaks MCP on stdio.
pub(super) struct Speaker {
    child: Child,
    stdin: PipeWriter,
    stdout: PipeReader,
}

impl Speaker {
    pub fn start(mut command: Command, log: PipeWriter) -> io::Result<Self> {
        // Pipes merge small writes, where a socket would hand the gateway a buffer for each reply.
        let (its_stdin, stdin) = io::pipe()?;
        let (stdout, its_stdout) = io::pipe()?;
        let child = command.stdin(its_stdin).stdout(its_stdout).stderr(log).spawn()?;
        Ok(Self { child, stdin, stdout })
    }

    /// Tells a bridge where its server is, and the token to show it.
    pub fn aim(mut self, endpoint: &Endpoint, env: &Environment) -> io::Result<Self> {
        let token = endpoint.token(env).unwrap_or_default();
        writeln!(self.stdin, "http://{}{}\n{token}", endpoint.host(), endpoint.path).map(|()| self)
    }

    /// Hands its stream to the gateway.
    pub fn hand_over(self, gateway: &Gateway) -> Pid {
        gateway.announce(&Notice::Started, &[self.stdin.as_fd(), self.stdout.as_fd()]);
        Pid::from_child(&self.child)
    }
}

/// Starts a program all of whose output is for the log.
pub(super) fn on_log(mut command: Command, stdin: Stdio, log: PipeWriter) -> io::Result<Pid> {
    let child = command.stdin(stdin).stdout(log.try_clone()?).stderr(log).spawn()?;
    Ok(Pid::from_child(&child))
}

/// The program that offers an HTTP server on stdio.
pub(super) fn bridge(place: &dyn Place, name: &str) -> io::Result<Command> {
    place.own_command([BRIDGE_COMMAND, "--name", name, URL_ON_STDIN].map(Into::into).into())
}

pub(super) fn explain(place: &dyn Place, program: &Program, error: &io::Error) -> String {
    let (Program { command, cwd, .. }, there) = (program, place.whereabouts());
    let cause = match error.kind() {
        // A place that makes its own errors has said what is wrong.
        _ if error.raw_os_error().is_none() => error.to_string(),
        _ if place.lacks(cwd) => {
            format!("its working folder {} does not exist {there}", cwd.display())
        }
        // The rest of such a command may hold a secret, and callers see this text.
        io::ErrorKind::NotFound if command.contains(' ') => {
            format!("its command was not found {there}; arguments belong in `args`")
        }
        io::ErrorKind::NotFound => format!("the command `{command}` was not found {there}"),
        _ => error.to_string(),
    };
    format!("could not start: {cause}")
}

/// Passes on whole lines, so that however a secret was written it arrives in one piece.
pub(super) fn relay(log: PipeReader) {
    let (mut reader, mut line) = (BufReader::new(log), Vec::new());
    let limit = MAX_LOG_LINE_BYTES as u64 + 1;
    while matches!(reader.by_ref().take(limit).read_until(b'\n', &mut line), Ok(1..)) {
        let (text, is_cut) = cut_log_line(line.strip_suffix(b"\n").unwrap_or(&line));
        notify(&Notice::Printed { text, is_cut });
        if is_cut {
            let _ = reader.skip_until(b'\n');
        }
        line.clear();
    }
}
