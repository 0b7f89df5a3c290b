//! The shim: one small process that supervises one instance of a server.
//!
//! It starts the server, passes on its stderr, restarts it within a budget, and leaves no
//! descendant behind. Its stdin is a socket to the gateway. The kernel closes that however the
//! gateway ends, so the clean-up needs nothing from the gateway.

mod budget;
mod tree;
pub mod wire;

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStderr, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions};
use toolquay_config::Program;
use toolquay_config::link::{MAX_LOG_LINE_BYTES, Next};

use self::budget::RestartBudget;
pub use self::tree::descendants;
use self::wire::{EndRun, Job, Notice};

/// How long a server gets to exit after its stdin closes, and then after SIGTERM.
const EOF_GRACE: Duration = Duration::from_millis(500);
const TERM_GRACE: Duration = Duration::from_millis(1500);
/// SIGKILL is repeated, since a process may have forked between the scan and the signal.
const KILL_INTERVAL: Duration = Duration::from_millis(20);

enum Happening {
    Ordered(EndRun),
    GatewayGone,
    ServerExited(ExitStatus),
    NoDescendantsLeft,
}

/// Leaves the gateway's terminal and outlasts signals sent to every process at once, as systemd
/// and `pkill` do: the gateway needs its servers while it drains, and then stops them itself.
pub fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::thread::set_name(c"toolquay-shim")?;
    // Unlike an ignored signal, a handled one is back to its default in the server.
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        signal_hook::flag::register(signal.as_raw(), Arc::default())?;
    }
    Ok(())
}

/// Supervises the job that arrives on stdin, until the gateway closes it.
pub fn run() -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let Some((job, _)) = wire::receive::<Job>(io::stdin().as_fd())? else { return Ok(()) };
    let (sender, happenings) = mpsc::channel();
    let orders = sender.clone();
    thread::spawn(move || {
        while let Ok(Some((order, _))) = wire::receive(io::stdin().as_fd()) {
            let _ = orders.send(Happening::Ordered(order));
        }
        let _ = orders.send(Happening::GatewayGone);
    });

    let mut shim = Shim { sender, happenings, run: 0, stopping: false, status: None };
    let mut budget = RestartBudget::new(job.max_restarts);
    while !shim.stopping {
        let began = Instant::now();
        let cause = shim
            .run_once(&job.program)
            .unwrap_or_else(|error| launch_failure(&job.program, &error));
        let next = if shim.stopping { Next::Nothing } else { budget.after_exit(began.elapsed()) };
        notify(&Notice::Exited { cause, next }, &[]);
        if let Next::Restart(delay) | Next::Renewal(delay) = next {
            shim.wait_for(Some(delay), |happening| matches!(happening, Happening::GatewayGone));
        }
    }
    Ok(())
}

struct Shim {
    sender: Sender<Happening>,
    happenings: Receiver<Happening>,
    /// How many processes have been started.
    run: u64,
    stopping: bool,
    status: Option<ExitStatus>,
}

impl Shim {
    /// Runs the server until it and all its descendants are gone, and says how it ended.
    fn run_once(&mut self, program: &Program) -> io::Result<String> {
        let (server, stderr) = launch(program)?;
        self.run += 1;
        let stderr = thread::spawn(move || stderr.map(relay_stderr));
        let sender = self.sender.clone();
        thread::spawn(move || reap(server, &sender));

        let run = self.run;
        self.wait_for(None, |happening| match happening {
            Happening::Ordered(order) => order.run == run,
            _ => true,
        });
        let all_gone = |happening: &Happening| matches!(happening, Happening::NoDescendantsLeft);
        let grace = if self.status.is_some() { KILL_INTERVAL } else { EOF_GRACE };
        let mut gone = self.wait_for(Some(grace), all_gone);
        let forced = self.status.is_none();
        let mut escalation = (Signal::TERM, TERM_GRACE);
        while !gone {
            tree::signal_descendants(escalation.0);
            gone = self.wait_for(Some(escalation.1), all_gone);
            escalation = (Signal::KILL, KILL_INTERVAL);
        }
        // Its last words belong ahead of the notice that it has exited. A descriptor that was
        // passed out of the tree could keep stderr open for ever, so the wait is short.
        let deadline = Instant::now() + EOF_GRACE;
        while !stderr.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        Ok(match self.status.take().map(|status| (status.code(), status.signal())) {
            _ if forced && self.stopping => "was stopped".to_owned(),
            _ if forced => "was stopped because its stream was of no use".to_owned(),
            Some((Some(code), _)) => format!("exited with status {code}"),
            Some((_, Some(signal))) => format!("was killed by signal {signal}"),
            _ => "exited".to_owned(),
        })
    }

    /// Takes note of all that happens until something wanted does. False if time ran out.
    fn wait_for(&mut self, limit: Option<Duration>, wanted: impl Fn(&Happening) -> bool) -> bool {
        let began = Instant::now();
        let left = || limit.map_or(Duration::MAX, |limit| limit.saturating_sub(began.elapsed()));
        while let Ok(happening) = self.happenings.recv_timeout(left()) {
            match happening {
                Happening::GatewayGone => self.stopping = true,
                Happening::ServerExited(status) => self.status = Some(status),
                Happening::Ordered(_) | Happening::NoDescendantsLeft => {}
            }
            if wanted(&happening) {
                return true;
            }
        }
        false
    }
}

/// Starts the server and hands its stream to the gateway.
fn launch(program: &Program) -> io::Result<(Pid, Option<ChildStderr>)> {
    // Pipes merge small writes, where a socket would hand the gateway a buffer for each reply.
    let (stdin, our_stdin) = io::pipe()?;
    let (our_stdout, stdout) = io::pipe()?;
    let mut child = Command::new(&program.command)
        .args(&program.args)
        .env_clear()
        .envs(&program.env)
        .current_dir(&program.cwd)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(Stdio::piped())
        .spawn()?;
    notify(&Notice::Started, &[our_stdin.as_fd(), our_stdout.as_fd()]);
    Ok((Pid::from_child(&child), child.stderr.take()))
}

fn launch_failure(program: &Program, error: &io::Error) -> String {
    let Program { command, cwd, .. } = program;
    let cause = match error.kind() {
        _ if !cwd.is_dir() => format!("its working folder {} does not exist", cwd.display()),
        // The rest of such a command may hold a secret, and callers see this text.
        io::ErrorKind::NotFound if command.contains(' ') => {
            "its command was not found; arguments belong in `args`".to_owned()
        }
        io::ErrorKind::NotFound => format!("the command `{command}` was not found"),
        _ => error.to_string(),
    };
    format!("could not start: {cause}")
}

fn reap(server: Pid, sender: &Sender<Happening>) {
    while let Ok(Some((pid, status))) =
        retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))
    {
        if pid == server {
            let _ = sender.send(Happening::ServerExited(ExitStatus::from_raw(status.as_raw())));
        }
    }
    let _ = sender.send(Happening::NoDescendantsLeft);
}

fn relay_stderr(stderr: ChildStderr) {
    let mut reader = BufReader::new(stderr);
    let mut line = Vec::new();
    while matches!(
        reader.by_ref().take(MAX_LOG_LINE_BYTES as u64).read_until(b'\n', &mut line),
        Ok(1..)
    ) {
        notify(&Notice::Stderr(String::from_utf8_lossy(&line).into_owned()), &[]);
        line.clear();
    }
}

fn notify(notice: &Notice, descriptors: &[BorrowedFd]) {
    // It fails only once the gateway is gone, which the thread that reads orders reports.
    let _ = wire::send(io::stdin().as_fd(), notice, descriptors);
}
