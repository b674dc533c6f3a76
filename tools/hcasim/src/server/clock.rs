// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A world that runs in real time, shared between threads.
//!
//! The thread that causes work starts on it at once, so that a doorbell usually becomes a
//! completion with no switch of threads. A background thread takes over long work and timers, and
//! sleeps when there is neither.

use crate::world::World;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

/// The longest that a thread which serves a socket spends on other work.
const SLICE: Duration = Duration::from_micros(500);
/// How long the background thread stands aside for threads that want the lock.
const COURTESY: Duration = Duration::from_micros(20);

struct State {
    world: World,
    /// When the background thread will next look for work by itself.
    alarm: Duration,
}

pub struct LiveWorld {
    state: Mutex<State>,
    wake: Condvar,
    /// The threads waiting for `state`, which is not a fair lock.
    waiting: AtomicUsize,
    started: Instant,
}

impl LiveWorld {
    pub fn start(world: World) -> Arc<Self> {
        let live = Arc::new(Self {
            state: Mutex::new(State {
                world,
                alarm: Duration::ZERO,
            }),
            wake: Condvar::new(),
            waiting: AtomicUsize::new(0),
            started: Instant::now(),
        });
        let background = live.clone();
        thread::spawn(move || background.run());
        live
    }

    /// Calls `access`, and leaves any work that it causes to the background thread.
    pub fn inspect<T>(&self, access: impl FnOnce(&mut World) -> T) -> T {
        self.waiting.fetch_add(1, Relaxed);
        let mut state = self.lock();
        self.waiting.fetch_sub(1, Relaxed);
        state.world.set_time(self.started.elapsed());
        let result = access(&mut state.world);
        if let Some(deadline) = state
            .world
            .next_deadline()
            .filter(|&deadline| deadline < state.alarm)
        {
            state.alarm = deadline;
            drop(state);
            self.wake.notify_one();
        }
        result
    }

    /// Calls `access`, and starts on the work that it causes.
    pub fn change<T>(&self, access: impl FnOnce(&mut World) -> T) -> T {
        self.inspect(|world| {
            let result = access(world);
            let end = world.now() + SLICE;
            while world.now() < end && self.step(world) {}
            result
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    fn step(&self, world: &mut World) -> bool {
        world.set_time(self.started.elapsed());
        world.step()
    }

    fn run(&self) {
        let mut state = self.lock();
        loop {
            while self.step(&mut state.world) && self.waiting.load(Relaxed) == 0 {}
            let now = state.world.now();
            state.alarm = state.world.next_deadline().unwrap_or(Duration::MAX);
            let pause = state.alarm.saturating_sub(now).max(COURTESY);
            state = self
                .wake
                .wait_timeout(state, pause)
                .expect("a panic ends the process")
                .0;
        }
    }
}
