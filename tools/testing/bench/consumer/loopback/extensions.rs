// SPDX-License-Identifier: GPL-2.0

//! Checks the work requests that only the kernel can post.

use core::ptr::{from_ref, null_mut};
use kernel::{
    dma::Coherent,
    error::to_result,
    prelude::*,
    time::{delay::fsleep, Delta},
};
use rdma_bindings as c;

use super::{signalled, Loopback, Queue, Transport, PATIENCE};
use crate::objects::Owned;

const PAGE: u32 = 4096;
const SUCCESS: c::ib_wc_status = c::ib_wc_status_IB_WC_SUCCESS;

/// Two pages. Atomic operations change the first word, and leave its old value in the second.
pub(super) type Words = Coherent<[u64; 2 * PAGE as usize / 8]>;

macro_rules! ensure {
    ($found:expr, $wanted:expr) => {
        let (found, wanted) = ($found, $wanted);
        if found != wanted {
            pr_err!(
                "{} is {:x?}, not {:x?}\n",
                stringify!($found),
                found,
                wanted
            );
            return Err(EIO);
        }
    };
}

/// A value, and the mask that goes with it.
type Operand = (u64, u64);

struct Trial<'a> {
    loopback: &'a Loopback,
    /// Holds the two pages in reverse order.
    region: Owned<c::ib_mr>,
    key: u32,
}

impl Loopback {
    /// Leaves the QP in the error state.
    pub(crate) fn try_extensions(&mut self) -> Result {
        const MASKED_ADD: u32 = c::ib_wr_opcode_IB_WR_MASKED_ATOMIC_FETCH_AND_ADD;
        const MASKED_SWAP: u32 = c::ib_wr_opcode_IB_WR_MASKED_ATOMIC_CMP_AND_SWP;
        const ADDED: u32 = c::ib_wc_opcode_IB_WC_MASKED_FETCH_ADD;
        const SWAPPED: u32 = c::ib_wc_opcode_IB_WC_MASKED_COMP_SWAP;

        ensure!(self.transport == Transport::Connected, true);
        self.receive(1)?;
        let mut trial = Trial::new(self)?;
        trial.register()?;

        // Fields of 16, 16 and 32 bits, of which the last two overflow.
        let mut word = 0x1234_ffff_ffff_ffff;
        let add = (0x0001_0001_0000_0002, 0x8000_8000_8000_0000);
        let (top, bottom) = ((0x1235 << 48 | 7, 0xffff << 48), (2, 0xff));
        let swap = (0xaaaa_aaaa, 0xff00);
        trial.set_word(word);
        for (opcode, done, first, after) in [
            (MASKED_ADD, ADDED, add, 0x1235_0000_0000_0001),
            (MASKED_SWAP, SWAPPED, bottom, 0x1235_0000_0000_0001),
            (MASKED_SWAP, SWAPPED, top, 0x1235_0000_0000_aa01),
        ] {
            let end = trial.atomic(opcode, first, swap)?;
            ensure!((end.status, end.opcode, end.byte_len), (SUCCESS, done, 8));
            ensure!(trial.words(), [after, word]);
            word = after;
        }

        // Only a region that is free can be registered.
        trial.invalidate(
            c::ib_wr_opcode_IB_WR_SEND_WITH_INV,
            c::ib_wc_opcode_IB_WC_SEND,
        )?;
        let arrival = trial.completion(&Queue::Receive)?;
        let flag = c::ib_wc_flags_IB_WC_WITH_INVALIDATE as c_int;
        ensure!((arrival.status, arrival.wc_flags & flag), (SUCCESS, flag));
        // SAFETY: Both members of the union are 32-bit integers.
        let invalidated = unsafe { arrival.ex.invalidate_rkey };
        ensure!(invalidated, trial.key);
        trial.register()?;
        trial.invalidate(
            c::ib_wr_opcode_IB_WR_LOCAL_INV,
            c::ib_wc_opcode_IB_WC_LOCAL_INV,
        )?;
        ensure!(
            trial.atomic(MASKED_ADD, add, swap)?.status == SUCCESS,
            false
        );
        ensure!(trial.words()[0], word);
        Ok(())
    }
}

