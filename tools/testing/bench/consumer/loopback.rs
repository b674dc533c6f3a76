// SPDX-License-Identifier: GPL-2.0

//! A QP that sends to itself. It calls the driver's operations as the core's inline functions do.

mod extensions;

use core::ptr::{from_ref, null, null_mut};
use kernel::{
    device,
    dma::CoherentHandle,
    error::to_result,
    prelude::*,
    time::{delay::fsleep, Delta},
};
use rdma::client::Device;
use rdma_bindings as c;

use crate::objects::Owned;

/// The size of each queue, and the number of requests in one command.
const DEPTH: usize = 256;
const PORT: u32 = 1;
const QKEY: u32 = 0x1122_3344;
const SEND_SIZE: u32 = 64;
const WRITE_SIZE: u32 = 4096;
/// In milliseconds.
const PATIENCE: usize = 30_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    Connected,
    Datagram,
}

pub(crate) enum Queue {
    Send,
    Receive,
}

/// The fields are in the order of their destruction.
pub(crate) struct Loopback {
    qp: Owned<c::ib_qp>,
    ah: Owned<c::ib_ah>,
    send_cq: Owned<c::ib_cq>,
    receive_cq: Owned<c::ib_cq>,
    pd: Owned<c::ib_pd>,
    /// Everything is sent from its first half to its second.
    buffer: CoherentHandle,
    words: extensions::Words,
    transport: Transport,
    device: Device,
}

// SAFETY: Any thread may use the core's objects.
unsafe impl Send for Loopback {}

extern "C" fn ignore(_: *mut c::ib_cq, _: *mut c_void) {}

/// `batch` copies of a request. `link` chains each to the one after it.
fn chain<T>(batch: usize, make: impl Fn() -> T, link: impl Fn(&mut T, *mut T)) -> Result<KVec<T>> {
    if batch == 0 || DEPTH % batch != 0 {
        return Err(EINVAL);
    }
    let mut requests = KVec::with_capacity(batch, GFP_KERNEL)?;
    for _ in 0..batch {
        requests.push(make(), GFP_KERNEL)?;
    }
    let first = requests.as_mut_ptr();
    for next in 1..batch {
        // SAFETY: Both requests are in the vector.
        unsafe { link(&mut *first.add(next - 1), first.add(next)) };
    }
    Ok(requests)
}

