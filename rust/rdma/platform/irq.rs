// SPDX-License-Identifier: GPL-2.0

//! Interrupts of a PCI function, with handlers that own what they use.

use kernel::{
    bindings,
    error::to_result,
    prelude::*,
    str::CString,
    sync::{
        atomic::{Acquire, Release},
        Arc,
    },
};

use super::pci::Function;

/// The interrupt vectors of a function. It has one such set at a time.
///
/// # Invariants
///
/// `function` has `count` vectors allocated, and its `has_vectors` flag is set.
pub struct Vectors {
    function: Arc<Function>,
    count: u32,
    shared: bool,
}

impl Vectors {
    /// Allocates from `min` to `max` MSI-X vectors.
    pub fn msix(function: &Arc<Function>, min: u32, max: u32) -> Result<Arc<Self>> {
        Self::new(function, min, max, bindings::PCI_IRQ_MSIX)
    }

    /// Takes the function's INTx line, which other devices may share, as the only vector.
    pub fn intx(function: &Arc<Function>) -> Result<Arc<Self>> {
        Self::new(function, 1, 1, bindings::PCI_IRQ_INTX)
    }

    fn new(function: &Arc<Function>, min: u32, max: u32, kind: u32) -> Result<Arc<Self>> {
        if function.has_vectors.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // SAFETY: The function is bound, and has no vectors yet.
        let count = unsafe { bindings::pci_alloc_irq_vectors(function.raw(), min, max, kind) };
        to_result(count).inspect_err(|_| function.has_vectors.store(false, Release))?;
        // INVARIANT: The vectors were allocated and the flag was set just above.
        let vectors = Self {
            function: function.clone(),
            count: count.unsigned_abs(),
            shared: kind == bindings::PCI_IRQ_INTX,
        };
        Ok(Arc::new(vectors, GFP_KERNEL)?)
    }

    /// The number of vectors.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether the vector is the INTx line.
    pub fn is_intx(&self) -> bool {
        self.shared
    }
}

impl Drop for Vectors {
    fn drop(&mut self) {
        // SAFETY: The vectors are allocated. Each `Irq` holds a reference, so none is left.
        unsafe { bindings::pci_free_irq_vectors(self.function.raw()) };
        self.function.has_vectors.store(false, Release);
    }
}

/// What happens on an interrupt.
pub trait IrqHandler: Send + Sync + 'static {
    /// Runs in hard interrupt context. Returns whether the interrupt came from this device.
    fn handle(&self) -> bool;
}

/// A handler attached to a vector. Dropping it waits for a run in progress.
///
/// # Invariants
///
/// Interrupt `number` is requested, with the address of `attached` as its cookie.
pub struct Irq<H: IrqHandler> {
    number: u32,
    attached: KBox<Attached<H>>,
    vectors: Arc<Vectors>,
}

struct Attached<H> {
    handler: H,
    name: CString,
}

impl<H: IrqHandler> Irq<H> {
    /// Attaches `handler` to vector `index`. `name` appears in `/proc/interrupts`.
    pub fn new(vectors: &Arc<Vectors>, index: u32, name: CString, handler: H) -> Result<Self> {
        // SAFETY: The function is bound. The call checks `index`.
        let number = unsafe { bindings::pci_irq_vector(vectors.function.raw(), index) };
        to_result(number)?;
        let number = number.unsigned_abs();
        let attached = KBox::new(Attached { handler, name }, GFP_KERNEL)?;
        let flags = if vectors.shared {
            bindings::IRQF_SHARED
        } else {
            0
        };
        let (name, cookie) = (attached.name.as_char_ptr(), Self::cookie(&attached));
        // SAFETY: The name and the cookie stay valid and in place until `drop` frees the interrupt.
        to_result(unsafe {
            bindings::request_irq(
                number,
                Some(Self::interrupt),
                flags as c_ulong,
                name,
                cookie,
            )
        })?;
        // INVARIANT: The interrupt was requested just above.
        Ok(Self {
            number,
            attached,
            vectors: vectors.clone(),
        })
    }

    fn cookie(attached: &Attached<H>) -> *mut c_void {
        core::ptr::from_ref(attached).cast_mut().cast()
    }

    /// # Safety
    ///
    /// `cookie` must point to a live `Attached<H>`.
    unsafe extern "C" fn interrupt(_number: c_int, cookie: *mut c_void) -> bindings::irqreturn_t {
        // SAFETY: The caller promises it.
        let attached = unsafe { &*cookie.cast::<Attached<H>>() };
        match attached.handler.handle() {
            true => bindings::irqreturn::IRQ_HANDLED,
            false => bindings::irqreturn::IRQ_NONE,
        }
    }

    /// Steers the interrupt to the `nth` processor, counting from those nearest to the device and
    /// starting again after the last. The administrator can move it. A shared line stays put.
    pub fn spread(&self, nth: u32) {
        if self.vectors.shared {
            return;
        }
        let device = self.vectors.function.raw_device().cast();
        // SAFETY: The interrupt is requested, and the device is live. `drop` clears the hint.
        unsafe { rdma_bindings::rdma_rs_irq_spread(self.number, device, nth) };
    }

    /// Waits until a run of the handler that is in progress has ended.
    pub fn synchronize(&self) {
        // SAFETY: By the invariant, the interrupt is requested.
        unsafe { bindings::synchronize_irq(self.number) };
    }
}

impl<H: IrqHandler> Drop for Irq<H> {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the interrupt is requested with this cookie.
        unsafe {
            // The hint of a shared line may be another driver's.
            if !self.vectors.shared {
                rdma_bindings::rdma_rs_irq_clear_hint(self.number);
            }
            bindings::free_irq(self.number, Self::cookie(&self.attached));
        }
    }
}
