//! A device made of `PROT_NONE` memory, so that any touch by the CPU is a crash.

use crate::{counting, values};
use ndalloc::Heap;
use ndalloc::array::{
    Buffer, BufferRef, DType, Device, Direction, Driver, Error, Handler, Order, Slice,
};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};

const BYTES: usize = 4 << 20;

/// It keeps the device's bytes in ordinary memory, and logs its copies.
#[derive(Clone)]
struct Mock {
    start: usize,
    bytes: Arc<Mutex<Vec<u8>>>,
    copies: Arc<Mutex<Vec<Direction>>>,
    outcome: Result<(), i32>,
}

impl Driver for Mock {
    unsafe fn zero(&self, data: *mut u8, bytes: usize) -> Result<(), i32> {
        self.bytes.lock().unwrap()[data.addr() - self.start..][..bytes].fill(0);
        self.outcome
    }

    unsafe fn copy(
        &self,
        to: *mut u8,
        from: *const u8,
        bytes: usize,
        direction: Direction,
    ) -> Result<(), i32> {
        self.copies.lock().unwrap().push(direction);
        let mut stored = self.bytes.lock().unwrap();
        let place = |address: usize| address - self.start..address - self.start + bytes;
        // SAFETY: the host's side has `bytes` bytes, as this function requires.
        unsafe {
            match direction {
                Direction::ToDevice => from.copy_to(stored[place(to.addr())].as_mut_ptr(), bytes),
                Direction::ToHost => to.copy_from(stored[place(from.addr())].as_ptr(), bytes),
                Direction::OnDevice => {
                    stored.copy_within(place(from.addr()), place(to.addr()).start)
                }
            }
        }
        self.outcome
    }
}

fn cuda(id: i32) -> Device {
    Device::new(Device::CUDA, id).unwrap()
}

/// A heap on the device `id`, its handler, and its driver, whose calls end with `outcome`.
fn device(id: i32, outcome: Result<(), i32>) -> (Heap, Handler, Mock) {
    // SAFETY: the mapping is new and never unmapped. Only the device's handler allocates from the heap.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let start = libc::mmap(ptr::null_mut(), BYTES, libc::PROT_NONE, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        let heap = Heap::builder().raw_memory(NonNull::new(start.cast()).unwrap(), BYTES, ());
        let heap = heap.build().unwrap();
        let bytes = Arc::new(Mutex::new(vec![0xAA; BYTES]));
        let mock = Mock {
            start: start.addr(),
            bytes,
            copies: Arc::default(),
            outcome,
        };
        let handler = heap
            .handler()
            .on_device(cuda(id), Some(Box::new(mock.clone())));
        (heap, handler, mock)
    }
}

fn download(buffer: &Buffer) -> Vec<i32> {
    values(&buffer.copy().unwrap())
}

#[test]
fn every_constructor_goes_through_the_driver() {
    let (_heap, gpu, _) = device(1, Ok(()));
    for len in [0, 1, 300, 100_000] {
        let [zeros, full, counted, sum] = gpu
            .scope(|| {
                let host = Handler::DEFAULT.scope(|| counting(&[len]));
                let sum = host.zip_map(&host, |a: i32, b: i32| a + b);
                [
                    Buffer::zeros(&[len], DType::Int32),
                    Buffer::full(&[len], 7),
                    Ok(counting(&[len])),
                    sum,
                ]
            })
            .map(Result::unwrap);
        assert!(
            [&zeros, &full, &counted, &sum]
                .iter()
                .all(|buffer| buffer.device() == cuda(1))
        );
        assert_eq!(
            (download(&zeros), download(&full)),
            (vec![0; len], vec![7; len])
        );
        assert!(download(&counted).into_iter().eq(0..len as i32));
        assert!(
            download(&sum)
                .into_iter()
                .eq((0..2 * len as i32).step_by(2))
        );
    }
}

#[test]
fn views_are_copied_in_every_direction() {
    let ((_, gpu, mock), (_, other, _)) = (device(0, Ok(())), device(1, Ok(())));
    let (to_gpu, host) = (Buffer::options().handler(&gpu), counting(&[4, 6]));
    let there = to_gpu.copy(&host).unwrap();
    assert_eq!(download(&to_gpu.copy(&there).unwrap()), values(&host));
    assert_eq!(
        *mock.copies.lock().unwrap(),
        [Direction::ToDevice, Direction::OnDevice, Direction::ToHost]
    );

    let views: [fn(&Buffer) -> _; 4] = [
        |whole| whole.slice(&[(1..3).into()]),
        |whole| whole.slice(&[Slice::ALL.step(-2), Slice::from(1..).step(2)]),
        |whole| whole.broadcast_to(&[2, 4, 6]),
        Buffer::transpose,
    ];
    for view in views {
        let sources = [view(&host).unwrap(), view(&there).unwrap()];
        for handler in [&gpu, &other, &Handler::DEFAULT] {
            for (source, order) in sources
                .iter()
                .flat_map(|source| [(source, Order::C), (source, Order::F)])
            {
                let copy = Buffer::options()
                    .handler(handler)
                    .order(order)
                    .copy(source)
                    .unwrap();
                assert!(copy.device() == handler.device() && copy.is_contiguous(order));
                assert_eq!(download(&copy), values(&sources[0]));
            }
        }
    }
}

