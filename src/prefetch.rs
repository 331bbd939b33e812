//! Asks the processor for memory that will be needed soon.
//!
//! This is the only `unsafe` code, since Rust has no safe prefetch yet and an early ordinary read
//! stalls the work behind it. It takes about a quarter off the time of `swarm-fill`.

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
    line(items.as_ptr_range().end);
}

/// Prefetches the place of an item that is a few pushes away, in a list of large items.
#[inline(always)]
pub(crate) fn ahead<T>(items: &[T]) {
    let start = items.as_ptr_range().end.wrapping_add(3).cast::<u8>();
    (0..size_of::<T>()).step_by(LINE).for_each(|offset| line(start.wrapping_add(offset)));
}

/// Prefetches the counts of an `Arc`, which lie just before what it holds.
#[inline(always)]
pub(crate) fn counts<T: ?Sized>(held: &T) {
    line(std::ptr::from_ref(held).cast::<usize>().wrapping_sub(2));
}
