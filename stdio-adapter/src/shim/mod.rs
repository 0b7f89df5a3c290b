//! The shim: one small process that supervises one instance of a server.
//!
//! It starts the server, passes on its stderr, restarts it within a budget, and leaves no
//! descendant behind. It is tied to the gateway by sockets. The kernel closes those however the
//! gateway ends, so the clean-up needs nothing from the gateway.

mod budget;
mod gateway;
mod http;
mod launch;
mod tree;
pub mod wire;

use std::io::{self, PipeWriter};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions};
use toolquay_config::Environment;
use toolquay_config::link::Next;

use self::budget::RestartBudget;
use self::gateway::{Gateway, notify};
use self::launch::Speaker;
pub use self::launch::{Here, Place};
pub use self::tree::descendants;
use self::wire::{Endpoint, Job, Notice, Role, Transport};

/// The command of this same binary that offers a URL on stdio.
pub const BRIDGE_COMMAND: &str = "connect";
/// In place of its URL, this has it read that, and then its key, from the first lines of stdin.
pub const URL_ON_STDIN: &str = "-";

/// How often to look for a port: one that a client is waiting for, and one that may never open.
const AWAITED_PORT_POLL: Duration = Duration::from_millis(1);
const ANY_PORT_POLL: Duration = Duration::from_millis(100);
const MAX_PROBES: usize = 8;
/// The kernel chooses from here up for a server that asks for any port.
const FIRST_CHOSEN_PORT: u16 = 32_768;
/// How long a server gets to exit after its stdin closes, and then after SIGTERM.
const EOF_GRACE: Duration = Duration::from_millis(500);
const TERM_GRACE: Duration = Duration::from_millis(1500);
/// SIGKILL is repeated, since a process may have forked between the scan and the signal.
const KILL_INTERVAL: Duration = Duration::from_millis(20);

enum Happening {
    EndRun(u64),
    Stop,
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

/// Supervises the job that arrives on stdin, until the gateway stops it or ends.
pub fn run(place: &dyn Place) -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let Some((job, handed)) = wire::receive::<Job>(io::stdin().as_fd())? else {
        return Ok(());
    };
    let (mut handed, (sender, happenings)) = (handed.into_iter(), mpsc::channel());
    let is_lasting = matches!(job.role, Role::Server { is_lasting: true, .. });
    let gateway = Gateway::follow(handed.next(), is_lasting, &sender);
    let mut shim =
        Shim { place, gateway, sender, happenings, run: 0, stopping: false, status: None };
    let Role::Server { max_restarts, .. } = job.role else {
        let (has_succeeded, cause) = shim.run_once(&job);
        notify(&Notice::Finished(if has_succeeded { Ok(()) } else { Err(cause) }));
        return Ok(());
    };
    let mut budget = RestartBudget::new(max_restarts);
    while !shim.stopping {
        let began = Instant::now();
        let (_, cause) = shim.run_once(&job);
        // The data plane lets go before it closes the server's input.
        shim.stopping |= shim.gateway.has_let_go();
        let next = if shim.stopping { Next::Nothing } else { budget.after_exit(began.elapsed()) };
        shim.gateway.announce(&Notice::Exited { cause, next }, &[]);
        if let Next::Restart(delay) | Next::Renewal(delay) = next {
            shim.wait_for(Some(delay), |happening| matches!(happening, Happening::Stop));
        }
    }
    Ok(())
}

struct Shim<'a> {
    place: &'a dyn Place,
    gateway: Gateway,
    sender: Sender<Happening>,
    happenings: Receiver<Happening>,
    /// How many streams the gateway has been handed.
    run: u64,
    stopping: bool,
    status: Option<ExitStatus>,
}

