// SPDX-License-Identifier: GPL-2.0

//! The words of host memory in which the card reports its position in each queue.

use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::platform::{pci::Function, DmaBlock, Ranges};

use super::Memory;

/// An index has 16 bits, but a view of coherent memory starts at a multiple of 4 bytes.
const STRIDE: usize = 4;

/// Packs index words into pages, which it keeps until it is dropped.
#[pin_data]
pub(crate) struct IndexPool {
    #[pin]
    taken: Ranges,
    #[pin]
    pages: Mutex<KVec<Arc<DmaBlock>>>,
    function: Arc<Function>,
}

impl IndexPool {
    pub(crate) fn new(function: &Arc<Function>) -> Result<Arc<Self>> {
        let pool = pin_init!(Self {
            taken <- Ranges::new(),
            pages <- new_mutex!(KVec::new()),
            function: function.clone(),
        });
        Arc::pin_init(pool, GFP_KERNEL)
    }

    fn page(&self, index: usize) -> Result<Arc<DmaBlock>> {
        let mut pages = self.pages.lock();
        while pages.len() <= index {
            let page = DmaBlock::new(&self.function, PAGE_SIZE)?;
            pages.push(Arc::new(page, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        pages.get(index).cloned().ok_or(ENOMEM)
    }
}

/// A word that the card may write. Drop it only when the card no longer knows of it.
pub(crate) struct IndexWord {
    page: Arc<DmaBlock>,
    number: usize,
    pool: Arc<IndexPool>,
}

impl IndexWord {
    /// Takes a word, and sets it to zero.
    pub(crate) fn new(pool: &Arc<IndexPool>) -> Result<Self> {
        let number = pool.taken.take(1, 0..usize::MAX / STRIDE)?;
        let page = pool.page(number * STRIDE / PAGE_SIZE);
        let word = Self {
            page: page.inspect_err(|_| pool.taken.free(number))?,
            number,
            pool: pool.clone(),
        };
        word.write16(0, 0);
        Ok(word)
    }

    fn offset(&self) -> usize {
        self.number * STRIDE % PAGE_SIZE
    }

    /// The address at which the card finds the word.
    pub(crate) fn address(&self) -> u64 {
        self.page.address() + self.offset() as u64
    }
}

super::host_memory!(IndexWord, |self| self.page.view().at(self.offset()));

impl Drop for IndexWord {
    fn drop(&mut self) {
        self.pool.taken.free(self.number);
    }
}