impl Loopback {
    pub(crate) fn new(device: &Device, transport: Transport) -> Result<Self> {
        let name = c"rdma_bench".as_char_ptr();
        let generic: &device::Device = device.as_ref();
        // SAFETY: This is the `struct device` of an RDMA device, whose parent is bound for as long
        // as `device` lives. The result keeps a clone of that until after everything made here,
        // and each call gets live objects and structures.
        unsafe {
            let raw = c::rdma_rs_device_to_ibdev(from_ref(generic).cast_mut().cast());
            let parent: &device::Device = device::Device::from_raw((*raw).dma_device.cast());
            let buffer =
                CoherentHandle::alloc(parent.as_bound(), 2 * WRITE_SIZE as usize, GFP_KERNEL)?;
            let words = extensions::Words::zeroed(parent.as_bound(), GFP_KERNEL)?;
            let flags = c::ib_pd_flags_IB_PD_UNSAFE_GLOBAL_RKEY;
            let pd = Owned::new(c::__ib_alloc_pd(raw, flags, name))?;
            let size = c::ib_cq_init_attr {
                cqe: DEPTH as u32,
                ..Default::default()
            };
            let cq = || {
                Owned::new(c::__ib_create_cq(
                    raw,
                    Some(ignore),
                    None,
                    null_mut(),
                    &size,
                    name,
                ))
            };
            let (send_cq, receive_cq) = (cq()?, cq()?);

            let mut port = c::ib_port_attr::default();
            to_result(c::ib_query_port(raw, PORT, &mut port))?;
            let mut path = c::rdma_ah_attr {
                port_num: PORT,
                type_: c::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_IB,
                ..Default::default()
            };
            path.__bindgen_anon_1.ib.dlid = port.lid as u16;
            let flags = c::rdma_create_ah_flags_RDMA_CREATE_AH_SLEEPABLE;
            let ah = Owned::new(c::rdma_create_ah(pd.raw(), &mut path, flags))?;

            let mut init = c::ib_qp_init_attr {
                send_cq: send_cq.raw(),
                recv_cq: receive_cq.raw(),
                cap: c::ib_qp_cap {
                    max_send_wr: DEPTH as u32,
                    max_recv_wr: DEPTH as u32,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    ..Default::default()
                },
                sq_sig_type: c::ib_sig_type_IB_SIGNAL_REQ_WR,
                qp_type: match transport {
                    Transport::Connected => c::ib_qp_type_IB_QPT_RC,
                    Transport::Datagram => c::ib_qp_type_IB_QPT_UD,
                },
                ..Default::default()
            };
            let this = Self {
                qp: Owned::new(c::ib_create_qp_kernel(pd.raw(), &mut init, name))?,
                ah,
                send_cq,
                receive_cq,
                pd,
                buffer,
                words,
                transport,
                device: device.clone(),
            };
            this.connect(path)?;
            Ok(this)
        }
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    fn connect(&self, path: c::rdma_ah_attr) -> Result {
        let mut attributes = c::ib_qp_attr {
            port_num: PORT,
            qkey: QKEY,
            qp_access_flags: (c::ib_access_flags_IB_ACCESS_REMOTE_WRITE
                | c::ib_access_flags_IB_ACCESS_REMOTE_ATOMIC) as c_int,
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            ah_attr: path,
            path_mtu: c::ib_mtu_IB_MTU_2048,
            dest_qp_num: self.number(),
            timeout: 18,
            retry_cnt: 7,
            rnr_retry: 7,
            ..Default::default()
        };
        let port = c::ib_qp_attr_mask_IB_QP_PKEY_INDEX | c::ib_qp_attr_mask_IB_QP_PORT;
        let masks = match self.transport {
            Transport::Datagram => [
                port | c::ib_qp_attr_mask_IB_QP_QKEY,
                0,
                c::ib_qp_attr_mask_IB_QP_SQ_PSN,
            ],
            Transport::Connected => [
                port | c::ib_qp_attr_mask_IB_QP_ACCESS_FLAGS,
                c::ib_qp_attr_mask_IB_QP_AV
                    | c::ib_qp_attr_mask_IB_QP_PATH_MTU
                    | c::ib_qp_attr_mask_IB_QP_DEST_QPN
                    | c::ib_qp_attr_mask_IB_QP_RQ_PSN
                    | c::ib_qp_attr_mask_IB_QP_MAX_DEST_RD_ATOMIC
                    | c::ib_qp_attr_mask_IB_QP_MIN_RNR_TIMER,
                c::ib_qp_attr_mask_IB_QP_SQ_PSN
                    | c::ib_qp_attr_mask_IB_QP_TIMEOUT
                    | c::ib_qp_attr_mask_IB_QP_RETRY_CNT
                    | c::ib_qp_attr_mask_IB_QP_RNR_RETRY
                    | c::ib_qp_attr_mask_IB_QP_MAX_QP_RD_ATOMIC,
            ],
        };
        for (state, mask) in (c::ib_qp_state_IB_QPS_INIT..).zip(masks) {
            attributes.qp_state = state;
            let mask = (mask | c::ib_qp_attr_mask_IB_QP_STATE) as c_int;
            // SAFETY: The QP is live.
            to_result(unsafe { c::ib_modify_qp(self.qp.raw(), &mut attributes, mask) })?;
        }
        Ok(())
    }

    fn number(&self) -> u32 {
        // SAFETY: The QP is live, and its number is fixed.
        unsafe { (*self.qp.raw()).qp_num }
    }

    fn operations(&self) -> &c::ib_device_ops {
        // SAFETY: The device outlives `self`, and its operations are fixed.
        unsafe { &(*(*self.pd.raw()).device).ops }
    }

    fn piece(&self, offset: u32, length: u32) -> c::ib_sge {
        c::ib_sge {
            addr: self.buffer.dma_address() + u64::from(offset),
            length,
            // SAFETY: The PD is live, and its key is fixed.
            lkey: unsafe { (*self.pd.raw()).local_dma_lkey },
        }
    }

    pub(crate) fn receive(&mut self, batch: usize) -> Result {
        let post = self.operations().post_recv.ok_or(ENOTSUPP)?;
        let piece = self.piece(WRITE_SIZE, WRITE_SIZE);
        let request = || c::ib_recv_wr {
            sg_list: from_ref(&piece).cast_mut(),
            num_sge: 1,
            ..Default::default()
        };
        let requests = chain(batch, request, |request, next| request.next = next)?;
        (0..DEPTH / batch).try_for_each(|_| {
            // SAFETY: The QP and the requests are live, and they name only our buffer.
            to_result(unsafe { post(self.qp.raw(), requests.as_ptr(), &mut null()) })
        })
    }

    pub(crate) fn send(&mut self, batch: usize) -> Result {
        let piece = self.piece(0, SEND_SIZE);
        // A connected QP reads only `wr`.
        let request = || c::ib_ud_wr {
            wr: signalled(c::ib_wr_opcode_IB_WR_SEND, &piece),
            ah: self.ah.raw(),
            remote_qpn: self.number(),
            remote_qkey: QKEY,
            ..Default::default()
        };
        let requests = chain(batch, request, |one, next| one.wr.next = next.cast())?;
        // SAFETY: These suit either transport, and name only our buffer.
        unsafe { self.post(&requests) }
    }

    pub(crate) fn write(&mut self, batch: usize) -> Result {
        if self.transport != Transport::Connected {
            return Err(EINVAL);
        }
        let piece = self.piece(0, WRITE_SIZE);
        let request = || c::ib_rdma_wr {
            wr: signalled(c::ib_wr_opcode_IB_WR_RDMA_WRITE, &piece),
            remote_addr: piece.addr + u64::from(WRITE_SIZE),
            // SAFETY: The PD is live, and its key is fixed.
            rkey: unsafe { (*self.pd.raw()).unsafe_global_rkey },
        };
        let requests = chain(batch, request, |one, next| one.wr.next = next.cast())?;
        // SAFETY: These suit the transport, and name only our buffer.
        unsafe { self.post(&requests) }
    }

    /// Posts a chain until the send queue is full.
    ///
    /// # Safety
    ///
    /// Each `T` is the structure that its opcode needs on this QP, and names only our buffer.
    unsafe fn post<T>(&self, requests: &[T]) -> Result {
        let post = self.operations().post_send.ok_or(ENOTSUPP)?;
        (0..DEPTH / requests.len()).try_for_each(|_| {
            // SAFETY: The QP is live, and the caller vouches for the requests.
            to_result(unsafe { post(self.qp.raw(), requests.as_ptr().cast(), &mut null()) })
        })
    }

    fn poll_once<'a>(&self, queue: &Queue, room: &'a mut [c::ib_wc]) -> Result<&'a [c::ib_wc]> {
        let poll = self.operations().poll_cq.ok_or(ENOTSUPP)?;
        let cq = match queue {
            Queue::Send => &self.send_cq,
            Queue::Receive => &self.receive_cq,
        };
        // SAFETY: The CQ is live, and there is room for so many completions.
        let found = unsafe { poll(cq.raw(), room.len() as c_int, room.as_mut_ptr()) };
        to_result(found)?;
        room.get(..found as usize).ok_or(EIO)
    }

    pub(crate) fn poll(&mut self, queue: Queue, batch: usize) -> Result {
        let mut room = chain(batch, c::ib_wc::default, |_, _| ())?;
        let (mut left, mut waits) = (DEPTH, 0);
        while left > 0 {
            let found = self.poll_once(&queue, &mut room)?;
            if let Some(bad) = found
                .iter()
                .find(|one| one.status != c::ib_wc_status_IB_WC_SUCCESS)
            {
                pr_err!("a request ended with status {}\n", bad.status);
                return Err(EIO);
            }
            left = left.checked_sub(found.len()).ok_or(EIO)?;
            if found.len() < batch {
                waits += 1;
                (waits < PATIENCE).then_some(()).ok_or(ETIMEDOUT)?;
                fsleep(Delta::from_millis(1));
            }
        }
        (waits == 0).then_some(()).ok_or(EAGAIN)
    }

    pub(crate) fn poll_nothing(&mut self) -> Result {
        let mut room = [c::ib_wc::default()];
        (0..DEPTH).try_for_each(|_| match self.poll_once(&Queue::Receive, &mut room)? {
            [] => Ok(()),
            _ => Err(EBUSY),
        })
    }

    pub(crate) fn arm(&mut self) -> Result {
        let arm = self.operations().req_notify_cq.ok_or(ENOTSUPP)?;
        let next = c::ib_cq_notify_flags::IB_CQ_NEXT_COMP;
        // SAFETY: The CQ is live, and has a handler.
        (0..DEPTH).try_for_each(|_| to_result(unsafe { arm(self.receive_cq.raw(), next) }))
    }
}

fn signalled(opcode: c::ib_wr_opcode, piece: &c::ib_sge) -> c::ib_send_wr {
    c::ib_send_wr {
        sg_list: from_ref(piece).cast_mut(),
        num_sge: 1,
        opcode,
        send_flags: c::ib_send_flags_IB_SEND_SIGNALED as c_int,
        ..Default::default()
    }
}
