//! Asks the processor for memory that will be needed soon.
//!
//! This is the only `unsafe` code, since Rust has no safe prefetch yet and an early ordinary read
//! stalls the work behind it. It takes about a quarter off the time of `swarm-fill`. Prefetching for
//! a write takes up to a quarter off an offer cycle on two shards whose cores share no cache.

const LINE: usize = 64;

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", allow(unsafe_code))]
pub(crate) fn line<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it neither reads nor faults at any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// The same for a line that will be written. If another core holds the line, this takes it from that
/// core at once, where a read would first share it.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", allow(unsafe_code))]
pub(crate) fn line_to_write<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it neither reads nor faults at any address. A processor from 2006 on that lacks the
    // instruction skips it. Rust's intrinsic would need it to be enabled for the whole build.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Prefetches all of a small value that will be written.
#[inline(always)]
pub(crate) fn all_to_write<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    (0..size_of::<T>()).step_by(LINE).for_each(|offset| line_to_write(start.wrapping_add(offset)));
}

/// Prefetches all of a small value.
#[inline(always)]
pub(crate) fn all<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    (0..size_of::<T>()).step_by(LINE).for_each(|offset| line(start.wrapping_add(offset)));
    line(start.wrapping_add(size_of::<T>() - 1));
}

/// Prefetches the place where the next item would be pushed.
#[inline(always)]
pub(crate) fn end<T>(items: &[T]) {
    line_to_write(items.as_ptr_range().end);
}

/// Prefetches the place of an item that is many pushes away, far enough to cover a wait for another core.
#[inline(always)]
pub(crate) fn ahead<T>(items: &[T]) {
    let start = items.as_ptr_range().end.cast::<u8>().wrapping_add(16 * LINE);
    (0..size_of::<T>()).step_by(LINE).for_each(|offset| line_to_write(start.wrapping_add(offset)));
}

/// Prefetches the counts of an `Arc`, which lie just before what it holds.
#[inline(always)]
pub(crate) fn counts<T: ?Sized>(held: &T) {
    line_to_write(std::ptr::from_ref(held).cast::<usize>().wrapping_sub(2));
}
