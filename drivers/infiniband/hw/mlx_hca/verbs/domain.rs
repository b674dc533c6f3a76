// SPDX-License-Identifier: GPL-2.0

//! Protection domains and memory regions, as verbs objects.

use kernel::{prelude::*, sync::Arc};
use rdma::verbs::{AccessFlags, MemoryRegion, ProtectionDomain, Umem, UserRegion};

use super::{context::reply, Context, DataPath, Device, User, Verbs};
use crate::region::{Extent, Mr, Pd};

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

/// A memory region, and the program's pages that it keeps pinned.
pub struct Region {
    mr: Mr,
    _pinned: Option<Umem>,
}

impl<C: DataPath> MemoryRegion<Verbs<C>> for Region {
    fn create_dma(device: &Device<C>, domain: &Domain, access: AccessFlags) -> Result<Self> {
        Ok(Self {
            mr: device.hca.register(&domain.pd, access, Extent::Physical)?,
            _pinned: None,
        })
    }

    fn create_user(
        device: &Device<C>,
        domain: &Domain,
        region: &UserRegion,
        user: &User<'_, C>,
    ) -> Result<Self> {
        let pinned = user.pin_region(region, device.config().attributes.page_sizes)?;
        let extent = Extent::Translated {
            start: region.iova,
            length: region.length,
            mtt: device.translate(&pinned)?,
        };
        Ok(Self {
            mr: device.hca.register(&domain.pd, region.access, extent)?,
            _pinned: Some(pinned),
        })
    }

    fn key(&self) -> u32 {
        self.mr.key()
    }
}
