// SPDX-License-Identifier: GPL-2.0

//! Socket buffers, and their mappings for DMA.

use core::{mem::ManuallyDrop, ptr::NonNull};

use kernel::{error::to_result, prelude::*, sync::Arc};
use rdma_bindings as bindings;

use crate::platform::pci::Function;

/// A frame in one piece.
///
/// # Invariants
///
/// This owns a reference to the socket buffer.
pub struct Packet(NonNull<bindings::sk_buff>);

// SAFETY: A socket buffer can be freed on any thread.
unsafe impl Send for Packet {}
// SAFETY: Shared methods only read fields that do not change.
unsafe impl Sync for Packet {}

impl Packet {
    /// # Safety
    ///
    /// The caller must hand over a reference to `raw`.
    #[inline]
    pub(super) unsafe fn from_raw(raw: *mut bindings::sk_buff) -> Self {
        // SAFETY: A live buffer is not null.
        // INVARIANT: The caller promises it.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }

    pub(super) fn into_raw(self) -> *mut bindings::sk_buff {
        ManuallyDrop::new(self).0.as_ptr()
    }

    fn data(&self) -> *mut u8 {
        // SAFETY: The buffer is live.
        unsafe { bindings::rdma_rs_skb_data(self.0.as_ptr()) }
    }

    /// The size in bytes, with the Ethernet header.
    #[inline]
    pub fn size(&self) -> usize {
        // SAFETY: The buffer is live.
        unsafe { bindings::rdma_rs_skb_headlen(self.0.as_ptr()) as usize }
    }

    /// Lets `function` read the frame.
    pub fn map(self, function: &Arc<Function>) -> Result<MappedPacket> {
        let direction = bindings::dma_data_direction_DMA_TO_DEVICE;
        Ok(MappedPacket {
            // SAFETY: The buffer holds that many bytes, and is dropped after the mapping.
            mapping: unsafe { Mapping::new(function, self.data(), self.size(), direction) }?,
            _packet: self,
        })
    }
}

impl Drop for Packet {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the reference is ours. The call suits any context.
        unsafe { bindings::rdma_rs_skb_free(self.0.as_ptr()) };
    }
}

/// # Invariants
///
/// `size` bytes are mapped for `function` at `address`, in `direction`.
struct Mapping {
    function: Arc<Function>,
    address: u64,
    size: usize,
    direction: bindings::dma_data_direction,
}

impl Mapping {
    /// # Safety
    ///
    /// `data` must be `size` bytes of a socket buffer that outlives the mapping.
    unsafe fn new(
        function: &Arc<Function>,
        data: *mut u8,
        size: usize,
        direction: bindings::dma_data_direction,
    ) -> Result<Self> {
        let (device, mut address) = (raw_device(function), 0);
        // SAFETY: The device is bound, and the memory of a socket buffer suits DMA.
        to_result(unsafe {
            bindings::rdma_rs_dma_map(device, data.cast(), size, direction, &mut address)
        })?;
        // INVARIANT: These are the arguments and the result of the call.
        Ok(Self {
            function: function.clone(),
            address,
            size,
            direction,
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let device = raw_device(&self.function);
        // SAFETY: By the invariant, this is a live mapping of a device that is still bound.
        unsafe { bindings::rdma_rs_dma_unmap(device, self.address, self.size, self.direction) };
    }
}

pub(super) fn raw_device(function: &Function) -> *mut bindings::device {
    core::ptr::from_ref(function.device()).cast_mut().cast()
}

/// A frame that a device can read. The owner must let the device finish before dropping it.
pub struct MappedPacket {
    mapping: Mapping,
    _packet: Packet,
}

impl MappedPacket {
    /// The address at which the device finds the frame.
    #[inline]
    pub fn address(&self) -> u64 {
        self.mapping.address
    }
}

/// Room for a device to write a prefix of `N` bytes, and then a frame.
///
/// The prefix starts as zeros, so that the device can announce the frame there. The owner must
/// stop the device from using the buffer before dropping it.
///
/// # Invariants
///
/// `packet` is empty and not shared. `mapping` covers at least `N` bytes of its tail room, in
/// both directions.
pub struct ReceiveBuffer<const N: usize> {
    mapping: Mapping,
    packet: Packet,
}

impl<const N: usize> ReceiveBuffer<N> {
    /// Allocates a buffer for a frame of up to `capacity` bytes. May sleep.
    pub fn new(function: &Arc<Function>, capacity: usize) -> Result<Self> {
        Self::allocate(function, capacity, true)
    }

    /// Allocates another buffer of the same size, without sleeping.
    pub fn another(&self) -> Result<Self> {
        Self::allocate(&self.mapping.function, self.capacity(), false)
    }

    fn allocate(function: &Arc<Function>, capacity: usize, may_sleep: bool) -> Result<Self> {
        let size = u16::try_from(capacity.saturating_add(N))?;
        // SAFETY: The call has no preconditions.
        let raw = unsafe { bindings::rdma_rs_skb_alloc(size.into(), may_sleep) };
        // INVARIANT: The new buffer is ours.
        let packet = Packet(NonNull::new(raw).ok_or(ENOMEM)?);
        let direction = bindings::dma_data_direction_DMA_BIDIRECTIONAL;
        // SAFETY: The buffer has `size` bytes of room, and is dropped after the mapping.
        let mapping = unsafe {
            packet.data().write_bytes(0, N);
            Mapping::new(function, packet.data(), size.into(), direction)
        }?;
        // INVARIANT: It was allocated and mapped just above.
        Ok(Self { mapping, packet })
    }

    /// The address at which the device finds the prefix.
    #[inline]
    pub fn address(&self) -> u64 {
        self.mapping.address
    }

    /// The size of the largest frame that fits.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.mapping.size - N
    }

    /// Reads the prefix as the device has written it so far.
    #[inline]
    pub fn prefix(&self) -> [u8; N] {
        let (device, address) = (raw_device(&self.mapping.function), self.address());
        // SAFETY: By the invariant, `N` bytes are valid and mapped. The read leaves nothing that
        // would have to be handed back to the device.
        unsafe {
            bindings::rdma_rs_dma_sync_for_cpu(device, address, N);
            self.packet.data().cast::<[u8; N]>().read_volatile()
        }
    }

    /// Makes the buffer as new, before the device gets it again.
    pub fn recycle(&mut self) {
        let (device, address) = (raw_device(&self.mapping.function), self.address());
        // SAFETY: By the invariant, `N` bytes are valid and mapped.
        unsafe {
            bindings::rdma_rs_dma_sync_for_cpu(device, address, N);
            self.packet.data().cast::<[u8; N]>().write_volatile([0; N]);
            bindings::rdma_rs_dma_sync_for_device(device, address, N);
        }
    }

    /// Ends the mapping, and returns the buffer, which still counts as empty.
    pub(super) fn unmap(self) -> Packet {
        self.packet
    }
}
