// SPDX-License-Identifier: GPL-2.0

//! The interface to libmlx4. The library gives the addresses of its rings, and the driver pins them.
//!
//! C header: `include/uapi/rdma/mlx4-abi.h`

use kernel::{page::PAGE_SIZE, prelude::*};
use mlx_hca::{
    verbs::{
        wqe::SEGMENT, Backing, Cqe, QpRequest, QpShape, User, UserAbi, UserRecord, Verbs,
        RECORD_SIZE,
    },
    Hca, Location, Uar, UAR_BAR,
};
use rdma::{
    platform::Layout,
    verbs::{Access, AccessFlags, Caching, Mapped, Mapping, UserData, UserLibrary},
};

use super::context::Ring;
use crate::{chip::Hermon, clock};

const PAGE: u64 = PAGE_SIZE as u64;
/// The page offset at which the library maps its BlueFlame registers.
const BLUEFLAME_PAGE: usize = 1;
/// The one at which it maps the clock.
const CLOCK_PAGE: usize = 3;
/// In a [`Greeting`]: CQEs have the size that it gives, and not 32 bytes.
const LARGE_CQES: u32 = 1;
/// In a [`Description`]: it says where the clock is.
const HAS_CLOCK: u32 = 1;
/// A receive queue's record is one word.
const WORD: u32 = 4;

#[derive(IntoBytes)]
#[repr(C)]
struct Greeting {
    capabilities: u32,
    qp_table_size: u32,
    blueflame_register_size: u16,
    blueflame_registers_per_page: u16,
    cqe_size: u32,
}

/// The reply to an extended query. The fields that would follow describe Ethernet ports, and
/// receiving into the WQE itself, and are all zero.
#[derive(IntoBytes)]
#[repr(C)]
struct Description {
    contents: u32,
    length: u32,
    clock_offset: u64,
}

/// The request for a CQ or an SRQ, and the start of that for a QP.
#[derive(FromBytes)]
#[repr(C)]
struct Queue {
    ring: u64,
    record: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct CreateQp {
    queue: Queue,
    log_send_entries: u8,
    log_send_stride: u8,
    /// Only libraries from before the headroom in send queues set this.
    forbids_prefetch: u8,
    _reserved: u8,
    inline_receive_size: u32,
}

/// Where the BlueFlame page of `uar` is, after all the doorbell pages, if the card has it.
fn blueflame_offset(hca: &Hca<Hermon>, uar: u32) -> Option<u64> {
    let offset = u64::from(hca.limits().uars.end + uar) * PAGE;
    let bar = hca.function().bar(UAR_BAR)?;
    (hca.chip().capabilities().has_blueflame() && offset < bar.end - bar.start).then_some(offset)
}

fn pin(
    verbs: &Verbs<Hermon>,
    user: &User<'_, Hermon>,
    address: u64,
    size: usize,
    access: AccessFlags,
) -> Result<Ring> {
    if address % PAGE != 0 {
        return Err(EINVAL);
    }
    let pinned = user.pin_buffer(address, size as u64, access, PAGE)?;
    Ok(Ring {
        mtt: verbs.translate(&pinned)?,
        _pinned: Some(pinned),
    })
}

impl Queue {
    /// Pins `size` bytes of ring and, if it has a size, the record.
    fn pin(
        &self,
        verbs: &Verbs<Hermon>,
        user: &User<'_, Hermon>,
        (size, access): (usize, AccessFlags),
        record_size: Option<u32>,
    ) -> Result<Backing<Hermon>> {
        let record = |size: u32| UserRecord::at(&verbs.hca, user, self.record, size.into());
        let record = record_size.map(record).transpose()?;
        Ok(Backing::user(
            pin(verbs, user, self.ring, size, access)?,
            record,
            None,
        ))
    }
}

impl UserAbi for Hermon {
    type Ring = Ring;

    const DEVICE_NAME: &'static str = "mlx4_";
    const LIBRARY: UserLibrary = UserLibrary::Mlx4;
    const VERSION: u32 = 4;

