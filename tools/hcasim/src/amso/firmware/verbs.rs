// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests from the host, other than those about connections and regions.

use super::messages::{refuse_if, request::*, require, Failure, Status};
use super::qp::{Link, Qp, State, WorkQueue};
use super::regions::{LIST_COMPLETE, MAX_PAGES, MAX_REGIONS, SMALLEST_PAGE};
use super::work::MAX_ENTRIES;
use super::{Cq, Firmware};
use crate::amso::memory::{Memory, Queue, MAX_CQS, MAX_QPS, MAX_QP_DEPTH, RECEIVE_SLOT, SEND_SLOT};
use crate::amso::packed::{Reader, Writer};
use crate::amso::queues::{write_index, Inbound, Outbound, Placement};
use crate::amso::{DEVICE_ID, VENDOR_ID};
use crate::dma::Dma;
use smoltcp::wire::Ipv4Cidr;
use std::net::Ipv4Addr;

pub const RNIC_HANDLE: u32 = 0x0a11_ce00;
const MAX_CQ_DEPTH: u32 = 4096;
const MAX_PDS: u32 = 16384;
const MAX_READS: u32 = 128;
const COMPLETION_SIZE: usize = 40;
pub const NO_CHANGE: u32 = u32::MAX;
pub const ADD_ADDRESS: u32 = 1;
const REMOVE_ADDRESS: u32 = 2;

fn check_read_limits(outbound: u32, inbound: u32) -> Result<(), Failure> {
    refuse_if(outbound > MAX_READS, Status::InvalidOrd)?;
    refuse_if(inbound > MAX_READS, Status::InvalidIrd)
}

impl Firmware {
    /// Carries out a request, and gives the body of its reply if it has one.
    pub fn execute(
        &mut self,
        dma: &Dma,
        memory: &mut Memory,
        id: u8,
        request: &mut Reader,
    ) -> Result<Option<Writer>, Failure> {
        if id == RNIC_OPEN {
            require(self.rnic_context.is_none(), "the RNIC is already open")?;
            self.rnic_context = Some(request.u64());
            return Ok(Some(Writer::default().u32(RNIC_HANDLE)));
        }
        // A request's fields of 64 bits come before the RNIC's handle, for their alignment.
        let mut wide = Reader(request.bytes(match id {
            CQ_CREATE | QP_CREATE => 24,
            QP_MODIFY => 12,
            NSMR_REGISTER | LISTEN_CREATE => 8,
            _ => 0,
        }));
        require(self.rnic_context.is_some(), "the RNIC is not open")?;
        require(request.u32() == RNIC_HANDLE, "the RNIC's handle is wrong")?;
        match id {
            RNIC_QUERY => return Ok(Some(self.query())),
            RNIC_SETCONFIG => self.configure(request)?,
            RNIC_CLOSE => self.close(),
            CQ_CREATE => return self.create_cq(dma, memory, &mut wide, request).map(Some),
            CQ_DESTROY => self.destroy_cq(request.u32())?,
            QP_CREATE => return self.create_qp(dma, memory, &mut wide, request).map(Some),
            QP_MODIFY => self.modify_qp(request)?,
            QP_DESTROY => self.qps.remove(request.u32())?.abort(&mut self.tcp),
            QP_CONNECT => return self.connect(request).map(|()| None),
            NSMR_REGISTER => return self.regions.register(wide.u64(), request).map(Some),
            NSMR_PBL => {
                let is_last = request.u32() & u32::from(LIST_COMPLETE) != 0;
                self.regions.extend(request, is_last)?;
                return Ok(is_last.then(Writer::default));
            }
            STAG_DEALLOC => self.regions.deregister(request.u32())?,
            LISTEN_CREATE => return self.listen(wide.u64(), request).map(Some),
            LISTEN_DESTROY => self.listeners.remove(request.u32()).map(drop)?,
            CR_ACCEPT => self.accept(request)?,
            CR_REJECT => self.reject(request.u32())?,
            _ => require(false, "nothing shows that the firmware implements it")?,
        }
        Ok(Some(Writer::default()))
    }

