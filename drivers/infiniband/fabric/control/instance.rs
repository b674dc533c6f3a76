// SPDX-License-Identifier: GPL-2.0

//! The manager for one port, running or not.

use core::fmt::{self, Write};

use kernel::{
    new_mutex,
    prelude::*,
    str::CString,
    sync::{Arc, Mutex},
};
use rdma::{
    client::{Device, LinkLayer, LocalPort},
    ib::Port,
    platform::Thread,
};
use routing::{Guid, Lid};

use crate::{
    attributes::SmInfo,
    election::Role,
    inbox::Inbox,
    lids::LidMap,
    log::Log,
    manager::{self, Mandate},
    partitions::{Draft, Partitions},
    settings::Settings,
    status::{new_board, write_numbers, Board, Shown},
    sweep::Wire,
    text::Words,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Off,
    DryRun,
    On,
}

impl Mode {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::DryRun => "dry-run",
            Self::On => "on",
        }
    }

    pub(super) fn parse(word: &str) -> Result<Self> {
        let mut all = [Self::Off, Self::DryRun, Self::On].into_iter();
        all.find(|mode| mode.name() == word).ok_or(EINVAL)
    }
}

/// A manager's thread. Dropping this stops it, and waits until it has let go of the port.
struct Running {
    inbox: Arc<Inbox>,
    _thread: Thread,
    device: Device,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.inbox.stop();
    }
}

struct State {
    mode: Mode,
    settings: Settings,
    lids: KVVec<(Guid, Lid)>,
    partitions: Arc<Partitions>,
    draft: Option<Draft>,
    running: Option<Running>,
    /// The node GUID of the device that was removed under a running manager.
    awaited: Option<u64>,
}

#[pin_data]
pub(super) struct Instance {
    name: CString,
    port: Port,
    board: Arc<Board>,
    #[pin]
    state: Mutex<State>,
}

/// Splits `DEVICE:PORT`. A port has only one spelling, so that it has only one instance.
fn parse_name(name: &CStr) -> Option<(&str, Port)> {
    let (device, number) = name.to_str().ok()?.rsplit_once(':')?;
    let is_plain =
        device.bytes().all(|byte| byte.is_ascii_graphic()) && !number.starts_with(['0', '+']);
    let port = Port::new(number.parse().ok()?)?;
    (is_plain && !device.is_empty()).then_some((device, port))
}

impl Instance {
    pub(super) fn new(name: &CStr) -> Result<Arc<Self>> {
        let (_, port) = parse_name(name).ok_or(EINVAL)?;
        let state = State {
            mode: Mode::Off,
            settings: Settings::default(),
            lids: KVVec::new(),
            partitions: Arc::new(Draft::default().finish()?, GFP_KERNEL)?,
            draft: None,
            running: None,
            awaited: None,
        };
        let (name, board) = (name.try_into()?, new_board()?);
        Arc::pin_init(
            pin_init!(Self { name, port, board, state <- new_mutex!(state) }),
            GFP_KERNEL,
        )
    }

    pub(super) fn board(&self) -> &Arc<Board> {
        &self.board
    }

    pub(super) fn mode(&self) -> Mode {
        self.state.lock().mode
    }

    /// Starts or stops the manager. To go from a dry run to a real one is allowed, but not back.
    pub(super) fn set_mode(&self, mode: Mode, devices: &[Device]) -> Result {
        let mut state = self.state.lock();
        match (state.mode, mode) {
            (Mode::On, Mode::On) => return Ok(()),
            (Mode::On, Mode::DryRun) => return Err(EBUSY),
            _ => self.halt(&mut state),
        }
        if mode == Mode::Off {
            return Ok(());
        }
        let wanted = parse_name(&self.name).map(|(device, _)| device.as_bytes());
        let device = devices
            .iter()
            .find(|device| Some(device.name().as_bytes()) == wanted);
        self.start(&mut state, mode, device)
    }

    pub(super) fn stop(&self) {
        self.halt(&mut self.state.lock());
    }

    /// Lets go of `device`, which is being removed, until it comes back.
    pub(super) fn suspend(&self, device: &Device) {
        let mut state = self.state.lock();
        if state
            .running
            .as_ref()
            .is_some_and(|running| running.device == *device)
        {
            let mode = state.mode;
            self.halt(&mut state);
            if mode == Mode::On {
                (state.mode, state.awaited) = (mode, Some(device.guid().0));
                self.board.lock().status.state = Some("waiting");
            }
        }
    }

