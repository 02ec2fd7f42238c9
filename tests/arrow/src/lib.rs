//! arrow-rs needs nothing but the global allocator. It asks for 128-byte alignment on x86-64, also
//! for blocks smaller than that, and grows them with `realloc`.
#![cfg(test)]

use std::sync::Arc;
use std::thread;

use arrow_array::builder::{Int64Builder, ListBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::MutableBuffer;
use arrow_buffer::alloc::ALIGNMENT;

#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

const ROWS: usize = 100_000;

fn batch() -> RecordBatch {
    let (mut names, mut lists) = (StringBuilder::new(), ListBuilder::new(Int64Builder::new()));
    for row in 0..ROWS as i64 {
        names.append_option((row % 7 != 0).then(|| row.to_string()));
        lists.append_value((0..row % 5).map(|item| Some(row + item)));
    }
    let (names, lists): (ArrayRef, ArrayRef) = (Arc::new(names.finish()), Arc::new(lists.finish()));
    RecordBatch::try_from_iter([("name", names), ("list", lists)]).unwrap()
}

fn buffers_stay_aligned_and_whole_as_they_grow_and_shrink() {
    let mut buffer = MutableBuffer::new(1);
    for number in 0..1_000_000_u32 {
        buffer.push(number);
        assert!(buffer.as_ptr().addr().is_multiple_of(ALIGNMENT));
    }
    for length in [1_000_000, 70_000, 300, 1] {
        buffer.truncate(4 * length as usize);
        buffer.shrink_to_fit();
        assert!(buffer.as_ptr().addr().is_multiple_of(ALIGNMENT));
        assert!(buffer.typed_data::<u32>().iter().copied().eq(0..length));
        let zeroed = MutableBuffer::from_len_zeroed(buffer.len());
        assert!(zeroed.iter().all(|&byte| byte == 0));
    }
}

fn batches_live_in_the_heap_and_are_freed_by_another_thread() {
    let before = ndalloc::stats().live_bytes;
    let batches = [(); 3]
        .map(|()| thread::spawn(batch))
        .map(|maker| maker.join().unwrap());
    let size: usize = batches.iter().map(RecordBatch::get_array_memory_size).sum();
    assert!(size > 10 << 20 && ndalloc::stats().live_bytes > before + size - (64 << 10));
    for batch in batches {
        for column in batch.columns() {
            column.to_data().validate_full().unwrap();
        }
        let last = batch.slice(ROWS - 1, 1);
        drop(batch);
        assert_eq!(last["name"].as_string::<i32>().value(0), "99999");
        let list = last["list"].as_list::<i32>().value(0);
        assert_eq!(
            list.as_primitive::<Int64Type>().values(),
            &[99_999, 100_000, 100_001, 100_002]
        );
    }
    assert!(ndalloc::stats().live_bytes < before + (64 << 10));
}

/// One test, because the figures are the whole process's.
#[test]
fn arrow_runs_on_ndalloc() {
    buffers_stay_aligned_and_whole_as_they_grow_and_shrink();
    batches_live_in_the_heap_and_are_freed_by_another_thread();
}
