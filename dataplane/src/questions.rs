//! The few requests that wait for the control plane.

use std::cell::{Cell, RefCell};
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use foldhash::HashMap;
use toolquay_config::link::{Answer, Question, Report, Ticket};

use crate::runtime;
use crate::worker::Worker;

/// Of each kind, since strangers can cause both.
const MAX_OPEN: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(20);

/// What kind of question it asked, and where it waits.
type Asker = (Discriminant<Question>, flume::Sender<Answer>);

#[derive(Default)]
pub struct Questions {
    open: RefCell<HashMap<u64, Asker>>,
    last_number: Cell<u64>,
}

impl Questions {
    pub async fn ask(&self, worker: &Worker, question: Question) -> Answer {
        self.open.borrow_mut().retain(|_, (_, asker)| !asker.is_disconnected());
        let kind = discriminant(&question);
        if self.open.borrow().values().filter(|(own, _)| *own == kind).count() >= MAX_OPEN {
            return Answer::Unavailable;
        }
        self.last_number.update(|last| last + 1);
        let (number, (sender, answer)) = (self.last_number.get(), flume::bounded(1));
        self.open.borrow_mut().insert(number, (kind, sender));
        worker.report(Report::Asked(Ticket { worker: worker.index, number }, question));
        let answer = runtime::within(TIMEOUT, answer.recv_async()).await;
        answer.ok().and_then(Result::ok).unwrap_or(Answer::Unavailable)
    }

    pub fn answer(&self, number: u64, answer: Answer) {
        // Its client may have left.
        let _ = self.open.borrow_mut().remove(&number).map(|(_, asker)| asker.send(answer));
    }
}
