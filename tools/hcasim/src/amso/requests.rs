// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The request queue, which works before the rest of the firmware has been started.

use super::firmware::messages::{request, require, Failure, Header, Status};
use super::firmware::Firmware;
use super::memory::{Memory, Queue, VERBS_DEPTH, VERBS_SLOT};
use super::packed::{Reader, Writer};
use super::queues::{write_index, Inbound};
use super::wire::tcp::Tcp;
use super::{judge, Amso1100};
use crate::device::Context;

pub fn empty_queue(memory: &mut Memory) -> Inbound {
    Inbound::new(memory, Queue::Requests, VERBS_DEPTH, VERBS_SLOT)
}

impl Amso1100 {
    pub(super) fn serve_requests(&mut self, cx: &mut Context) {
        let was_full = self.requests.waiting(&self.memory) == VERBS_DEPTH - 1;
        while let Some(message) = self.requests.take(&self.memory) {
            self.commands += 1;
            let body = &mut Reader(&message);
            let header = Header::read(body);
            match header.id {
                request::INIT => {
                    judge(
                        cx,
                        "INIT",
                        require(self.firmware.is_none(), "no TERM has followed the last one"),
                    );
                    let tcp = Tcp::new(self.rdma_mac(), cx.now);
                    self.firmware = Some(Firmware::new(cx.dma, &mut self.memory, body, tcp));
                    self.nic.rewind();
                    cx.trust_again();
                }
                request::TERM => self.terminate(cx),
                _ => self.serve(cx, header, body),
            }
            if let Some(firmware) = &self.firmware {
                write_index(cx.dma, firmware.request_index_address, self.requests.next);
            }
        }
        if let (Some(firmware), true) = (&mut self.firmware, was_full) {
            firmware.hint(cx.dma, &mut self.registers, Queue::Requests.number());
        }
    }

    /// The host frees its memory without waiting, so from here on the card must not touch it.
    fn terminate(&mut self, cx: &mut Context) {
        if let Some(firmware) = &mut self.firmware {
            firmware.close();
            firmware.tcp.poll();
        }
        self.send_frames(cx);
        self.firmware = None;
        self.registers.forget_hints();
        self.requests = empty_queue(&mut self.memory);
    }

    fn serve(&mut self, cx: &mut Context, header: Header, body: &mut Reader) {
        let what = format!("request {}", header.id);
        let Some(firmware) = &mut self.firmware else {
            return judge(cx, what, require(false, "INIT must come first"));
        };
        let is_awaited = header.cookie != 0 && header.id != request::QP_CONNECT;
        let refusal = if is_awaited {
            self.faults.refuses()
        } else {
            None
        };
        let outcome = match refusal {
            Some(result) => Err(result),
            None => firmware
                .execute(cx.dma, &mut self.memory, header.id, body)
                .map_err(|failure| match failure {
                    Failure::Refused(status) => status as u8,
                    violation => {
                        judge(cx, what, Err(violation));
                        Status::InvalidModifier as u8
                    }
                }),
        };
        let (result, body) = match outcome {
            Ok(Some(body)) => (Status::Ok as u8, body),
            Err(result) if is_awaited => (result, Writer::default()),
            _ => return,
        };
        let mut reply = Header {
            id: header.id,
            result,
            cookie: header.cookie,
            ..Header::default()
        }
        .write()
        .bytes(&body.0)
        .0;
        if let Some((offset, word)) = self.faults.patch.take() {
            reply.resize(VERBS_SLOT, 0);
            reply[offset..][..4].copy_from_slice(&word.to_be_bytes());
        }
        // The cookie stays, or the host would only wait. A flood has false ones.
        self.faults.lasting.lies.corrupt(cx, "replies", &mut reply);
        reply[8..16].copy_from_slice(&Writer::default().u64(header.cookie).0);
        firmware.reply(reply);
    }
}
