// SPDX-License-Identifier: GPL-2.0

//! Routes to other ports, and the address handles that hold them.

use super::{
    object::Object,
    pd::Pd,
    Config,
    Device,
    Provider, //
};
use crate::ib::{
    Gid,
    Lid,
    Port,
    Rate, //
};
use kernel::{
    error::from_result,
    prelude::*, //
};
use rdma_bindings as bindings;

/// How packets reach another port. Every field fits its place in the packet's headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The local port.
    pub port: Port,
    /// The destination.
    pub lid: Lid,
    /// The service level.
    pub service_level: u8,
    /// The low bits of the source LID.
    pub path_bits: u8,
    /// The limit on the sending rate.
    pub rate: Rate,
    /// The global route header, if packets have one.
    pub global: Option<GlobalRoute>,
}

/// The contents of a global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The destination.
    pub destination: Gid,
    /// The entry of the local port's GID table that is the source.
    pub source_index: u8,
    /// The value of that entry. The answer to a query may leave it zero.
    pub source: Gid,
    /// The flow label.
    pub flow_label: u32,
    /// The number of routers that a packet may cross.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

impl Route {
    /// # Safety
    ///
    /// The source GID's attributes in `raw` are null or valid, as when the core passes it in.
    pub(super) unsafe fn from_raw(raw: &bindings::rdma_ah_attr, config: &Config) -> Result<Self> {
        // SAFETY: Any bytes are a valid InfiniBand address or GID, and the pointer is as required.
        let (local, destination, source) = unsafe {
            let source = raw.grh.sgid_attr.as_ref().map(|source| source.gid.raw);
            (raw.__bindgen_anon_1.ib, raw.grh.dgid.raw, source)
        };
        let global = if u32::from(raw.ah_flags) & bindings::ib_ah_flags_IB_AH_GRH != 0 {
            Some(GlobalRoute {
                destination: Gid(destination),
                source_index: raw.grh.sgid_index,
                source: Gid(source.ok_or(EINVAL)?),
                flow_label: raw.grh.flow_label % (1 << 20),
                hop_limit: raw.grh.hop_limit,
                traffic_class: raw.grh.traffic_class,
            })
        } else {
            None
        };
        Ok(Self {
            port: config.port(raw.port_num)?,
            lid: Lid(local.dlid),
            service_level: raw.sl % 16,
            // The MAD layer passes on all eight bits of a completion's path bits.
            path_bits: local.src_path_bits & 0x7f,
            rate: Rate(raw.static_rate),
            global,
        })
    }

    pub(crate) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut raw = bindings::rdma_ah_attr {
            type_: bindings::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_IB,
            port_num: self.port.number().into(),
            sl: self.service_level,
            static_rate: self.rate.0,
            ..Default::default()
        };
        raw.__bindgen_anon_1.ib.dlid = self.lid.0;
        raw.__bindgen_anon_1.ib.src_path_bits = self.path_bits;
        if let Some(global) = self.global {
            raw.ah_flags = bindings::ib_ah_flags_IB_AH_GRH as u8;
            raw.grh.dgid.raw = global.destination.0;
            raw.grh.sgid_index = global.source_index;
            raw.grh.flow_label = global.flow_label;
            raw.grh.hop_limit = global.hop_limit;
            raw.grh.traffic_class = global.traffic_class;
        }
        raw
    }
}

/// A kernel consumer's route for datagrams, in the adapter's form. Libraries make their own.
///
/// Neither the methods nor `Drop` may sleep.
pub trait AddressHandle<P: Provider>: Sized {
    /// Encodes a route.
    fn create(device: &Device<P>, pd: &P::Pd, route: &Route) -> Result<Self>;
}

/// The route is kept to answer queries, so that no driver needs to decode its own form.
pub(super) struct Stored<A> {
    pub(super) ah: A,
    route: Route,
}

pub(super) type Ah<P> = Object<bindings::ib_ah, Stored<<P as Provider>::Ah>>;

pub(super) fn install<P: Provider<Ah: AddressHandle<P>>>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = Ah::<P>::SIZE;
    ops.create_ah = Some(create::<P>);
    ops.query_ah = Some(query::<P>);
    ops.destroy_ah = Some(destroy::<P>);
}

/// # Safety
///
/// Only for the core to call, as `create_ah`.
unsafe extern "C" fn create<P: Provider<Ah: AddressHandle<P>>>(
    raw: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the device and a live domain.
    let (device, pd) = unsafe {
        (
            Device::<P>::from_raw((*raw).device),
            Pd::<P>::get((*raw).pd),
        )
    };
    from_result(|| {
        // SAFETY: The core lends the attributes, and holds the source GID.
        let route = unsafe { Route::from_raw(&*(*init).ah_attr, device.config()) }?;
        let ah = P::Ah::create(device, pd, &route)?;
        // SAFETY: The core allocated the size that `install` gave, and will call `destroy`.
        unsafe { Ah::<P>::store(raw, Stored { ah, route }) };
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `query_ah`.
unsafe extern "C" fn query<P: Provider>(
    raw: *mut bindings::ib_ah,
    attributes: *mut bindings::rdma_ah_attr,
) -> c_int {
    // SAFETY: The handle is live during its callback, and the core passes room for the answer.
    unsafe { attributes.write(Ah::<P>::get(raw).route.to_raw()) };
    0
}

/// # Safety
///
/// Only for the core to call, as `destroy_ah`.
unsafe extern "C" fn destroy<P: Provider>(raw: *mut bindings::ib_ah, _flags: u32) -> c_int {
    // SAFETY: This is the core's last use of a live address handle.
    unsafe { Ah::<P>::drop_value(raw) };
    0
}
