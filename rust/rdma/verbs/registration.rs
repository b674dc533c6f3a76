// SPDX-License-Identifier: GPL-2.0

//! Making a device known to the core, and withdrawing it.

use super::{
    device::{
        Common,
        Contents, //
    },
    object::Object,
    trap::TrapAgents,
    Device,
    DeviceAttributes,
    DeviceEvents,
    Provider, //
};
use crate::{
    ib::{
        Guid,
        NodeDescription,
        Port, //
    },
    new_mutex,
    platform::pci::{
        Function,
        Role, //
    },
};
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    fmt::Write,
    prelude::*,
    str::{
        CString,
        NullTerminatedFormatter, //
    },
    sync::Arc, //
};
use rdma_bindings as bindings;

/// The provider library of rdma-core that programs use a device through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserLibrary {
    /// libmthca.
    Mthca,
    /// libmlx4.
    Mlx4,
    /// One without a driver identifier, which recognises devices by their PCI identifiers.
    Other,
}

/// Everything about a device that is known before it is registered.
pub struct Config {
    /// The driver's module.
    pub module: &'static ThisModule,
    /// The start of the device's name, such as `mlx4_`. The lowest free number follows it.
    /// A card that restarts gets the name that it had, if that is still free.
    pub name: &'static str,
    /// The library that programs need.
    pub library: UserLibrary,
    /// The version of the interface to that library.
    pub abi_version: u32,
    /// The node's GUID.
    pub node_guid: Guid,
    /// The node's description, until the administrator sets another.
    pub node_description: NodeDescription,
    /// The chip's name, for sysfs.
    pub hca_type: CString,
    /// The board's name, for sysfs.
    pub board_id: CString,
    /// The number of ports.
    pub ports: u8,
    /// The entries in each port's GID table.
    pub gid_table_len: u16,
    /// The entries in each port's P_Key table.
    pub pkey_table_len: u16,
    /// The number of interrupts that completion queues can choose from.
    pub completion_vectors: u16,
    /// The identity and limits.
    pub attributes: DeviceAttributes,
    /// The hardware counters, which only an InfiniBand provider can have.
    pub counters: super::Counters,
    /// Where the driver reports events of the device and its ports.
    pub events: DeviceEvents,
}

impl Config {
    /// Returns the port with this number, if the device has it.
    #[inline]
    pub(super) fn port(&self, number: u32) -> Result<Port> {
        Port::new(number.try_into()?)
            .filter(|port| port.number() <= self.ports)
            .ok_or(EINVAL)
    }

    fn write(&self, raw: &mut bindings::ib_device) {
        raw.phys_port_cnt = self.ports.into();
        raw.num_comp_vectors = self.completion_vectors.into();
        raw.node_guid = self.node_guid.0.to_be();
        raw.node_desc = self.node_description;
        raw.ops.owner = self.module.as_ptr().cast();
        raw.ops.uverbs_abi_ver = self.abi_version;
        raw.ops.driver_id = match self.library {
            UserLibrary::Mthca => bindings::rdma_driver_id_RDMA_DRIVER_MTHCA,
            UserLibrary::Mlx4 => bindings::rdma_driver_id_RDMA_DRIVER_MLX4,
            UserLibrary::Other => bindings::rdma_driver_id_RDMA_DRIVER_UNKNOWN,
        };
        raw.ops
            .set_uverbs_no_driver_id_binding((self.library != UserLibrary::Mlx4).into());
    }
}

/// A device that the core and its clients can use.
///
/// Dropping it removes the clients, takes the device away from programs that have it open,
/// destroys every object, and then drops the provider. Unbinding the PCI function waits for that.
///
/// # Invariants
///
/// `raw` is a live `Object<ib_device, Contents<P>>` from `_ib_alloc_device`, and its
/// [`Config::events`] are bound to it.
pub struct Registration<P: Provider> {
    raw: NonNull<bindings::ib_device>,
    _provider: PhantomData<P>,
}

