// SPDX-License-Identifier: GPL-2.0

//! The interface to libmthca. The library registers its rings itself, and gives their keys.
//!
//! The card checks each key against a domain, and every such domain is the program's own.
//!
//! C header: `include/uapi/rdma/mthca-abi.h`

use kernel::prelude::*;
use mlx_hca::{
    verbs::{wqe::SEGMENT, Backing, QpRequest, QpShape, User, UserAbi, UserRecord, Verbs},
    Hca, Uar,
};
use rdma::verbs::{UserData, UserLibrary};

use super::context::{Owner, Ring};
use crate::{chip::Arbel, icm::UAR_CONTEXT_SIZE};

/// The word that precedes inline data.
const INLINE_HEADER: u32 = 4;

#[derive(IntoBytes)]
#[repr(C)]
struct Greeting {
    qp_table_size: u32,
    uar_context_size: u32,
}

/// The request for a CQ or a QP. The first of each pair is for arming or sending.
#[derive(FromBytes)]
#[repr(C)]
struct CreateQueue {
    key: u32,
    /// Only for a CQ.
    pd: u32,
    record_pages: [u64; 2],
    record_indices: [u32; 2],
}

#[derive(FromBytes)]
#[repr(C)]
struct ResizeCq {
    key: u32,
    _reserved: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct CreateSrq {
    key: u32,
    record_index: u32,
    record_page: u64,
}

impl CreateQueue {
    fn backing(
        &self,
        hca: &Hca<Arbel>,
        user: &User<'_, Arbel>,
        owner: Owner,
    ) -> Result<Backing<Arbel>> {
        let [backup, counter] = [0, 1].map(|which| {
            UserRecord::indexed(
                hca,
                user,
                self.record_pages[which],
                self.record_indices[which],
            )
        });
        Ok(Backing::user(
            Ring {
                key: self.key,
                owner,
            },
            Some(counter?),
            Some(backup?),
        ))
    }
}

impl UserAbi for Arbel {
    type Ring = Ring;

    const DEVICE_NAME: &'static str = "mthca";
    const LIBRARY: UserLibrary = UserLibrary::Mthca;
    const VERSION: u32 = 1;

    /// Arbel has one ID for each of its two modes, and tools know it by the other. Early Sinai
    /// cards have an ID of their own.
    fn part_number(device_id: u16) -> u16 {
        match device_id {
            25218 => 25208,
            24204 => 25204,
            other => other,
        }
    }

    fn greet(hca: &Hca<Self>, _uar: &Uar, data: &UserData) -> Result {
        data.write(Greeting {
            qp_table_size: hca.limits().qps.end,
            uar_context_size: UAR_CONTEXT_SIZE as u32,
        })
    }

    fn user_cq(verbs: &Verbs<Self>, user: &User<'_, Self>, _size: usize) -> Result<Backing<Self>> {
        let create: CreateQueue = user.read()?;
        create.backing(
            &verbs.hca,
            user,
            Owner::Cq(user.context().domain(create.pd)?),
        )
    }

    fn user_cq_ring(
        _: &Verbs<Self>,
        user: &User<'_, Self>,
        old: &Ring,
        _size: usize,
    ) -> Result<Ring> {
        let Owner::Cq(pd) = &old.owner else {
            return Err(EINVAL);
        };
        Ok(Ring {
            key: user.read::<ResizeCq>()?.key,
            owner: Owner::Cq(pd.clone()),
        })
    }

    fn user_srq(verbs: &Verbs<Self>, user: &User<'_, Self>, _size: usize) -> Result<Backing<Self>> {
        let CreateSrq {
            key,
            record_index,
            record_page,
        } = user.read()?;
        let record = UserRecord::indexed(&verbs.hca, user, record_page, record_index)?;
        Ok(Backing::user(
            Ring {
                key,
                owner: Owner::Queue,
            },
            Some(record),
            None,
        ))
    }

    /// The library has laid the rings out from the same request, and does not say how.
    fn user_qp(
        verbs: &Verbs<Self>,
        user: &User<'_, Self>,
        &QpRequest { kind, capacity, .. }: &QpRequest,
    ) -> Result<(QpShape, Backing<Self>)> {
        let limits = &verbs.limits;
        let for_inline = capacity
            .inline_bytes
            .saturating_add(INLINE_HEADER)
            .div_ceil(SEGMENT);
        let send = limits.fit_sends(
            kind,
            capacity.send_requests,
            capacity.send_segments.max(for_inline),
        )?;
        if send.segments < capacity.send_segments {
            return Err(EINVAL);
        }
        // There is a receive queue even beside an SRQ, if the program has asked for one.
        let receive = limits.fit_receives(capacity.receive_requests, capacity.receive_segments)?;
        let shape = QpShape {
            inline_bytes: limits.data_room(kind, send.log_stride) - INLINE_HEADER,
            ..limits.arrange(send, receive)
        };
        Ok((
            shape,
            user.read::<CreateQueue>()?
                .backing(&verbs.hca, user, Owner::Queue)?,
        ))
    }
}