impl Shim<'_> {
    /// Runs the program until it and all its descendants are gone. Says whether it succeeded, and
    /// how it ended.
    fn run_once(&mut self, job: &Job) -> (bool, String) {
        let started = io::pipe().and_then(|(reader, log)| {
            let relay = thread::spawn(|| launch::relay(reader));
            self.start_and_wait(job, log).map(|()| relay)
        });
        let relay = match started {
            Ok(relay) => relay,
            Err(error) => return (false, launch::explain(self.place, &job.program, &error)),
        };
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
        while !relay.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        let ending = self.status.take().map(|status| (status.code(), status.signal()));
        let cause = match ending {
            _ if forced && self.stopping => "was stopped".to_owned(),
            _ if forced => "was stopped because its stream was of no use".to_owned(),
            Some((Some(code), _)) => format!("exited with status {code}"),
            Some((_, Some(signal))) => format!("was killed by signal {signal}"),
            _ => "exited".to_owned(),
        };
        let limit = self.place.limit_met().map(|limit| format!("{limit} and ")).unwrap_or_default();
        (!forced && matches!(ending, Some((Some(0), _))), limit + &cause)
    }

    /// Returns once the program has exited, or should.
    fn start_and_wait(&mut self, job: &Job, log: PipeWriter) -> io::Result<()> {
        let command = self.place.command(&job.program)?;
        match &job.role {
            Role::Step => self.follow(launch::on_log(command, Stdio::null(), log)?),
            Role::Server { transport: Transport::Stdio, .. } => {
                let server = self.offer(Speaker::start(command, log)?);
                self.follow(server)
            }
            Role::Server { transport: Transport::Unknown(paths), .. } => {
                let server = self.offer(Speaker::start(command, log)?);
                self.follow(server);
                self.probe_ports(paths, &job.program.env);
                return Ok(());
            }
            Role::Server { name, transport: Transport::Http(endpoint), .. } => {
                return self.serve_by_bridge(
                    command,
                    name.as_str(),
                    (endpoint, &job.program.env),
                    log,
                );
            }
        }
        self.wait_for_end(None);
        Ok(())
    }

    fn serve_by_bridge(
        &mut self,
        server: Command,
        name: &str,
        (known, env): (&Endpoint, &Environment),
        log: PipeWriter,
    ) -> io::Result<()> {
        let bridge = launch::bridge(self.place, name)?;
        // Some exit when their input ends, though they never read it.
        let (stdin, _held_open) = io::pipe()?;
        let server = launch::on_log(server, stdin.into(), log.try_clone()?)?;
        // It starts while the server does.
        let bridge = Speaker::start(bridge, log);
        self.follow(server);
        let Some(endpoint) = self.wait_for_port(known) else { return Ok(()) };
        http::wait_until_ready(&endpoint, env);
        match bridge.and_then(|bridge| bridge.aim(&endpoint, env)) {
            Ok(bridge) => {
                self.offer(bridge);
                self.wait_for_end(None);
            }
            Err(error) => remark(format!("cannot start the bridge to its port: {error}")),
        }
        Ok(())
    }

    fn offer(&mut self, speaker: Speaker) -> Pid {
        self.run += 1;
        speaker.hand_over(&self.gateway)
    }

    fn follow(&self, server: Pid) {
        let sender = self.sender.clone();
        thread::spawn(move || reap(server, &sender));
    }

    fn probe_ports(&mut self, paths: &[String], env: &Environment) {
        let mut probed = Vec::new();
        while !self.wait_for_end(Some(ANY_PORT_POLL)) {
            let listeners = self.place.listeners();
            for port in listeners.iter().map(SocketAddr::port) {
                if !probed.contains(&port) && probed.len() < MAX_PROBES {
                    probed.push(port);
                    let addresses: Vec<_> =
                        listeners.iter().copied().filter(|own| own.port() == port).collect();
                    let (paths, env) = (paths.to_vec(), env.clone());
                    thread::spawn(move || {
                        notify(&Notice::Probed(http::find_endpoint(&addresses, &paths, &env)))
                    });
                }
            }
        }
    }

    /// `None` if the run ends first.
    fn wait_for_port(&mut self, known: &Endpoint) -> Option<Endpoint> {
        let is_chosen = |address: &SocketAddr| address.port() >= FIRST_CHOSEN_PORT;
        let is_meant = |own: &SocketAddr| match is_chosen(&known.address) {
            true => is_chosen(own),
            false => own.port() == known.address.port(),
        };
        let began = Instant::now();
        loop {
            // Connecting would prove nothing: the host's loopback may answer at the same port.
            let listeners = self.place.listeners().into_iter().filter(is_meant);
            let address = listeners.min_by_key(|own| *own != known.address);
            if let Some(address) = address {
                return Some(Endpoint { address, ..known.clone() });
            }
            let pause = (began.elapsed() / 500).clamp(AWAITED_PORT_POLL, ANY_PORT_POLL);
            if self.wait_for_end(Some(pause)) {
                return None;
            }
        }
    }

    /// False if time ran out.
    fn wait_for_end(&mut self, limit: Option<Duration>) -> bool {
        let run = self.run;
        self.wait_for(limit, |happening| match happening {
            Happening::EndRun(meant) => *meant == run,
            _ => true,
        })
    }

    /// Takes note of all that happens until something wanted does. False if time ran out.
    fn wait_for(&mut self, limit: Option<Duration>, wanted: impl Fn(&Happening) -> bool) -> bool {
        let began = Instant::now();
        let left = || limit.map_or(Duration::MAX, |limit| limit.saturating_sub(began.elapsed()));
        while let Ok(happening) = self.happenings.recv_timeout(left()) {
            match happening {
                Happening::Stop => self.stopping = true,
                Happening::ServerExited(status) => self.status = Some(status),
                Happening::EndRun(_) | Happening::NoDescendantsLeft => {}
            }
            if wanted(&happening) {
                return true;
            }
        }
        false
    }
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

/// Adds a line of the gateway's own to the server's log.
pub fn remark(text: String) {
    notify(&Notice::Remark(text));
}
