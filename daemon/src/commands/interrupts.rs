//! Holds back the signals that would end a command between two of its edits.

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// While this exists, Ctrl-C, `kill` and a dropped SSH session wait. They then take their usual effect.
pub(super) struct HeldInterrupts {
    mask_before: SigSet,
}

impl HeldInterrupts {
    /// The process must have no other thread. The programs that it runs inherit the mask.
    pub(super) fn begin() -> anyhow::Result<Self> {
        let held = [
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGQUIT,
        ];
        let mask_before = SigSet::from_iter(held).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { mask_before })
    }
}

impl Drop for HeldInterrupts {
    fn drop(&mut self) {
        let _ = self.mask_before.thread_set_mask();
    }
}
