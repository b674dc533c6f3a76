// SPDX-License-Identifier: GPL-2.0

//! The multicast table, which tells the card which QPs get the packets of each group.
//!
//! The first entries are hash buckets. Groups that collide hang off them in chains of the others.

mod chains;

use kernel::{
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    layout, new_mutex,
    platform::{DmaView, Layout},
};

use self::chains::{Chains, Entry, Member, Mgid, Store};
use crate::{
    command::{Command, Commands, Filled, Mailbox},
    icm::{self, Region},
    numbers::Pool,
};

/// The number of entries, and so the most groups.
pub const ENTRIES: u32 = 1 << 13;
/// How many of them are buckets. The card reads those at any time, so they are always mapped.
pub const BUCKETS: u32 = 1 << 8;

const BYTES_PER_CHUNK: usize = 64 * 1024;

const WRITE_MGM: Command<Filled, ()> = Command::new("WRITE_MGM", 0x26);
const MGID_HASH: Command<Mailbox<HashInput>, u64> = Command::new("MGID_HASH", 0x27);

layout! {
    struct HashInput[0x10] {
        0x00 mgid: Mgid;
    }

    /// The start of an entry. Members fill the rest: eight, in an entry of 64 bytes.
    struct Header[0x20] {
        0x00 31:6 next_index: u32;
        0x04 23:0 member_count: usize;
        0x10 mgid: Mgid;
    }

    struct MemberWord[4] {
        0x00 31:31 valid: bool;
        0x00 30:30 block_loopback: bool;
        0x00 23:0 qpn: u32;
    }
}

/// How an entry shows which of its member words are in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Membership {
    /// Each word has a valid bit.
    Flagged,
    /// The header has a count, and a word can block loopback.
    Counted,
}

/// The most members that an entry of `entry_size` bytes holds.
pub const fn members_per_entry(entry_size: usize) -> usize {
    (entry_size - Header::SIZE) / MemberWord::SIZE
}

fn encode(entry: &Entry<'_>, membership: Membership, size: usize, view: DmaView<'_>) {
    let is_counted = membership == Membership::Counted;
    let header = Header::zeroed()
        .with_next_index(entry.next)
        .with_member_count(if is_counted { entry.members.len() } else { 0 })
        .with_mgid(entry.mgid);
    view.fill(0, size, 0);
    view.write(0, &header);
    for (position, member) in entry.members.iter().enumerate() {
        let word = MemberWord::zeroed()
            .with_qpn(member.qpn)
            .with_valid(!is_counted)
            .with_block_loopback(is_counted && member.block_loopback);
        view.write(Header::SIZE + position * MemberWord::SIZE, &word);
    }
}

struct CardStore {
    commands: Arc<Commands>,
    membership: Membership,
    entry_size: usize,
}

impl Store for CardStore {
    fn hash(&mut self, mgid: &Mgid) -> Result<u32> {
        let hash = self
            .commands
            .run(MGID_HASH, 0, &HashInput::zeroed().with_mgid(*mgid))?;
        Ok((hash as u16).into())
    }

    fn write(&mut self, index: u32, entry: &Entry<'_>) -> Result {
        let fill = |view: DmaView<'_>| encode(entry, self.membership, self.entry_size, view);
        self.commands.run(WRITE_MGM, index, &fill)
    }

    fn overwrite(&mut self, index: u32, entry: &Entry<'_>) {
        let fill = |view: DmaView<'_>| encode(entry, self.membership, self.entry_size, view);
        self.commands.teardown(WRITE_MGM, index, &fill);
    }
}

/// The multicast groups of one card.
pub struct Multicast(Pin<KBox<Mutex<Chains<CardStore>>>>);

impl Multicast {
    pub(crate) fn new(
        commands: &Arc<Commands>,
        region: Region,
        membership: Membership,
    ) -> Result<Self> {
        let Region { entry_size, .. } = region;
        let table = icm::Table::new(
            commands,
            &[region],
            BUCKETS..ENTRIES,
            BYTES_PER_CHUNK / entry_size,
        )?;
        let store = CardStore {
            commands: commands.clone(),
            membership,
            entry_size,
        };
        let links = Pool::new(BUCKETS..ENTRIES, 0, Some(table))?;
        let chains = Chains::new(store, BUCKETS, links, members_per_entry(entry_size))?;
        KBox::pin_init(new_mutex!(chains), GFP_KERNEL).map(Self)
    }

    /// Adds a QP to a group. It stays until it has been detached as often.
    ///
    /// With `block_loopback`, on a chip that can, it does not get the packets that it sent itself.
    pub fn attach(&self, mgid: &[u8; 16], qpn: u32, block_loopback: bool) -> Result {
        self.0.lock().attach(mgid, Member::new(qpn, block_loopback))
    }

    /// Takes a QP out of a group. Fails only if it is not a member.
    pub fn detach(&self, mgid: &[u8; 16], qpn: u32) -> Result {
        self.0.lock().detach(mgid, qpn)
    }
}

#[kunit_tests(mlx_hca_multicast_entry)]
mod tests {
    use super::*;

    fn encoded(membership: Membership) -> [u64; 8] {
        let member = |index| Member::new(0x12_3400 + index as u32, index == 7);
        let entry = Entry {
            mgid: *b"\xff\x120123456789abcd",
            members: &core::array::from_fn::<_, 8, _>(member),
            next: 0x201,
        };
        let mut memory = [u64::MAX; 8];
        encode(&entry, membership, 64, DmaView::over(&mut memory));
        memory
    }

    #[test]
    fn a_counted_entry_of_64_bytes_holds_eight() {
        assert_eq!(members_per_entry(64), 8);
        assert_eq!(members_per_entry(1024), 248);
        let entry = encoded(Membership::Counted);
        let bytes = entry.as_bytes();
        assert!(bytes[..16] == [0, 0, 0x80, 0x40, 0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0]);
        assert!(bytes[16..32] == *b"\xff\x120123456789abcd");
        assert!(bytes[32..36] == [0x00, 0x12, 0x34, 0x00]);
        assert!(bytes[60..] == [0x40, 0x12, 0x34, 0x07]);
    }

    #[test]
    fn a_flagged_entry_has_no_count() {
        let entry = encoded(Membership::Flagged);
        assert!(entry.as_bytes()[4..8] == [0; 4]);
        assert!(entry.as_bytes()[60..] == [0x80, 0x12, 0x34, 0x07]);
    }
}
