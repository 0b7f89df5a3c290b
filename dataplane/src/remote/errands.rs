//! A link's tasks. Ending one closes its connection.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::{AbortHandle, Abortable};

use crate::runtime;

/// How long a task may go on that nothing waits for, such as a notification that is not taken.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Errand {
    /// Takes the multiplexer's lines.
    Courier,
    /// Reads the messages that belong to no request.
    Listen,
    /// Posts the request with this number, and reads its response.
    Request(u64),
    Other(u64),
}

#[derive(Default)]
pub struct Errands {
    /// With when each was last of use.
    running: RefCell<HashMap<Errand, (AbortHandle, Instant)>>,
    last_other: Cell<u64>,
    is_closed: Cell<bool>,
}

impl Errands {
    pub fn other(&self) -> Errand {
        self.last_other.update(|last| last + 1);
        Errand::Other(self.last_other.get())
    }

    /// Ends any that is running under the same name. `work` returns the name that it ends under.
    pub fn start(
        self: &Rc<Self>,
        errand: Errand,
        now: Instant,
        work: impl Future<Output = Errand> + 'static,
    ) {
        if self.is_closed.get() {
            return;
        }
        let (handle, registration) = AbortHandle::new_pair();
        let earlier = self.running.borrow_mut().insert(errand, (handle, now));
        earlier.into_iter().for_each(|(handle, _)| handle.abort());
        let errands = Rc::clone(self);
        // Boxed, or the runtime would copy all of its state several times over.
        let mut work = Abortable::new(Box::pin(work), registration);
        runtime::spawn(async move {
            if let Ok(errand) = (&mut work).await
                && !work.is_aborted()
            {
                errands.running.borrow_mut().remove(&errand);
            }
        });
    }

    /// Returns false if the errand has been ended, or another has the new name.
    pub fn rename(&self, old: Errand, new: Errand, now: Instant) -> bool {
        let running = &mut *self.running.borrow_mut();
        let entry = if running.contains_key(&new) { None } else { running.remove(&old) };
        entry.map(|(handle, _)| running.insert(new, (handle, now))).is_some()
    }

    pub fn is_running(&self, errand: Errand) -> bool {
        self.running.borrow().contains_key(&errand)
    }

    pub fn end(&self, errand: Errand) {
        self.running
            .borrow_mut()
            .remove(&errand)
            .into_iter()
            .for_each(|(handle, _)| handle.abort());
    }

    pub fn end_useless(&self, now: Instant, is_of_use: impl Fn(Errand) -> bool) {
        self.running.borrow_mut().retain(|errand, (handle, last_use)| {
            if is_of_use(*errand) {
                *last_use = now;
            } else if *last_use + GRACE <= now {
                handle.abort();
            }
            !handle.is_aborted()
        });
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.running.take().into_values().for_each(|(handle, _)| handle.abort());
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }
}