    fn greet(hca: &Hca<Self>, uar: &Uar, data: &UserData) -> Result {
        let size = hca.chip().capabilities().blueflame_register_size().0;
        let usable = blueflame_offset(hca, uar.index()).is_some() && u64::from(size) <= PAGE;
        let per_page = (PAGE >> size.trailing_zeros()).try_into();
        let (size, per_page) = match (usable, size.try_into(), per_page) {
            (true, Ok(size), Ok(per_page)) => (size, per_page),
            _ => (0, 0),
        };
        let cqe_size = hca.limits().cqe_size;
        data.write(Greeting {
            capabilities: if cqe_size > Cqe::SIZE { LARGE_CQES } else { 0 },
            qp_table_size: hca.limits().qps.end,
            blueflame_register_size: size,
            blueflame_registers_per_page: per_page,
            cqe_size: cqe_size as u32,
        })
    }

    fn describe(hca: &Hca<Self>, data: &UserData) -> Result {
        // No option is defined, so the request is empty or zero.
        data.read::<()>()?;
        let clock = clock::for_programs(hca);
        data.write(Description {
            contents: clock.map_or(0, |_| HAS_CLOCK),
            length: size_of::<Description>().min(data.reply_len()) as u32,
            clock_offset: clock.map_or(0, |register| register.offset % PAGE),
        })
    }

    fn map(hca: &Hca<Self>, uar: &Uar, mapping: Mapping<'_>) -> Result<Mapped> {
        match mapping.page_offset() {
            BLUEFLAME_PAGE => {
                let offset = blueflame_offset(hca, uar.index()).ok_or(EINVAL)?;
                mapping.map_bar_page(UAR_BAR, offset, Caching::WriteCombining)
            }
            CLOCK_PAGE => {
                let mapping = mapping.read_only()?;
                let Location { bar, offset } = clock::for_programs(hca).ok_or(EOPNOTSUPP)?;
                mapping.map_bar_page(bar, offset - offset % PAGE, Caching::Uncached)
            }
            _ => Err(EINVAL),
        }
    }

    fn user_cq(verbs: &Verbs<Self>, user: &User<'_, Self>, size: usize) -> Result<Backing<Self>> {
        let ring = (size, Access::LocalWrite.into());
        user.read::<Queue>()?
            .pin(verbs, user, ring, Some(RECORD_SIZE))
    }

    fn user_cq_ring(
        verbs: &Verbs<Self>,
        user: &User<'_, Self>,
        _old: &Ring,
        size: usize,
    ) -> Result<Ring> {
        pin(verbs, user, user.read()?, size, Access::LocalWrite.into())
    }

    fn user_srq(verbs: &Verbs<Self>, user: &User<'_, Self>, size: usize) -> Result<Backing<Self>> {
        user.read::<Queue>()?
            .pin(verbs, user, (size, AccessFlags::empty()), Some(WORD))
    }

    fn user_qp(
        verbs: &Verbs<Self>,
        user: &User<'_, Self>,
        request: &QpRequest,
    ) -> Result<(QpShape, Backing<Self>)> {
        let create: CreateQp = user.read_at_least(core::mem::offset_of!(CreateQp, _reserved))?;
        if create.forbids_prefetch != 0 || create.inline_receive_size != 0 {
            return Err(EOPNOTSUPP);
        }
        let (limits, wanted) = (&verbs.limits, &request.capacity);
        let entries = 1u32
            .checked_shl(create.log_send_entries.into())
            .ok_or(EINVAL)?;
        let send = limits.send_queue(request.kind, entries, create.log_send_stride.into())?;
        let mut receive = match (
            request.has_srq,
            wanted.receive_requests,
            wanted.receive_segments,
        ) {
            (true, 0, _) => limits.no_receives()?,
            // Without an SRQ, the card needs at least one slot of one entry.
            (false, requests @ 1.., segments @ 1..) => limits.fit_receives(requests, segments)?,
            _ => return Err(EINVAL),
        };
        if !request.has_srq {
            // The library terminates only a list that is shorter than this.
            receive.segments = receive.stride() / SEGMENT;
        }
        let shape = limits.arrange(send, receive);
        let (ring, record) = (
            (shape.size(), AccessFlags::empty()),
            (!request.has_srq).then_some(WORD),
        );
        Ok((shape, create.queue.pin(verbs, user, ring, record)?))
    }
}