#[test]
fn reading_or_writing_on_the_cpu_is_an_error() {
    let (_heap, gpu, _) = device(0, Ok(()));
    let (mut there, mut host) = (gpu.scope(|| counting(&[4])), counting(&[4]));
    let first = |a: i32, _: i32| a;
    let errors = [
        there.get::<i32>(&[0]).err(),
        there.iter::<i32>().err(),
        there.as_slice::<i32>().err(),
        there.to_vec::<i32>().err(),
        there
            .view_as(DType::UInt8)
            .unwrap()
            .into_vec::<u8>()
            .err()
            .map(Error::from),
        there.get_mut::<i32>(&[0]).err(),
        there.iter_mut::<i32>().err(),
        there.as_mut_slice::<i32>().err(),
        there.view_mut().err(),
        there.zip_map(&host, first).err(),
        host.zip_map(&there, first).err(),
        host.view_mut().unwrap().assign(&there).err(),
        host.view_mut().unwrap().zip_assign(&there, first).err(),
        BufferRef::from(&there).copy().err(),
        // SAFETY: the call asks nothing for a device that the CPU can reach.
        unsafe { there.with_device(Device::CPU) }.err(),
        #[cfg(feature = "ndarray")]
        there.as_ndarray::<i32>().err(),
        #[cfg(feature = "arrow")]
        there.to_arrow::<i32>().err(),
    ];
    for error in errors {
        assert_error!(
            error.map_or(Ok(()), Err),
            NotOnHost {
                device_type: Device::CUDA
            }
        );
    }
}

#[test]
fn the_heap_reuses_and_limits_the_devices_memory() {
    let (heap, gpu, _) = device(0, Ok(()));
    heap.set_limit(Some(1 << 20));
    let zeros = |len| {
        Buffer::options()
            .handler(&gpu)
            .align(256)
            .zeros(&[len], DType::UInt8)
    };
    for len in [100, 700_000] {
        let address = zeros(len).unwrap().data();
        assert_eq!(zeros(len).unwrap().data(), address);
    }
    let held = zeros(700_000).unwrap();
    assert!(heap.stats().live_bytes >= 700_000);
    assert_error!(zeros(700_000), OutOfMemory { bytes: 700_000 });
    drop(held);
    heap.trim();
    assert_eq!(heap.stats().live_bytes, 0);
}

#[test]
fn a_driver_that_fails_or_is_missing_is_an_error_and_leaks_nothing() {
    let (heap, failing, _) = device(0, Err(700));
    // SAFETY: the heap's memory is that device's.
    let driverless = unsafe { heap.handler().on_device(cuda(0), None) };
    let attempts = || [Buffer::zeros(&[9], DType::Int32), Buffer::full(&[9], 1)];
    for attempt in failing.scope(attempts) {
        assert_error!(attempt, Driver { code: 700 });
    }
    for attempt in driverless.scope(attempts) {
        assert_error!(attempt, NotOnHost {});
    }
    assert_eq!(heap.stats().live_bytes, 0);
}

#[test]
fn wrapped_memory_is_copied_only_by_a_driver_for_its_device() {
    let ((_, gpu, _), (_, other, _)) = (device(0, Ok(())), device(1, Ok(())));
    let there = gpu.scope(|| counting(&[3]));
    // SAFETY: `there` outlives the buffer, which is used only as the device's.
    let wrapped =
        unsafe { Buffer::from_raw_parts(there.data(), DType::Int32, &[3], None, true, || ()) };
    // SAFETY: the data is that device's.
    let wrapped = unsafe { wrapped.unwrap().with_device(cuda(0)) }.unwrap();
    assert_error!(wrapped.copy(), NotOnHost {});
    assert_error!(other.scope(|| wrapped.copy()), NotOnHost {});
    assert_eq!(download(&gpu.scope(|| wrapped.copy()).unwrap()), [0, 1, 2]);
}

#[test]
fn pinned_memory_needs_no_driver() {
    let pinned = Device::new(Device::CUDA_HOST, 0).unwrap();
    // SAFETY: nothing here relies on the memory being pinned.
    let handler = unsafe { Handler::DEFAULT.on_device(pinned, None) };
    let zeros = handler.scope(|| Buffer::zeros(&[2], DType::Int32)).unwrap();
    assert_eq!((zeros.device(), values(&zeros)), (pinned, vec![0, 0]));
}
