// SPDX-License-Identifier: GPL-2.0

//! Stops and starts the card of a bound function.
//!
//! Whatever has happened to a card, the remedy is to drop its driver and probe again. Recovery
//! therefore runs the same code as unbinding and binding, and no object outlives a reset.
//!
//! The PCI core calls in with the device's lock held, and unbinding waits for a restart. So a
//! restart never waits for that lock.

use kernel::{
    bindings,
    device::Device,
    pci,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SpinLockIrq,
    },
    time::{Delta, Instant, Monotonic},
};

use super::{names::Names, Function};
use crate::{
    new_mutex, new_spinlock_irq,
    platform::{Completion, Work, WorkHandler},
};

/// A card that has run for this long has its earlier failures forgiven.
const PROBATION: Delta = Delta::from_secs(600);
/// The pause after a start that failed doubles from the first of these to the second.
const SHORTEST_PAUSE: i64 = 1;
const LONGEST_PAUSE: i64 = 16;
const RELEASE_PATIENCE: Delta = Delta::from_secs(60);

/// A [`Driver`](super::Driver), whatever its type.
pub(super) trait Running: Send {
    fn fail(&self, cause: &str);
}

pub(super) type Probe = KBox<dyn Fn(Arc<Function>) -> Result<KBox<dyn Running>> + Send>;

/// Why the PCI core wants a card left alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    Error = 1 << 0,
    Reset = 1 << 1,
    Sleep = 1 << 2,
}

struct Card {
    driver: KBox<dyn Running>,
    started: Instant<Monotonic>,
}

struct State {
    /// `None` once the binding has ended.
    probe: Option<Probe>,
    card: Option<Card>,
    /// A set of [`Hold`]s.
    holds: u8,
    starts_left: u32,
    pause_seconds: i64,
}

/// # Invariants
///
/// `pci` is bound while `state` has a `probe`. A [`Function`] exists only while `state` is locked
/// or has a `card`, and there is one at most.
#[pin_data]
pub(super) struct Supervisor {
    pci: ARef<pci::Device>,
    owner: &'static CStr,
    #[pin]
    state: Mutex<State>,
    /// `None` once the binding is ending.
    #[pin]
    restart: SpinLockIrq<Option<Work<Restart>>>,
    has_failed: Atomic<bool>,
    pub(super) has_run: Atomic<bool>,
    /// Signalled when a [`Function`] is dropped.
    #[pin]
    pub(super) released: Completion,
    #[pin]
    pub(super) names: Names,
}

fn restart_limit() -> u32 {
    crate::module_parameters::restarts.value()
}

