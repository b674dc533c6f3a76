// SPDX-License-Identifier: GPL-2.0

//! What a program has of the card: a doorbell page, pages of records, and protection domains.

use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use rdma::{
    new_mutex,
    verbs::{Access, Caching, Mapped, Mapping, Umem, UserContext, UserData},
};

use super::{
    records::RECORDS_PER_PAGE, DataPath, Device, Place, User, Verbs, RECORD_PAGE_SIZE, RECORD_SIZE,
};
use crate::{command::Undo, region::Pd, Hca, Uar, UAR_BAR};

const PAGE: u64 = RECORD_PAGE_SIZE as u64;

/// A page of the program's memory that holds records.
struct RecordPage {
    /// A page that is named by index stays until the program closes the device, as its library
    /// never frees it. Any other goes with its last record, since its address may be reused.
    mapping: Option<Undo>,
    _pinned: Umem,
    user_address: u64,
    bus_address: u64,
    records: usize,
}

#[pin_data]
struct Program {
    /// By number, if records are named by index, and otherwise by the program's address.
    #[pin]
    pages: Mutex<RBTree<u64, RecordPage>>,
    #[pin]
    domains: Mutex<RBTree<u32, Arc<Pd>>>,
    uar: Uar,
}

/// One open of the device.
#[derive(Clone)]
pub struct Context(Arc<Program>);

impl<C: DataPath> UserContext<Verbs<C>> for Context {
    fn create(device: &Device<C>, data: &UserData) -> Result<Self> {
        let context = Self::new(device.hca.alloc_uar()?)?;
        C::greet(&device.hca, context.uar(), data)?;
        Ok(context)
    }

    fn mmap(&self, device: &Device<C>, mapping: Mapping<'_>) -> Result<Mapped> {
        match mapping.page_offset() {
            0 => mapping.map_bar_page(UAR_BAR, self.uar().offset(), Caching::Uncached),
            _ => C::map(&device.hca, self.uar(), mapping),
        }
    }
}

impl Context {
    fn new(uar: Uar) -> Result<Self> {
        let program = pin_init!(Program {
            pages <- new_mutex!(RBTree::new()),
            domains <- new_mutex!(RBTree::new()),
            uar,
        });
        Arc::pin_init(program, GFP_KERNEL).map(Self)
    }

    pub(super) fn uar(&self) -> &Uar {
        &self.0.uar
    }

    /// Returns the domain with this number, if it is the program's own.
    pub fn domain(&self, number: u32) -> Result<Arc<Pd>> {
        self.0.domains.lock().get(&number).cloned().ok_or(EINVAL)
    }

    pub(super) fn add_domain(&self, pd: &Arc<Pd>) -> Result {
        let mut domains = self.0.domains.lock();
        domains.try_create_and_insert(pd.number(), pd.clone(), GFP_KERNEL)?;
        Ok(())
    }

    pub(super) fn remove_domain(&self, pd: &Pd) {
        self.0.domains.lock().remove(&pd.number());
    }
}

/// Keeps a program's record within the card's reach.
pub struct UserRecord {
    context: Context,
    key: u64,
    place: Place,
}

impl UserRecord {
    /// Pins the record at the program's `address`, which must be a multiple of `align`, a power of two.
    pub fn at<C: DataPath>(
        hca: &Hca<C>,
        user: &User<'_, C>,
        address: u64,
        align: u64,
    ) -> Result<Self> {
        if address & (align - 1) != 0 {
            return Err(EINVAL);
        }
        let page = address - address % PAGE;
        let mut record = Self::in_page(hca, user, page, page)?;
        record.place.address += address % PAGE;
        Ok(record)
    }

    /// Pins the record `index` of the program's doorbell page, which lies in its `page`.
    pub fn indexed<C: DataPath>(
        hca: &Hca<C>,
        user: &User<'_, C>,
        page: u64,
        index: u32,
    ) -> Result<Self> {
        let number = index / RECORDS_PER_PAGE;
        if page % PAGE != 0 || number >= C::RULES.record_pages.unwrap_or(0) {
            return Err(EINVAL);
        }
        let mut record = Self::in_page(hca, user, number.into(), page)?;
        record.place.address += u64::from(index % RECORDS_PER_PAGE * RECORD_SIZE);
        record.place.index = index;
        Ok(record)
    }

    /// Takes the page at `user_address`, and returns its first record.
    fn in_page<C: DataPath>(
        hca: &Hca<C>,
        user: &User<'_, C>,
        key: u64,
        user_address: u64,
    ) -> Result<Self> {
        let context = user.context();
        let mut pages = context.0.pages.lock();
        if pages.get(&key).is_none() {
            let pinned = user.pin_buffer(user_address, PAGE, Access::LocalWrite.into(), PAGE)?;
            let bus_address = pinned.pages().next().ok_or(EINVAL)?;
            let page = RecordPage {
                mapping: C::map_records(hca, context.uar(), key as u32, bus_address)?,
                _pinned: pinned,
                user_address,
                bus_address,
                records: 0,
            };
            pages.try_create_and_insert(key, page, GFP_KERNEL)?;
        }
        let page = pages.get_mut(&key);
        let page = page
            .filter(|page| page.user_address == user_address)
            .ok_or(EINVAL)?;
        page.records += 1;
        Ok(Self {
            context: context.clone(),
            key,
            place: Place {
                address: page.bus_address,
                index: 0,
            },
        })
    }

    pub(super) fn place(&self) -> Place {
        self.place
    }
}

impl Drop for UserRecord {
    fn drop(&mut self) {
        let mut pages = self.context.0.pages.lock();
        if let Some(page) = pages.get_mut(&self.key) {
            page.records -= 1;
            if page.records == 0 && page.mapping.is_none() {
                pages.remove(&self.key);
            }
        }
    }
}

/// The doorbell page of the queues of `owner`, which is a program or else the kernel.
pub(super) fn uar_of<'a, C: DataPath>(hca: &'a Hca<C>, owner: Option<&'a Context>) -> &'a Uar {
    owner.map_or(hca.kernel_uar(), Context::uar)
}

/// Tells the library of `user`, if there is one, the number of its new PD, CQ or SRQ.
pub(super) fn reply<C: DataPath>(user: Option<&User<'_, C>>, number: u32) -> Result {
    user.map_or(Ok(()), |user| user.write([number, 0]))
}
