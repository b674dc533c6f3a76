// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet segment's socket. As in QEMU's `-netdev stream`, each frame follows its length.

use super::clock::LiveWorld;
use crate::ethernet::Station;
use std::io::{BufReader, Error, Read, Result, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::sync_channel;

/// The frames that wait for a slow client.
const BACKLOG: usize = 1024;
/// The most that a capture's record holds.
const LARGEST_FRAME: usize = 65000;

pub fn serve(live: &LiveWorld, stream: &UnixStream) -> Result<()> {
    let (inbox, frames) = sync_channel::<Vec<u8>>(BACKLOG);
    let mut output = stream.try_clone()?;
    std::thread::spawn(move || {
        let mut write = |frame: Vec<u8>| {
            output.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())
        };
        frames.into_iter().try_for_each(&mut write)
    });
    let station = live.inspect(|world| world.segment.join(inbox));
    let outcome = listen(live, station, BufReader::new(stream));
    live.inspect(|world| world.segment.leave(station));
    outcome
}

fn listen(live: &LiveWorld, station: Station, mut input: impl Read) -> Result<()> {
    loop {
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > LARGEST_FRAME {
            eprintln!("hcasim: a client of ethernet.sock sent a frame of {length} bytes");
            return Err(Error::other("frame too long"));
        }
        let mut frame = vec![0; length];
        input.read_exact(&mut frame)?;
        live.change(|world| world.segment.send(station, frame));
    }
}