impl<P: Provider> Registration<P> {
    /// Registers a device with the verbs that every transport has.
    ///
    /// `transport` sets the node type, `get_port_immutable` and the transport's own verbs.
    pub(crate) fn new(
        parent: Arc<Function>,
        config: Config,
        provider: P,
        transport: impl FnOnce(&mut bindings::ib_device) -> Result,
    ) -> Result<Self> {
        // The name becomes a format string.
        if config.name.contains('%') {
            return Err(EINVAL);
        }
        let name = CString::try_from_fmt(fmt!("{}%d", config.name))?;
        let this = Self::allocate(parent, config, provider)?;
        let raw = this.raw.as_ptr();
        let parent = this.common().parent.raw_device().cast();

        // SAFETY: Nothing else uses the device before it is registered.
        let device = unsafe { &mut *raw };
        this.common().config.write(device);
        install::<P>(&mut device.ops);
        super::mr::install::<P>(device, &this.common().config.attributes);
        transport(device)?;

        // SAFETY: The device is complete, and `parent` is a `struct device` that it holds a
        // reference to. The only conversion in either name is the `%d` that the core expects. A
        // second attempt is made only if the first did not get as far as naming the device.
        let register = |name: &CStr| unsafe {
            bindings::rdma_rs_set_parent(raw, parent);
            to_result(bindings::ib_register_device(
                raw,
                name.as_char_ptr(),
                parent,
            ))
        };
        let former = this.common().parent.former_name(Role::Rdma);
        match former.map(|name| register(name.as_c_str())) {
            // SAFETY: The device is not registered.
            Some(Err(ENFILE)) if unsafe { this.name() }.is_empty() => register(&name),
            Some(outcome) => outcome,
            None => register(&name),
        }
        .inspect_err(|_| {
            // The core has undone its work while events could still be reported, so nobody else
            // will wait for the last of them.
            this.common().config.events.unbind();
            // SAFETY: The core's workqueue exists, and this thread is not one of its workers.
            unsafe { kernel::bindings::__flush_workqueue(bindings::ib_wq.cast()) };
        })?;
        Ok(this)
    }

    fn allocate(parent: Arc<Function>, config: Config, provider: P) -> Result<Self> {
        let events = config.events.clone();
        let description = config.node_description;
        let contents = Contents {
            common: KBox::pin_init(
                pin_init!(Common {
                    config,
                    parent,
                    node_description <- new_mutex!(description),
                    trap_agents <- new_mutex!(TrapAgents::new()),
                }),
                GFP_KERNEL,
            )?,
            provider: KBox::new(provider, GFP_KERNEL)?,
        };

        let size = Object::<bindings::ib_device, Contents<P>>::SIZE;
        // SAFETY: The size is at least that of an `ib_device`.
        let raw = NonNull::new(unsafe { bindings::rdma_rs_alloc_device(size) }).ok_or(ENOMEM)?;
        // SAFETY: The allocation is zeroed beyond the `ib_device`. `drop` destroys the object
        // before freeing it.
        let created =
            unsafe { Object::create(raw.as_ptr(), |_| events.bind(raw).map(|()| contents)) };
        if let Err(error) = created {
            // SAFETY: The device is ours, and holds nothing.
            unsafe { bindings::ib_dealloc_device(raw.as_ptr()) };
            return Err(error);
        }
        // INVARIANT: The object was created and its events bound just above.
        Ok(Self {
            raw,
            _provider: PhantomData,
        })
    }

    fn common(&self) -> &Common {
        // SAFETY: The object is live, by the type's invariants.
        unsafe { Common::from_raw(self.raw.as_ptr()) }
    }

    /// # Safety
    ///
    /// The device must not be registered, or it could be renamed.
    unsafe fn name(&self) -> &CStr {
        // SAFETY: The device is live, and the core keeps its name terminated.
        unsafe { CStr::from_char_ptr((&raw const (*self.raw.as_ptr()).name).cast()) }
    }

    /// Returns the registered device.
    pub fn device(&self) -> &Device<P> {
        // SAFETY: Only a registered device leaves `new`, and it stays so until `drop`.
        unsafe { Device::from_raw(self.raw.as_ptr()) }
    }
}

impl<P: Provider> Drop for Registration<P> {
    fn drop(&mut self) {
        let raw = self.raw.as_ptr();
        self.common().config.events.unbind();
        // SAFETY: The device is ours. Unregistering does nothing if registration failed. After
        // it, the core makes no callback, so nothing uses the contents.
        unsafe {
            bindings::ib_unregister_device(raw);
            self.common().parent.remember_name(Role::Rdma, self.name());
            Object::<_, Contents<P>>::destroy(raw);
            bindings::ib_dealloc_device(raw);
        }
    }
}