impl Supervisor {
    /// Starts the card. `owner` names the driver.
    ///
    /// # Safety
    ///
    /// `pci` must be in its driver's probe. If this succeeds, it must stay bound until
    /// [`Self::end`] has returned.
    pub(super) unsafe fn begin(
        pci: &pci::Device,
        owner: &'static CStr,
        probe: Probe,
    ) -> Result<Arc<Self>> {
        // INVARIANT: The caller keeps the device bound until `end` takes the probe away.
        let this = pin_init!(Self {
            pci: pci.into(),
            owner,
            state <- new_mutex!(State {
                probe: Some(probe),
                card: None,
                holds: 0,
                starts_left: restart_limit(),
                pause_seconds: SHORTEST_PAUSE,
            }),
            restart <- new_spinlock_irq!(None),
            has_failed: Atomic::new(false),
            has_run: Atomic::new(false),
            released <- Completion::new(),
            names <- Names::new(),
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        let restart = Work::new(Restart(this.clone()))?;
        *this.restart.lock() = Some(restart);
        // This state is restored even after a reset that failed, so it must not allow DMA.
        // SAFETY: The device is live.
        unsafe {
            bindings::pci_clear_master(this.raw());
            bindings::pci_save_state(this.raw());
        }

        let mut state = this.state.lock();
        let outcome = Self::start(&this, &mut state).inspect_err(|_| state.probe = None);
        drop(state);
        outcome.inspect_err(|_| this.end())?;
        Ok(this)
    }

    /// Stops the card for good.
    pub(super) fn end(&self) {
        let restart = self.restart.lock().take();
        drop(restart);
        let mut state = self.state.lock();
        self.stop(&mut state);
        state.probe = None;
    }

    /// Stops the card until [`Self::release`].
    pub(super) fn hold(&self, hold: Hold) {
        let mut state = self.state.lock();
        state.holds |= hold as u8;
        if let (Hold::Error, Some(card)) = (hold, &state.card) {
            card.driver.fail("PCIe error");
        }
        self.stop(&mut state);
    }

    /// Starts the card again, unless something else holds it.
    ///
    /// After a reset or sleep, it starts even if it had been given up. Whoever asked for a reset
    /// expects to find the card afterwards, so only then does this wait.
    pub(super) fn release(this: &Arc<Self>, hold: Hold) {
        let mut state = this.state.lock();
        state.holds &= !(hold as u8);
        if hold != Hold::Error {
            state.starts_left = restart_limit().saturating_add(1);
            state.pause_seconds = SHORTEST_PAUSE;
        }
        let delay = match hold {
            Hold::Reset => Self::recover(this, &mut state),
            Hold::Error | Hold::Sleep => Some(Delta::ZERO),
        };
        if let Some(delay) = delay {
            this.schedule(delay);
        }
    }

    /// Ends the hold for a PCIe error that the core could not mend, with the card left stopped.
    pub(super) fn give_up(&self) {
        let mut state = self.state.lock();
        state.holds &= !(Hold::Error as u8);
        state.starts_left = 0;
    }

    pub(super) fn report_failure(&self) {
        self.has_failed.store(true, Relaxed);
        self.schedule(Delta::ZERO);
    }

    pub(super) fn pci(&self) -> &pci::Device {
        &self.pci
    }

    pub(super) fn raw(&self) -> *mut bindings::pci_dev {
        // `pci::Device` is a transparent wrapper of an opaque `struct pci_dev`.
        core::ptr::from_ref(self.pci()).cast_mut().cast()
    }

    pub(super) fn is_present(&self) -> bool {
        // SAFETY: The device is live.
        unsafe { bindings::pci_device_is_present(self.raw()) }
    }

    fn device(&self) -> &Device {
        self.pci().as_ref()
    }

    fn schedule(&self, delay: Delta) {
        if let Some(restart) = &*self.restart.lock() {
            restart.schedule(delay);
        }
    }

    fn start(this: &Arc<Self>, state: &mut State) -> Result {
        let probe = state.probe.as_ref().ok_or(ENODEV)?;
        this.has_failed.store(false, Relaxed);
        // SAFETY: There is a probe, so the device is bound. It stays so until `end` has had the
        // lock and stopped the card, and both that and a failure here wait for the function.
        let function = unsafe { Function::new(this, this.owner) }?;
        let driver = Arc::new(function, GFP_KERNEL)
            .map_err(Error::from)
            .and_then(&**probe)
            .inspect_err(|_| this.await_release())?;
        this.has_run.store(true, Relaxed);
        state.card = Some(Card {
            driver,
            started: Instant::now(),
        });
        Ok(())
    }

    fn stop(&self, state: &mut State) {
        let Some(card) = state.card.take() else {
            return;
        };
        if card.started.elapsed() > PROBATION {
            state.starts_left = restart_limit();
        }
        // Requests that are under way would otherwise be waited for until they time out.
        if !self.is_present() {
            card.driver.fail("the card does not answer");
        }
        drop(card);
        self.await_release();
    }

    fn await_release(&self) {
        while !self.released.wait(RELEASE_PATIENCE) {
            dev_warn!(self.device(), "waiting for the last user of the card\n");
        }
    }

    /// Starts a card that has failed or is stopped. Returns when to try again, if need be.
    fn recover(this: &Arc<Self>, state: &mut State) -> Option<Delta> {
        if state.probe.is_none() || state.holds != 0 {
            return None;
        }
        if let Some(card) = &state.card {
            if !this.has_failed.load(Relaxed) {
                return None;
            }
            card.driver.fail("the card has failed");
            if card.started.elapsed() > PROBATION {
                state.starts_left = restart_limit();
            }
        }
        if state.starts_left == 0 {
            dev_err!(
                this.device(),
                "no more restarts; reset or rebind the card\n"
            );
            return None;
        }
        this.stop(state);
        if this.restart.lock().is_none() {
            return None;
        }
        state.starts_left = state.starts_left.saturating_sub(1);
        let Err(error) = Self::start(this, state) else {
            dev_info!(this.device(), "the card has restarted\n");
            state.pause_seconds = SHORTEST_PAUSE;
            return None;
        };
        dev_err!(this.device(), "the card did not restart: {:?}\n", error);
        if state.starts_left == 0 {
            return Some(Delta::ZERO);
        }
        // Before the pause, in which the card's firmware can boot.
        this.reset_from_outside();
        let pause = Delta::from_secs(state.pause_seconds);
        state.pause_seconds = (2 * state.pause_seconds).min(LONGEST_PAUSE);
        Some(pause)
    }

    /// Has the PCI core reset the stopped card, if it can do so at once and to this card alone.
    fn reset_from_outside(&self) {
        // The core would wait a minute for one that is gone.
        if !self.is_present() {
            return;
        }
        let raw = self.raw();
        // SAFETY: The device is bound, so it and its bridge are live. The reset has both locks.
        unsafe {
            let bridge = (*(*raw).bus).self_;
            if !bridge.is_null() && bindings::pci_dev_trylock(bridge) == 0 {
                return;
            }
            if bindings::pci_dev_trylock(raw) != 0 {
                bindings::__pci_reset_function_locked(raw);
                bindings::pci_restore_state(raw);
                bindings::pci_dev_unlock(raw);
            }
            if !bridge.is_null() {
                bindings::pci_dev_unlock(bridge);
            }
        }
    }
}

struct Restart(Arc<Supervisor>);

impl WorkHandler for Restart {
    const DROPS_WORK: bool = true;

    fn run(&self) -> Option<Delta> {
        Supervisor::recover(&self.0, &mut self.0.state.lock())
    }
}