    /// Carries on if `device` is the one that was removed, as it is after a reset.
    pub(super) fn resume(&self, device: &Device) {
        let mut state = self.state.lock();
        let wanted = parse_name(&self.name).map(|(device, _)| device.as_bytes());
        if state.awaited == Some(device.guid().0) && Some(device.name().as_bytes()) == wanted {
            self.halt(&mut state);
            // The cause of a failure is logged, and the mode stays off.
            let _ = self.start(&mut state, Mode::On, Some(device));
        }
    }

    fn halt(&self, state: &mut State) {
        if state.running.take().is_some() && state.mode == Mode::On {
            pr_info!("{}: stopped\n", &*self.name);
        }
        (state.mode, state.awaited) = (Mode::Off, None);
        *self.board.lock() = Shown::default();
    }

    fn start(&self, state: &mut State, mode: Mode, device: Option<&Device>) -> Result {
        let refuse = |error: Error, why: &str| {
            pr_warn!("{}: not started: {}\n", &*self.name, why);
            error
        };
        let port = device.and_then(|device| device.port(self.port).ok());
        let port = port.ok_or_else(|| refuse(ENODEV, "there is no such port"))?;
        match port.link_layer() {
            LinkLayer::InfiniBand => {}
            LinkLayer::Ethernet => {
                return Err(refuse(
                    EPROTONOSUPPORT,
                    "it is an Ethernet port (RoCE or iWARP), which has no subnet manager",
                ))
            }
            LinkLayer::Other => {
                return Err(refuse(
                    EPROTONOSUPPORT,
                    "it is not an InfiniBand port with access to QP0",
                ))
            }
        }
        let lids = LidMap::new(&state.lids).map_err(|error| match error == EINVAL {
            true => refuse(error, "the LID map has a GUID or a LID twice"),
            false => error,
        })?;
        let running = self.spawn(state, mode, port, lids).map_err(|error| {
            *self.board.lock() = Shown::default();
            match error == EBUSY {
                true => refuse(error, "another subnet manager runs on this port"),
                false => refuse(error, "the port cannot be opened"),
            }
        })?;
        (state.mode, state.running) = (mode, Some(running));
        Ok(())
    }

    fn spawn(&self, state: &State, mode: Mode, port: LocalPort, lids: LidMap) -> Result<Running> {
        let (settings, guid) = (state.settings, port.guid()?.0);
        let info = SmInfo::zeroed()
            .with_guid(guid)
            .with_key(settings.sm_key)
            .with_priority(settings.priority)
            .with_state(Role::Discovering as u8);
        let (inbox, device) = (Inbox::new(info)?, port.device().clone());
        let mandate = Mandate {
            board: self.board.clone(),
            partitions: state.partitions.clone(),
            lids: Arc::new(lids, GFP_KERNEL)?,
            is_dry_run: mode == Mode::DryRun,
        };
        let wire = Wire::open(
            port,
            settings,
            inbox.clone(),
            Log::new(&self.name)?,
            mode == Mode::On,
        )?;
        {
            let status = &mut self.board.lock().status;
            (status.state, status.busy, status.guid) = (Some("discovering"), true, guid);
        }
        let _thread = Thread::spawn(c"ib_fabric", move || manager::run(&wire, mandate))?;
        Ok(Running {
            inbox,
            _thread,
            device,
        })
    }

    pub(super) fn settings(&self) -> Settings {
        self.state.lock().settings
    }

    pub(super) fn change_settings(&self, change: impl FnOnce(&mut Settings)) -> Result {
        let mut state = self.state.lock();
        if state.mode != Mode::Off {
            return Err(EBUSY);
        }
        change(&mut state.settings);
        Ok(())
    }

    pub(super) fn set_priority(&self, priority: u8) {
        let mut state = self.state.lock();
        state.settings.priority = priority;
        if let Some(Running { inbox, .. }) = &state.running {
            inbox.change_sm_info(|info| info.set_priority(priority));
            inbox.post(|mail| mail.priority_changed = true);
        }
    }