    fn query(&self) -> Writer {
        let mut build = b"hcasim".to_vec();
        build.resize(64, 0);
        let (hardware, firmware) = (1, [1, 2, 3]);
        let (shared_queues, windows, flags, handlers) = (0, 0, 0, 1);
        let all_reads = MAX_QPS * MAX_READS;
        Writer::default()
            .u64(self.rnic_context.unwrap_or(0))
            .words(&[VENDOR_ID.into(), DEVICE_ID.into(), hardware])
            .words(&firmware)
            .bytes(&build)
            .words(&[
                MAX_QPS,
                MAX_QP_DEPTH,
                shared_queues,
                MAX_ENTRIES,
                MAX_ENTRIES,
            ])
            .words(&[
                MAX_CQS,
                MAX_CQ_DEPTH,
                handlers,
                MAX_REGIONS,
                MAX_PAGES,
                MAX_PDS,
            ])
            .words(&[all_reads, all_reads, MAX_READS, MAX_READS, flags, windows])
            .words(&[SMALLEST_PAGE, 1 << 31, shared_queues, 4096])
    }

    fn configure(&mut self, request: &mut Reader) -> Result<(), Failure> {
        let (option, address, mask) = (request.u32(), Ipv4Addr::from(request.u32()), request.u32());
        require(
            matches!(option, ADD_ADDRESS | REMOVE_ADDRESS),
            "only addresses are known to be configurable",
        )?;
        let is_known = self.tcp.has_address(address);
        if option == REMOVE_ADDRESS {
            self.tcp.remove_address(address);
            return refuse_if(!is_known, Status::AddressNotAvailable);
        }
        refuse_if(
            address.is_unspecified() || address.is_multicast() || address.is_broadcast(),
            Status::InvalidAddress,
        )?;
        refuse_if(is_known, Status::AddressInUse)?;
        refuse_if(
            mask.leading_ones() != mask.count_ones(),
            Status::InvalidNetmask,
        )?;
        refuse_if(
            !self
                .tcp
                .add_address(Ipv4Cidr::new(address, mask.count_ones() as u8)),
            Status::NoResources,
        )
    }

    fn create_cq(
        &mut self,
        dma: &Dma,
        memory: &mut Memory,
        wide: &mut Reader,
        request: &mut Reader,
    ) -> Result<Writer, Failure> {
        let (index, context, slots) = (wide.u64(), wide.u64(), wide.u64());
        let (slot, depth) = (request.u32() as usize, request.u32());
        require(
            (COMPLETION_SIZE..=256).contains(&slot) && slot % 32 == 0,
            "the slots are of an impossible size",
        )?;
        refuse_if(
            !(2..=MAX_CQ_DEPTH + 1).contains(&depth),
            Status::InvalidCqDepth,
        )?;
        let place = self.cqs.vacancy()?;
        let queue = Queue::Completions(place);
        let ring = Outbound::new(
            dma,
            memory,
            queue,
            Placement {
                index,
                slots,
                depth: depth as u16,
                slot,
            },
        );
        self.cqs.entries.insert(
            place,
            Cq {
                ring,
                context,
                overflowed: false,
                unflushed_arms: 0,
            },
        );
        Ok(Writer::default().words(&[
            queue.number(),
            queue.control() as u32,
            self.cqs.handle(place),
        ]))
    }

    fn destroy_cq(&mut self, handle: u32) -> Result<(), Failure> {
        let place = self.cqs.place(handle);
        let is_used = self
            .qps
            .entries
            .values()
            .any(|qp| [qp.sends.cq, qp.receives.cq].contains(&place));
        require(!is_used, "a QP still uses the CQ")?;
        require(
            self.cqs.remove(handle)?.unflushed_arms == 0,
            "the CQ was armed without reading the arm byte back",
        )
    }

