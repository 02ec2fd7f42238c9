//! Each `GlobalAlloc` call on ndalloc and on the system allocator: `cargo bench --bench micro`.

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use ndalloc::NdAlloc;

/// A size that each layer serves: the cache at both ends, then extents.
const SIZES: [usize; 5] = [16, 256, 16 << 10, 256 << 10, 8 << 20];

/// A block that is written once, and goes back to its allocator when dropped.
struct Block<'a, A: GlobalAlloc> {
    allocator: &'a A,
    address: *mut u8,
    layout: Layout,
}

impl<'a, A: GlobalAlloc> Block<'a, A> {
    fn new(allocator: &'a A, size: usize, align: usize, zeroed: bool) -> Self {
        let layout = layout(size, align);
        // SAFETY: `layout` is not empty, and `touched` is given what the allocator returned for it.
        let address = unsafe {
            match zeroed {
                true => touched(allocator.alloc_zeroed(layout), layout),
                false => touched(allocator.alloc(layout), layout),
            }
        };
        Self {
            allocator,
            address,
            layout,
        }
    }

    fn resize(&mut self, size: usize) {
        let new = layout(size, self.layout.align());
        // SAFETY: the block is live and has the old layout, and the new one is valid and not empty.
        self.address =
            unsafe { touched(self.allocator.realloc(self.address, self.layout, size), new) };
        self.layout = new;
    }
}

impl<A: GlobalAlloc> Drop for Block<'_, A> {
    fn drop(&mut self) {
        // SAFETY: this allocator gave the block, with this layout.
        unsafe { self.allocator.dealloc(self.address, self.layout) }
    }
}

/// A layout that is not empty, and that the optimiser cannot see.
fn layout(size: usize, align: usize) -> Layout {
    black_box(Layout::from_size_align(size.max(1), align).unwrap())
}

/// # Safety
///
/// `address` is null, or a live block of `layout`, which is not empty.
unsafe fn touched(address: *mut u8, layout: Layout) -> *mut u8 {
    if address.is_null() {
        handle_alloc_error(layout);
    }
    // SAFETY: this is the block's last byte.
    unsafe { address.add(layout.size() - 1).write(1) };
    black_box(address)
}

fn calls(criterion: &mut Criterion, name: &str, allocator: &impl GlobalAlloc) {
    let mut group = criterion.benchmark_group(name);
    for (call, align, zeroed) in [
        ("pair", 8, false),
        ("aligned", 64, false),
        ("zeroed", 8, true),
    ] {
        for size in SIZES {
            group.bench_function(BenchmarkId::new(call, size), |bencher| {
                bencher.iter(|| drop(Block::new(allocator, size, align, zeroed)));
            });
        }
    }
    // The larger batch overflows the thread's cache, so it times spill and refill.
    for count in [100, 100_000] {
        group.bench_function(BenchmarkId::new("batch", count), |bencher| {
            let mut blocks = Vec::with_capacity(count);
            bencher.iter(|| {
                blocks.extend((0..count).map(|_| Block::new(allocator, 64, 8, false)));
                blocks.clear();
            });
        });
    }
    for step in [16, 4096] {
        group.bench_function(BenchmarkId::new("grow-1000-steps", step), |bencher| {
            bencher.iter(|| {
                let mut block = Block::new(allocator, step, 8, false);
                (2..=1000).for_each(|steps| block.resize(steps * step));
            });
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    calls(&mut criterion, "ndalloc", &NdAlloc);
    calls(&mut criterion, "system", &System);
    criterion.final_summary();
}