    pub(super) fn sweep(&self, kind: &str) -> Result {
        let state = self.state.lock();
        let inbox = &state.running.as_ref().ok_or(ENOTCONN)?.inbox;
        match kind {
            "light" => inbox.post(|mail| mail.light_sweep = true),
            "full" => inbox.post(|mail| mail.full_sweep = true),
            "reroute" => inbox.post(|mail| mail.reroute = true),
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    /// Takes lines of `GUID LID`, or `clear`. If any is bad, none counts.
    pub(super) fn add_lids(&self, page: &[u8]) -> Result {
        let (mut entries, mut clears) = (KVVec::new(), false);
        for mut words in Words::lines(page)? {
            if words.peek() == Some("clear") {
                words.word()?;
                entries.clear();
                clears = true;
            } else {
                let guid = Guid(words.number(1..=u64::MAX)?);
                let lid = Lid::new(words.number(0..=0xffff)?).ok_or(EINVAL)?;
                entries.push((guid, lid), GFP_KERNEL)?;
            }
            words.end()?;
        }
        let mut state = self.state.lock();
        if state.mode != Mode::Off {
            return Err(EBUSY);
        }
        if clears {
            state.lids.clear();
        }
        if state.lids.len() + entries.len() > Lid::MAX.index() {
            return Err(ENOSPC);
        }
        Ok(state.lids.extend_from_slice(&entries, GFP_KERNEL)?)
    }

    /// Takes part of a partition list, from `begin` to `commit`. A bad line discards the draft.
    pub(super) fn add_partitions(&self, page: &[u8]) -> Result {
        let mut state = self.state.lock();
        let mut draft = state.draft.take();
        for mut words in Words::lines(page)? {
            match (words.word()?, &mut draft) {
                ("begin", _) => draft = Some(Draft::default()),
                ("partition", Some(draft)) => draft.add_partition(&mut words)?,
                ("member", Some(draft)) => draft.add_member(&mut words)?,
                ("commit", _) => {
                    words.end()?;
                    let partitions = Arc::new(draft.take().ok_or(EINVAL)?.finish()?, GFP_KERNEL)?;
                    state.partitions = partitions.clone();
                    if let Some(running) = &state.running {
                        running
                            .inbox
                            .post(|mail| mail.partitions = Some(partitions));
                    }
                }
                _ => return Err(EINVAL),
            }
            words.end()?;
        }
        state.draft = draft;
        Ok(())
    }

    pub(super) fn write_status(&self, out: &mut dyn Write) -> fmt::Result {
        let state = self.state.lock();
        let inbox = state.running.as_ref().map(|running| &running.inbox);
        let has_mail = inbox.is_some_and(|inbox| inbox.has_mail());
        let counters = inbox.map(|inbox| inbox.counters()).unwrap_or_default();
        let shown = self.board.lock();
        let mut status = shown.status;
        status.busy |= has_mail;
        status.write(out, counters)?;
        match &shown.administrator {
            Some(administrator) => write_numbers(out, administrator.counters()),
            None => Ok(()),
        }
    }
}

#[kunit_tests(fabric_instance)]
mod tests {
    use super::*;

    #[test]
    fn a_port_has_one_name() {
        assert!(parse_name(c"mlx4_0:2") == Port::new(2).map(|port| ("mlx4_0", port)));
        for bad in [
            c"mlx4_0", c":1", c"a:0", c"a:01", c"a:+1", c"a:256", c"a\nb:1",
        ] {
            assert!(parse_name(bad).is_none());
        }
    }

    #[test]
    fn a_bad_line_leaves_the_lists_as_they_were() -> Result {
        let instance = Instance::new(c"a:1")?;
        instance.add_lids(b"0x10 5\r\n\r\n")?;
        assert_eq!(
            instance.add_lids(b"clear\n0x11 6\n0x12 0xc000\n"),
            Err(EINVAL)
        );
        assert_eq!(instance.state.lock().lids.len(), 1);

        instance.add_partitions(b"begin\npartition 5 0 4 3 0\n")?;
        assert_eq!(
            instance.add_partitions(b"member nobody full\n"),
            Err(EINVAL)
        );
        assert_eq!(instance.add_partitions(b"commit\n"), Err(EINVAL));
        assert!(instance.state.lock().partitions.is_open());
        Ok(())
    }
}
