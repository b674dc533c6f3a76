// SPDX-License-Identifier: GPL-2.0

//! Protection domains and memory regions.

use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    platform::Ranges,
    verbs::{Access, AccessFlags, MemoryRegion, ProtectionDomain, Umem, UserRegion},
};

use super::{Device, Rnic, User};
use crate::firmware::{
    message::{AddPages, Kind, RegisterRegion, Request},
    Firmware,
};

/// The longest page list that the firmware takes.
const MAX_PAGES: u64 = 1 << 17;
/// The length of a region has 32 bits.
pub(super) const LONGEST_REGION: u64 = match MAX_PAGES * PAGE_SIZE as u64 {
    length @ ..=0xffff_ffff => length,
    _ => 0xffff_ffff,
};

/// The domains of one card.
#[pin_data]
pub(super) struct Domains {
    #[pin]
    numbers: Ranges,
    /// The STags, pages and domains of regions that the firmware would not give up.
    #[pin]
    retained: Mutex<KVec<(u32, Umem, Domain)>>,
}

/// Succeeds if the firmware no longer has the region.
fn deallocate(firmware: &Firmware, stag: u32) -> Result {
    match firmware.release(Kind::Region, stag) {
        // It dropped a registration that failed. Asking again could hit the STag's next owner.
        Err(error) if error == EINVAL => Ok(()),
        result => result,
    }
}

impl Domains {
    pub(super) fn new() -> Result<Arc<Self>> {
        let domains = pin_init!(Self {
            numbers <- Ranges::new(),
            retained <- new_mutex!(KVec::new()),
        });
        Arc::pin_init(domains, GFP_KERNEL)
    }

    /// Asks again for the regions that a QP, which has now gone, may have been using.
    pub(super) fn retry_retained(&self, firmware: &Firmware) {
        self.retained
            .lock()
            .retain(|(stag, ..)| deallocate(firmware, *stag).is_err());
    }

    pub(super) fn release_retained(&self) {
        self.retained.lock().clear();
    }
}

struct Number {
    value: u32,
    domains: Arc<Domains>,
}

impl Drop for Number {
    fn drop(&mut self) {
        self.domains.numbers.free(self.value as usize);
    }
}

/// A protection domain: only a number, which the host chooses and the firmware compares.
#[derive(Clone)]
pub(crate) struct Domain(Arc<Number>);

impl Domain {
    /// The number as the firmware has always been given it, in the host's byte order.
    pub(super) fn id(&self) -> [u8; 4] {
        self.0.value.to_ne_bytes()
    }
}

impl ProtectionDomain<Rnic> for Domain {
    fn create(device: &Device, _user: Option<&User<'_>>) -> Result<Self> {
        let limit = device.config().attributes.max_pd as usize;
        let number = Number {
            value: device.domains.numbers.take(1, 0..limit)? as u32,
            domains: device.domains.clone(),
        };
        Ok(Self(Arc::new(number, GFP_KERNEL)?))
    }
}

/// Cuts a page list into the pieces that follow one request each.
struct PageList<I> {
    pages: I,
    piece: KVec<[u8; 8]>,
}

impl<I: ExactSizeIterator<Item = u64>> PageList<I> {
    /// Moves on to the piece for an `R`. Returns whether it is the last.
    fn next_for<R: Request>(&mut self, firmware: &Firmware) -> Result<bool> {
        self.piece.clear();
        for page in self.pages.by_ref().take(firmware.room_after::<R>() / 8) {
            self.piece.push(page.to_be_bytes(), GFP_KERNEL)?;
        }
        Ok(self.pages.len() == 0)
    }
}

/// A program's memory, registered with the firmware.
pub(crate) struct Region {
    stag: u32,
    /// There until the region is dropped.
    memory: Option<Umem>,
    domain: Domain,
    firmware: Arc<Firmware>,
}

/// Gives the firmware the pages of `memory`. `stag` is set as soon as it knows the region.
fn register(
    firmware: &Firmware,
    request: RegisterRegion,
    memory: &Umem,
    stag: &mut Option<u32>,
) -> Result {
    let mut list = PageList {
        pages: memory.pages(),
        piece: KVec::new(),
    };
    let request = request.with_pages(list.pages.len());
    let mut complete = list.next_for::<RegisterRegion>(firmware)?;
    let request = request.with_count(list.piece.len()).with_complete(complete);
    let stag = *stag.insert(
        firmware
            .call_with(request, list.piece.as_flattened())?
            .stag(),
    );

    while !complete {
        complete = list.next_for::<AddPages>(firmware)?;
        let request = AddPages::zeroed()
            .with_stag(stag)
            .with_count(list.piece.len())
            .with_complete(complete);
        match complete {
            true => firmware
                .call_with(request, list.piece.as_flattened())
                .map(drop)?,
            false => firmware.post(request, list.piece.as_flattened())?,
        }
    }
    Ok(())
}

impl MemoryRegion<Rnic> for Region {
    /// A region ends at 4 GiB, which is less than a kernel consumer expects of this one.
    fn create_dma(_device: &Device, _pd: &Domain, _access: AccessFlags) -> Result<Self> {
        Err(EOPNOTSUPP)
    }

    fn create_user(
        device: &Device,
        pd: &Domain,
        region: &UserRegion,
        user: &User<'_>,
    ) -> Result<Self> {
        let offset = region.address % PAGE_SIZE as u64;
        if !(1..=LONGEST_REGION.min(MAX_PAGES * PAGE_SIZE as u64 - offset)).contains(&region.length)
        {
            return Err(EINVAL);
        }
        let memory = user.pin_region(region, device.config().attributes.page_sizes)?;
        let request = RegisterRegion::zeroed()
            .with_address(region.iova)
            .with_addressed(true)
            .with_remote(true)
            .with_local_read(true)
            .with_local_write(region.access.contains(Access::LocalWrite))
            .with_remote_read(region.access.contains(Access::RemoteRead))
            .with_remote_write(region.access.contains(Access::RemoteWrite))
            .with_domain(pd.id())
            .with_page_size(1 << memory.page_shift())
            .with_offset(memory.offset().try_into()?)
            .with_length(region.length.try_into()?);

        let (firmware, mut stag) = (&device.objects.firmware, None);
        let result = register(firmware, request, &memory, &mut stag);
        // A region that is only begun must be given back too.
        let region = stag.map(|stag| Self {
            stag,
            memory: Some(memory),
            domain: pd.clone(),
            firmware: firmware.clone(),
        });
        result.and(region.ok_or(EIO))
    }

    fn key(&self) -> u32 {
        self.stag
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let Err(error) = deallocate(&self.firmware, self.stag) else {
            return;
        };
        // One program's region is no reason to take the card from all the others.
        let (device, stag) = (self.firmware.card().device(), self.stag);
        dev_warn!(
            device,
            "the firmware keeps STag {stag:#x}, so its pages stay pinned: {error:?}\n"
        );
        let mut retained = self.domain.0.domains.retained.lock();
        if retained.reserve(1, GFP_KERNEL).is_err() {
            self.firmware.abandon();
        } else if let Some(memory) = self.memory.take() {
            let _ = retained.push_within_capacity((stag, memory, self.domain.clone()));
        }
    }
}