    fn create_qp(
        &mut self,
        dma: &Dma,
        memory: &mut Memory,
        wide: &mut Reader,
        request: &mut Reader,
    ) -> Result<Writer, Failure> {
        let (send_index, receive_index, context) = (wide.u64(), wide.u64(), wide.u64());
        let [send_cq, receive_cq, send_depth, receive_depth, shared_queue, _, flags] =
            [(); 7].map(|()| request.u32());
        let [send_entries, receive_entries, write_entries, outbound_reads, inbound_reads, pd] =
            [(); 6].map(|()| request.u32());
        self.cqs.get(send_cq)?;
        self.cqs.get(receive_cq)?;
        require(
            shared_queue == 0,
            "shared receive queues are not known to work",
        )?;
        refuse_if(
            !(1..=MAX_QP_DEPTH + 1).contains(&send_depth),
            Status::InvalidSqDepth,
        )?;
        refuse_if(
            !(1..=MAX_QP_DEPTH + 1).contains(&receive_depth),
            Status::InvalidRqDepth,
        )?;
        let send_entries = send_entries.max(write_entries);
        refuse_if(
            send_entries.max(receive_entries) > MAX_ENTRIES,
            Status::InvalidSglDepth,
        )?;
        check_read_limits(outbound_reads, inbound_reads)?;

        let place = self.qps.vacancy()?;
        let mut reply = Writer::default()
            .words(&[
                send_depth,
                receive_depth,
                send_entries,
                receive_entries,
                send_entries,
            ])
            .words(&[outbound_reads, inbound_reads]);
        let mut ring = |queue: Queue, index, depth, slot| {
            // From here on the host advances this word itself, as it takes completions.
            write_index(dma, index, 0);
            reply = std::mem::take(&mut reply).words(&[
                slot as u32,
                queue.number(),
                queue.control() as u32,
            ]);
            Inbound::new(memory, queue, depth as u16, slot)
        };
        let sends = ring(Queue::Sends(place), send_index, send_depth, SEND_SLOT);
        let receives = ring(
            Queue::Receives(place),
            receive_index,
            receive_depth,
            RECEIVE_SLOT,
        );
        let sends = WorkQueue::new(sends, self.cqs.place(send_cq), send_entries);
        let receives = WorkQueue::new(receives, self.cqs.place(receive_cq), receive_entries);
        let (handle, state, link) = (self.qps.handle(place), State::Idle, Link::None);
        let qp = Qp {
            handle,
            context,
            state,
            pd,
            flags,
            outbound_reads,
            inbound_reads,
            sends,
            receives,
            link,
        };
        self.qps.entries.insert(place, qp);
        Ok(reply.u32(handle))
    }

    fn modify_qp(&mut self, request: &mut Reader) -> Result<(), Failure> {
        let qp = self.qps.get(request.u32())?;
        let [state, outbound, inbound, send_depth, receive_depth] = [(); 5].map(|()| request.u32());
        require(
            [send_depth, receive_depth] == [NO_CHANGE; 2],
            "resizing a QP is not known to work",
        )?;
        let or_old = |new, old| if new == NO_CHANGE { old } else { new };
        let (outbound, inbound) = (
            or_old(outbound, qp.outbound_reads),
            or_old(inbound, qp.inbound_reads),
        );
        check_read_limits(outbound, inbound)?;
        let wanted = [State::Idle, State::Ready, State::Closing, State::Error]
            .into_iter()
            .find(|&known| known as u32 == state);
        require(
            wanted.is_some() || state == NO_CHANGE,
            "the host cannot ask for that state",
        )?;
        match (qp.state, wanted.unwrap_or(qp.state)) {
            (_, State::Error) => qp.abort(&mut self.tcp),
            (State::Ready, new @ State::Closing) | (State::Error, new @ State::Idle) => {
                qp.state = new
            }
            (old, new) => refuse_if(old != new, Status::InvalidQpState)?,
        }
        (qp.outbound_reads, qp.inbound_reads) = (outbound, inbound);
        Ok(())
    }
}
