// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where the driver's account begins and ends. Documentation/performance.rst gives the reasons.

/// What it means to reach the start of a function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It belongs to whoever called it.
    Plain,
    /// It and its callees go to this account.
    Opens(Account),
    /// The same, but the CPU was diverted here, and leaves by `iret`.
    Interrupts(Account),
    /// A task begins its stay in the kernel.
    Begins,
    /// The CPU changes its task.
    Switches,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Account {
    Driver,
    Kernel,
    /// Work that depends on how long the model takes.
    Waiting,
}

const DRIVERS: &str = "rdma_rs mlx_hca ib_hermon ib_arbel iw_amso1100 mlx4_core mlx4_ib ib_mthca";

const WAITING: &str = "do_idle schedule __schedule schedule_timeout io_schedule_timeout \
    schedule_hrtimeout_range_clock try_to_wake_up __cond_resched usleep_range_state msleep \
    __const_udelay __udelay __delay handle_softirqs";

/// Pinning a program's pages, and the soft interrupts that do a device's or an object's work.
const KERNEL: &str = "ib_umem_release net_rx_action net_tx_action tasklet_action \
    tasklet_hi_action blk_done_softirq irq_poll_softirq rcu_do_batch";

pub fn is_driver(module: &str) -> bool {
    DRIVERS.split(' ').any(|driver| driver == module)
}

pub fn role(function: &str) -> Role {
    let is_in = |list: &str| list.split(' ').any(|name| name == function);
    match function {
        "__switch_to_asm" => Role::Switches,
        "entry_SYSCALL_64" | "ret_from_fork_asm" => Role::Begins,
        "irq_entries_start" => Role::Interrupts(Account::Kernel),
        _ if function.starts_with("asm_exc_") => Role::Interrupts(Account::Kernel),
        _ if function.starts_with("asm_sysvec_") => Role::Interrupts(Account::Waiting),
        _ if function.starts_with("ib_umem_get") || is_in(KERNEL) => Role::Opens(Account::Kernel),
        _ if is_in(WAITING) => Role::Opens(Account::Waiting),
        _ => Role::Plain,
    }
}
