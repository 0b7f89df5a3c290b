//! The few requests that wait for the control plane.

use std::cell::{Cell, RefCell};
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use toolquay_config::link::{Answer, Question, Report, Ticket};

use crate::runtime;
use crate::worker::Worker;

/// Of each kind, since strangers can cause both.
const MAX_OPEN: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(20);

/// It is kept until the answer or the deadline. An asker who leaves cannot take the question back.
struct Place {
    kind: Discriminant<Question>,
    deadline: Instant,
    asker: flume::Sender<Answer>,
}

#[derive(Default)]
pub struct Questions {
    open: RefCell<HashMap<u64, Place>>,
    last_number: Cell<u64>,
}

impl Questions {
    pub async fn ask(&self, worker: &Worker, question: Question) -> Answer {
        let Some((number, answer)) = self.take_place(&question, Instant::now()) else {
            return Answer::Unavailable;
        };
        worker.report(Report::Asked(Ticket { worker: worker.index, number }, question));
        let answer = runtime::within(TIMEOUT, answer.recv_async()).await;
        answer.ok().and_then(Result::ok).unwrap_or(Answer::Unavailable)
    }

    fn take_place(
        &self,
        question: &Question,
        now: Instant,
    ) -> Option<(u64, flume::Receiver<Answer>)> {
        let (open, kind) = (&mut *self.open.borrow_mut(), discriminant(question));
        open.retain(|_, place| now < place.deadline);
        if open.values().filter(|place| place.kind == kind).count() >= MAX_OPEN {
            return None;
        }
        self.last_number.update(|last| last + 1);
        let (number, (asker, answer)) = (self.last_number.get(), flume::bounded(1));
        open.insert(number, Place { kind, deadline: now + TIMEOUT, asker });
        Some((number, answer))
    }

    pub fn answer(&self, number: u64, answer: Answer) {
        // Its client may have left.
        let _ = self.open.borrow_mut().remove(&number).map(|place| place.asker.send(answer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_outlasts_its_asker_until_the_answer_or_the_deadline() {
        let (questions, now) = (Questions::default(), Instant::now());
        let question = Question::SigningKeys("notes".parse().unwrap());
        let ask_and_leave =
            |time| (0..2 * MAX_OPEN).filter_map(|_| questions.take_place(&question, time)).count();
        assert_eq!(ask_and_leave(now), MAX_OPEN);
        questions.answer(1, Answer::Done);
        assert_eq!(ask_and_leave(now), 1);
        assert_eq!(ask_and_leave(now + TIMEOUT), MAX_OPEN);
    }
}