impl<'a> Trial<'a> {
    fn new(loopback: &'a Loopback) -> Result<Self> {
        let mut pages = [PAGE, 0].map(|offset| c::scatterlist {
            dma_address: loopback.words.dma_address() + u64::from(offset),
            length: PAGE,
            #[cfg(CONFIG_NEED_SG_DMA_LENGTH)]
            dma_length: PAGE,
            ..Default::default()
        });
        // SAFETY: The domain outlives the region, and the list has two entries of our memory.
        unsafe {
            let kind = c::ib_mr_type::IB_MR_TYPE_MEM_REG;
            let region = Owned::new(c::ib_alloc_mr(loopback.pd.raw(), kind, 2))?;
            let mapped = c::ib_map_mr_sg(region.raw(), pages.as_mut_ptr(), 2, null_mut(), PAGE);
            ensure!(mapped, 2);
            Ok(Self {
                key: (*region.raw()).rkey,
                loopback,
                region,
            })
        }
    }

    fn set_word(&self, value: u64) {
        // SAFETY: The word is ours, and the card is idle.
        unsafe { (self.loopback.words.as_mut_ptr().cast::<u64>()).write_volatile(value) };
    }

    fn words(&self) -> [u64; 2] {
        // SAFETY: As in `set_word`.
        unsafe { (self.loopback.words.as_ptr().cast::<[u64; 2]>()).read_volatile() }
    }

    fn completion(&self, queue: &Queue) -> Result<c::ib_wc> {
        for _ in 0..PATIENCE {
            if let [found] = self.loopback.poll_once(queue, &mut [c::ib_wc::default()])? {
                return Ok(*found);
            }
            fsleep(Delta::from_millis(1));
        }
        Err(ETIMEDOUT)
    }

    /// # Safety
    ///
    /// `request` is the structure that its opcode needs, and names only our memory.
    unsafe fn run<T>(&self, request: &T) -> Result<c::ib_wc> {
        let post = self.loopback.operations().post_send.ok_or(ENOTSUPP)?;
        let (qp, mut bad) = (self.loopback.qp.raw(), core::ptr::null());
        // SAFETY: The QP is live, and the caller vouches for the request.
        to_result(unsafe { post(qp, from_ref(request).cast(), &mut bad) })?;
        self.completion(&Queue::Send)
    }

    fn bare(opcode: c::ib_wr_opcode) -> c::ib_send_wr {
        c::ib_send_wr {
            opcode,
            send_flags: c::ib_send_flags_IB_SEND_SIGNALED as c_int,
            ..Default::default()
        }
    }

    fn register(&mut self) -> Result {
        self.key ^= 0x55;
        let access =
            c::ib_access_flags_IB_ACCESS_LOCAL_WRITE | c::ib_access_flags_IB_ACCESS_REMOTE_ATOMIC;
        let request = c::ib_reg_wr {
            wr: Self::bare(c::ib_wr_opcode_IB_WR_REG_MR),
            mr: self.region.raw(),
            key: self.key,
            access: access as c_int,
        };
        // SAFETY: The structure suits the opcode.
        let end = unsafe { self.run(&request) }?;
        ensure!(
            (end.status, end.opcode),
            (SUCCESS, c::ib_wc_opcode_IB_WC_REG_MR)
        );
        Ok(())
    }

    fn invalidate(&self, opcode: c::ib_wr_opcode, done: c::ib_wc_opcode) -> Result {
        let mut request = Self::bare(opcode);
        request.ex.invalidate_rkey = self.key;
        // SAFETY: The callers' opcodes need no more than this.
        let end = unsafe { self.run(&request) }?;
        ensure!((end.status, end.opcode), (SUCCESS, done));
        Ok(())
    }

    fn atomic(&self, opcode: c::ib_wr_opcode, first: Operand, swap: Operand) -> Result<c::ib_wc> {
        let start = self.loopback.words.dma_address();
        let result = c::ib_sge {
            addr: start + 8,
            ..self.loopback.piece(0, 8)
        };
        let request = c::ib_atomic_wr {
            wr: signalled(opcode, &result),
            // The region starts at the address of the second page, and the first follows it.
            remote_addr: start + 2 * u64::from(PAGE),
            rkey: self.key,
            compare_add: first.0,
            compare_add_mask: first.1,
            swap: swap.0,
            swap_mask: swap.1,
        };
        // SAFETY: The callers' opcodes are atomic operations.
        unsafe { self.run(&request) }
    }
}
