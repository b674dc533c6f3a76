// SPDX-License-Identifier: GPL-2.0

//! The files through which an administrator controls managers.
//!
//! `ib_fabric/DEVICE:PORT` in configfs is one instance. Nothing runs until its `mode` is set.

mod dump;
mod instance;
mod registry;

use core::fmt::Write;

use kernel::{
    configfs::{self, AttributeOperations, Group, Subsystem},
    configfs_attrs, debugfs,
    page::PAGE_SIZE,
    prelude::*,
    str::Formatter,
    sync::Arc,
};

use self::instance::{Instance, Mode};
pub(crate) use self::registry::{Registry, Watcher};
use crate::{inbox::MAX_WINDOW, text::Words};

/// The directory `ib_fabric`.
pub(crate) struct Root {
    registry: Arc<Registry>,
    debugfs: debugfs::Dir,
}

pub(crate) fn subsystem(registry: Arc<Registry>) -> impl PinInit<Subsystem<Root>, Error> {
    let item_type = configfs_attrs! {
        container: Subsystem<Root>,
        data: Root,
        child: Directory,
        attributes: [],
    };
    let root = try_init!(Root {
        registry,
        debugfs: debugfs::Dir::new(c"ib_fabric"),
    });
    Subsystem::new(c"ib_fabric", item_type, root)
}

/// The directory of one instance.
pub(crate) struct Directory {
    instance: Arc<Instance>,
    registry: Arc<Registry>,
    _dump: Pin<KBox<debugfs::Scope<dump::Dump>>>,
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.registry.remove(&self.instance);
    }
}

#[vtable]
impl configfs::GroupOperations for Root {
    type Child = Directory;

    fn make_group(&self, name: &CStr) -> Result<impl PinInit<Group<Directory>, Error>> {
        let item_type = configfs_attrs! {
            container: Group<Directory>,
            data: Directory,
            attributes: [
                mode: 0, status: 1, sweep: 2, lids: 3, partitions: 4, priority: 5, sm_key: 6,
                m_key: 7, m_key_protection: 8, m_key_lease: 9, lmc: 10, subnet_prefix: 11,
                sweep_interval: 12, window: 13, timeout_ms: 14, retries: 15, max_nodes: 16,
            ],
        };
        let instance = Instance::new(name)?;
        let dump = self.debugfs.scope(
            dump::Dump::new(instance.board().clone()),
            name,
            |dump, dir| dir.read_binary_file(c"subnet", dump),
        );
        let directory = Directory {
            _dump: KBox::pin_init(dump, GFP_KERNEL)?,
            registry: self.registry.clone(),
            instance,
        };
        self.registry.add(directory.instance.clone())?;
        Ok(Group::new(
            name.try_into()?,
            item_type,
            Ok::<_, Error>(directory),
        ))
    }
}

/// Declares a file, with what reading it and writing it do.
macro_rules! attribute {
    ($id:literal, |$this:pat_param, $out:pat_param| $show:expr $(, |$that:ident, $page:ident| $store:expr)?) => {
        #[vtable]
        impl AttributeOperations<$id> for Directory {
            type Data = Directory;

            fn show($this: &Directory, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
                let mut formatter = Formatter::new(page);
                let $out: &mut dyn Write = &mut formatter;
                $show?;
                Ok(formatter.bytes_written())
            }

            $(fn store($that: &Directory, $page: &[u8]) -> Result {
                $store
            })?
        }
    };
}

/// Declares the files of settings that can change only while the manager is off.
macro_rules! settings {
    ($($id:literal $name:ident $format:literal $range:expr;)*) => {$(
        attribute!(
            $id,
            |this, out| writeln!(out, $format, this.instance.settings().$name),
            |this, page| {
                let value = Words::new(Words::only(page)?).number($range)?;
                this.instance.change_settings(|settings| settings.$name = value)
            }
        );
    )*};
}

/// What reading a file that can only be written gives.
const UNREADABLE: Result = Err(EACCES);

attribute!(
    0,
    |this, out| writeln!(out, "{}", this.instance.mode().name()),
    |this, page| this
        .registry
        .set_mode(&this.instance, Mode::parse(Words::only(page)?)?)
);
attribute!(1, |this, out| this.instance.write_status(out));
attribute!(2, |_, _| UNREADABLE, |this, page| this
    .instance
    .sweep(Words::only(page)?));
attribute!(3, |_, _| UNREADABLE, |this, page| this
    .instance
    .add_lids(page));
attribute!(4, |_, _| UNREADABLE, |this, page| this
    .instance
    .add_partitions(page));
attribute!(
    5,
    |this, out| writeln!(out, "{}", this.instance.settings().priority),
    |this, page| {
        this.instance
            .set_priority(Words::new(Words::only(page)?).number(0..=15)?);
        Ok(())
    }
);

settings! {
    6 sm_key "{:#018x}" 0..=u64::MAX;
    7 m_key "{:#018x}" 0..=u64::MAX;
    8 m_key_protection "{}" 0..=3;
    9 m_key_lease "{}" 0..=0xffff;
    10 lmc "{}" 0..=7;
    11 subnet_prefix "{:#018x}" 0..=u64::MAX;
    12 sweep_interval "{}" 0..=86_400;
    13 window "{}" 1..=MAX_WINDOW as u64;
    14 timeout_ms "{}" 1..=60_000;
    15 retries "{}" 0..=100;
    16 max_nodes "{}" 1..=routing::Lid::MAX.get().into();
}
