// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One adapter as a vfio-user device.

use super::clock::LiveWorld;
use crate::dma::Window;
use crate::pci::{Description, CONFIG_SIZE};
use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io::{Error, Result};
use std::os::unix::{fs::MetadataExt, net::UnixListener};
use std::sync::Arc;
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};
use vm_memory::{FileOffset, MmapRegion};

/// Serves one machine after another on `listener`.
pub fn spawn(listener: UnixListener, live: &Arc<LiveWorld>, adapter: usize) {
    let live = live.clone();
    std::thread::spawn(move || {
        let description = live.inspect(|world| world.call(adapter, |device, _| device.pci()));
        let server = Server::from_owned_fd(
            listener.into(),
            true,
            irqs(&description),
            regions(&description),
        );
        loop {
            let outcome = server.run(&mut Connection {
                live: &live,
                adapter,
                files: HashMap::new(),
            });
            // Every other error means that the machine went away in the middle of a message.
            if let Err(error @ vfio_user::Error::SocketAccept(_)) = outcome {
                return eprintln!("hcasim: hca{adapter}: {error}");
            }
        }
    });
}

fn irqs(description: &Description) -> Vec<IrqInfo> {
    let irq = |index| {
        let (flags, count) = match index {
            VFIO_PCI_INTX_IRQ_INDEX => (VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED, 1),
            VFIO_PCI_MSIX_IRQ_INDEX => (0, description.msix_vectors().into()),
            // Never signalled, but QEMU warns of a PCI Express device that lacks it.
            VFIO_PCI_ERR_IRQ_INDEX => (0, 1),
            _ => (0, 0),
        };
        IrqInfo {
            index,
            flags: flags | VFIO_IRQ_INFO_EVENTFD,
            count,
        }
    };
    (0..VFIO_PCI_NUM_IRQS).map(irq).collect()
}

fn regions(description: &Description) -> Vec<ServerRegion> {
    let region = |index| {
        let size = match description
            .bars
            .iter()
            .find(|bar| u32::from(bar.index) == index)
        {
            Some(bar) => bar.size,
            None if index == VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_SIZE as u64,
            None => 0,
        };
        let flags = if size > 0 {
            VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
        } else {
            0
        };
        let argsz = size_of::<vfio_region_info>() as u32;
        let region_info = vfio_region_info {
            argsz,
            flags,
            index,
            size,
            ..Default::default()
        };
        ServerRegion {
            region_info,
            sparse_areas: Vec::new(),
            mmap_fd: None,
        }
    };
    (0..VFIO_PCI_NUM_REGIONS).map(region).collect()
}

/// One machine's use of an adapter, which loses power when this is dropped.
struct Connection<'a> {
    live: &'a LiveWorld,
    adapter: usize,
    /// Guest memory by device and inode. Behind an IOMMU, the same file comes with every page.
    files: HashMap<(u64, u64), Arc<MmapRegion>>,
}

impl Connection<'_> {
    fn memory(&mut self, file: File) -> Result<Arc<MmapRegion>> {
        let metadata = file.metadata()?;
        let memory = match self.files.entry((metadata.dev(), metadata.ino())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let memory =
                    MmapRegion::from_file(FileOffset::new(file, 0), metadata.len() as usize);
                unknown.insert(Arc::new(memory.map_err(Error::other)?))
            }
        };
        Ok(memory.clone())
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.live.change(|world| {
            world.power_cycle(self.adapter);
            let adapter = &mut world.adapters[self.adapter];
            adapter.dma.unmap(0..u64::MAX);
            adapter.pci.interrupts.connect_intx(None);
            adapter.pci.interrupts.disconnect_vectors();
        });
    }
}

impl ServerBackend for Connection<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> Result<()> {
        self.live.inspect(|world| match region {
            VFIO_PCI_CONFIG_REGION_INDEX => world.config_read(self.adapter, offset as usize, data),
            bar => world.bar_read(self.adapter, bar as u8, offset, data),
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> Result<()> {
        self.live.change(|world| match region {
            VFIO_PCI_CONFIG_REGION_INDEX => world.config_write(self.adapter, offset as usize, data),
            bar => world.bar_write(self.adapter, bar as u8, offset, data),
        });
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> Result<()> {
        // QEMU also announces ROMs and other memory that it does not share.
        let Some(file) = file else { return Ok(()) };
        let (readable, writable) = (
            flags.contains(DmaMapFlags::READ),
            flags.contains(DmaMapFlags::WRITE),
        );
        let window = Window {
            memory: self.memory(file)?,
            offset,
            size,
            readable,
            writable,
        };
        self.live
            .inspect(|world| world.adapters[self.adapter].dma.map(address, window));
        Ok(())
    }

    fn dma_unmap(&mut self, _flags: DmaUnmapFlags, address: u64, size: u64) -> Result<()> {
        // Only a request to unmap everything has no size.
        let range = if size == 0 {
            0..u64::MAX
        } else {
            address..address.saturating_add(size)
        };
        self.live
            .inspect(|world| world.adapters[self.adapter].dma.unmap(range));
        Ok(())
    }

    fn reset(&mut self) -> Result<()> {
        self.live.change(|world| world.power_cycle(self.adapter));
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> Result<()> {
        let mut files = files.into_iter();
        let has = |flag| flags & flag != 0;
        let connects =
            has(VFIO_IRQ_SET_ACTION_TRIGGER) && (has(VFIO_IRQ_SET_DATA_EVENTFD) || count == 0);
        self.live.inspect(|world| {
            let interrupts = &mut world.adapters[self.adapter].pci.interrupts;
            match index {
                VFIO_PCI_INTX_IRQ_INDEX if connects => interrupts.connect_intx(files.next()),
                VFIO_PCI_INTX_IRQ_INDEX => interrupts.mask_intx(has(VFIO_IRQ_SET_ACTION_MASK)),
                VFIO_PCI_MSIX_IRQ_INDEX if connects && count == 0 => {
                    interrupts.disconnect_vectors()
                }
                VFIO_PCI_MSIX_IRQ_INDEX if connects => {
                    for vector in start..start.saturating_add(count) {
                        interrupts.connect_vector(vector as usize, files.next());
                    }
                }
                _ => {}
            }
        });
        Ok(())
    }
}