// SAFETY: Any thread may unregister a device, and `P` is `Send`.
unsafe impl<P: Provider> Send for Registration<P> {}
// SAFETY: A shared registration gives only a `&Device<P>`, which is `Sync`.
unsafe impl<P: Provider> Sync for Registration<P> {}

fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.device_group = super::sysfs::group();
    ops.enable_driver = Some(enable_driver::<P>);
    ops.query_device = Some(query_device::<P>);
    ops.get_dev_fw_str = Some(get_dev_fw_str::<P>);
    ops.query_port = Some(query_port::<P>);
    ops.query_gid = Some(query_gid::<P>);
    super::context::install::<P>(ops);
    super::pd::install::<P>(ops);
    super::cq::install::<P>(ops);
    super::qp::install::<P>(ops);
}

/// Called once the core's tables exist, before any client sees the device.
///
/// # Safety
///
/// Only for the core to call, as `enable_driver`.
unsafe extern "C" fn enable_driver<P: Provider>(raw: *mut bindings::ib_device) -> c_int {
    // SAFETY: This is a callback of the device.
    unsafe { Device::<P>::from_raw(raw) }.config().events.open();
    0
}

/// # Safety
///
/// Only for the core to call, as `query_device`.
unsafe extern "C" fn query_device<P: Provider>(
    raw: *mut bindings::ib_device,
    attributes: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is a callback of the device, and the core lends it zeroed attributes.
    let (device, attributes) = unsafe { (Device::<P>::from_raw(raw), &mut *attributes) };
    let config = device.config();
    config.attributes.write(attributes);
    attributes.max_pkeys = config.pkey_table_len;
    // SAFETY: The core passes null or the data of this system call.
    let Some(data) = (unsafe { super::UserData::from_raw(udata) }) else {
        return 0;
    };
    super::cq::describe(device, attributes);
    from_result(|| P::describe(device, data).map(|()| 0))
}

/// # Safety
///
/// Only for the core to call, as `get_dev_fw_str`.
unsafe extern "C" fn get_dev_fw_str<P: Provider>(raw: *mut bindings::ib_device, text: *mut c_char) {
    // SAFETY: This is a callback of the device.
    let device = unsafe { Device::<P>::from_raw(raw) };
    let mut buffer = [0; bindings::IB_FW_VERSION_NAME_MAX as usize];
    if let Some(mut formatter) = NullTerminatedFormatter::new(&mut buffer) {
        // Three 16-bit numbers always fit.
        let _ = formatter.write_fmt(fmt!("{}", device.config().attributes.firmware));
    }
    // SAFETY: The core's buffer is at least as long as ours.
    unsafe { text.copy_from_nonoverlapping(buffer.as_ptr(), buffer.len()) };
}

/// # Safety
///
/// Only for the core to call, as `query_port`.
unsafe extern "C" fn query_port<P: Provider>(
    raw: *mut bindings::ib_device,
    port: u32,
    attributes: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: This is a callback of the device, and the core lends it initialised attributes.
    let (device, attributes) = unsafe { (Device::<P>::from_raw(raw), &mut *attributes) };
    let config = device.config();
    from_result(|| {
        P::query_port(device, config.port(port)?)?.write(attributes);
        attributes.gid_tbl_len = config.gid_table_len.into();
        attributes.pkey_tbl_len = config.pkey_table_len;
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `query_gid`.
unsafe extern "C" fn query_gid<P: Provider>(
    raw: *mut bindings::ib_device,
    port: u32,
    index: c_int,
    gid: *mut bindings::ib_gid,
) -> c_int {
    // SAFETY: This is a callback of the device.
    let device = unsafe { Device::<P>::from_raw(raw) };
    let config = device.config();
    from_result(|| {
        let index = below(index.try_into()?, config.gid_table_len)?;
        let found = P::query_gid(device, config.port(port)?, index)?;
        // SAFETY: The core passes room for a GID.
        unsafe { (*gid).raw = found.0 };
        Ok(0)
    })
}

/// Checks that `value` is less than `limit`.
#[inline]
pub(super) fn below<T: PartialOrd>(value: T, limit: T) -> Result<T> {
    (value < limit).then_some(value).ok_or(EINVAL)
}
