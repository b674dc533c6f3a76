// SPDX-License-Identifier: GPL-2.0

//! Protection domains, memory regions and memory windows, as verbs objects.

use kernel::{prelude::*, sync::Arc};
use rdma::{
    platform::DmaBlock,
    verbs::{
        Access, AccessFlags, MemoryRegion, MemoryWindow, ProtectionDomain, RegionChange, Umem,
        UserRegion, WindowType,
    },
};

use super::{context::reply, Context, DataPath, Device, User, Verbs};
use crate::{
    mtt::{MTT_ENTRY_SIZE, PRESENT},
    region::{Extent, Mr, Pd, Window},
};

/// A protection domain, and the program that owns it.
pub struct Domain {
    pub(super) pd: Arc<Pd>,
    owner: Option<Context>,
}

impl<C: DataPath> ProtectionDomain<Verbs<C>> for Domain {
    fn create(device: &Device<C>, user: Option<&User<'_, C>>) -> Result<Self> {
        let domain = Self {
            pd: Arc::new(device.hca.regions().alloc_pd()?, GFP_KERNEL)?,
            owner: user.map(|user| user.context().clone()),
        };
        if let Some(owner) = &domain.owner {
            owner.add_domain(&domain.pd)?;
        }
        reply(user, domain.pd.number())?;
        Ok(domain)
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        if let Some(owner) = &self.owner {
            owner.remove_domain(&self.pd);
        }
    }
}

/// What a region of the verbs holds, apart from its entry.
enum Contents {
    /// Nothing: it covers all bus addresses, or a change to it has failed.
    Nothing,
    /// A program's pages.
    Pinned(Umem),
    /// The list from which a work request has the card take up to `room` pages.
    PageList { list: DmaBlock, room: u32 },
}

/// A memory region.
pub struct Region {
    mr: Mr,
    contents: Contents,
    pd: Arc<Pd>,
}

/// Pins a program's memory, and lets the card translate it.
fn pin<C: DataPath>(
    device: &Device<C>,
    region: &UserRegion,
    user: &User<'_, C>,
) -> Result<(Extent, Contents)> {
    let pin = |access| {
        let page_sizes = device.config().attributes.page_sizes;
        user.pin_region(&UserRegion { access, ..*region }, page_sizes)
    };
    // The right to write may be asked for later, so pages that can be written are pinned for that.
    let pinned = match C::RULES.is_extended && !region.access.writes() {
        true => pin(region.access | Access::LocalWrite).or_else(|error| match error {
            EFAULT => pin(region.access),
            _ => Err(error),
        }),
        false => pin(region.access),
    }?;
    let extent = Extent::Translated {
        start: region.iova,
        length: region.length,
        mtt: device.translate(&pinned)?,
    };
    Ok((extent, Contents::Pinned(pinned)))
}

impl<C: DataPath> MemoryRegion<Verbs<C>> for Region {
    const CHANGEABLE: bool = C::RULES.is_extended;

    fn create_dma(device: &Device<C>, domain: &Domain, access: AccessFlags) -> Result<Self> {
        Ok(Self {
            mr: device.hca.register(&domain.pd, access, Extent::Physical)?,
            contents: Contents::Nothing,
            pd: domain.pd.clone(),
        })
    }

    fn create_user(
        device: &Device<C>,
        domain: &Domain,
        region: &UserRegion,
        user: &User<'_, C>,
    ) -> Result<Self> {
        let (extent, contents) = pin(device, region, user)?;
        let mr = device.hca.register(&domain.pd, region.access, extent)?;
        let pd = domain.pd.clone();
        Ok(Self { mr, contents, pd })
    }

    fn create_fast(device: &Device<C>, domain: &Domain, room: u32) -> Result<Self> {
        let hca = &device.hca;
        let list = DmaBlock::new(hca.function(), room as usize * MTT_ENTRY_SIZE)?;
        let extent = Extent::Free(hca.regions().reserve(room as usize)?);
        Ok(Self {
            mr: hca.register(&domain.pd, AccessFlags::empty(), extent)?,
            contents: Contents::PageList { list, room },
            pd: domain.pd.clone(),
        })
    }

    fn key(&self) -> u32 {
        self.mr.key()
    }

    #[inline]
    fn set_page(&self, index: u32, address: u64) -> Result {
        match &self.contents {
            Contents::PageList { list, room } if index < *room => {
                let offset = index as usize * MTT_ENTRY_SIZE;
                list.view().write64(offset, address | PRESENT);
                Ok(())
            }
            _ => Err(ENOMEM),
        }
    }

    fn page_list(&self) -> Option<u64> {
        match &self.contents {
            Contents::PageList { list, .. } => Some(list.address()),
            _ => None,
        }
    }

    fn change(
        &mut self,
        device: &Device<C>,
        domain: &Domain,
        change: &RegionChange,
        user: &User<'_, C>,
    ) -> Result {
        let Contents::Pinned(pinned) = &self.contents else {
            return Err(EINVAL);
        };
        let access = change.access.unwrap_or(self.mr.access());
        if change.range.is_none() && access.writes() && !pinned.is_writable() {
            return Err(EACCES);
        }
        self.mr.withdraw(&self.pd)?;
        self.pd = domain.pd.clone();
        if let Some(range) = change.range {
            // The old pages go first, so that the limit on locked memory need not cover both.
            self.mr.set_extent(Extent::Nothing);
            self.contents = Contents::Nothing;
            let (extent, contents) = pin(device, &UserRegion { access, ..range }, user)?;
            self.mr.set_extent(extent);
            self.contents = contents;
        }
        self.mr
            .hand_over(device.hca.chip(), domain.pd.number(), access)
    }

    fn withdraw(&mut self) -> Result {
        self.mr.withdraw(&self.pd)
    }
}

impl<C: DataPath> MemoryWindow<Verbs<C>> for Window {
    fn create(device: &Device<C>, domain: &Domain, kind: WindowType) -> Result<Self> {
        device.hca.regions().alloc_window(&domain.pd, kind)
    }

    fn key(&self) -> u32 {
        self.key()
    }
}
