//! Gathers the replies to a batch.

use toolquay_protocol::{Id, Splice};

use crate::http::{Response, Status};

pub struct Batch {
    members: Vec<Member>,
    open: usize,
    /// Of the replies so far.
    pub bytes: usize,
}

enum Member {
    /// With its id, if it is a request.
    Open(Option<Id>),
    Done(Option<Vec<u8>>),
}

impl Batch {
    pub fn new(ids: impl Iterator<Item = Option<Id>>) -> Self {
        let members: Vec<_> = ids.map(Member::Open).collect();
        Self { open: members.len(), members, bytes: 0 }
    }

    /// The index and id of each request that has no reply yet.
    pub fn unanswered(&self) -> impl Iterator<Item = (usize, &Id)> {
        self.members.iter().enumerate().filter_map(|(index, member)| match member {
            Member::Open(id) => Some((index, id.as_ref()?)),
            Member::Done(_) => None,
        })
    }

    /// Takes the end of one member, and ends the response with the last.
    pub fn settle(&mut self, index: usize, reply: Option<Splice>, response: &mut Response) {
        let Some(member @ Member::Open(_)) = self.members.get_mut(index) else { return };
        self.bytes += reply.map_or(0, |reply| reply.size());
        *member = Member::Done(reply.map(|reply| reply.to_vec()));
        self.open -= 1;
        if self.open > 0 {
            return;
        }
        let replies = self.members.drain(..).filter_map(|member| match member {
            Member::Done(reply) => reply,
            Member::Open(_) => None,
        });
        let replies: Vec<_> = replies.collect();
        if response.is_streaming() {
            replies.iter().for_each(|reply| response.event(&Splice::whole(reply)));
            response.end_stream();
        } else if replies.is_empty() {
            response.accept();
        } else {
            let array = [&b"["[..], &replies.join(&b','), b"]"].concat();
            response.finish(Status::Ok, &Splice::whole(&array));
        }
    }
}
