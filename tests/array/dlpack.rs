use crate::{counting, message, strided, values};
use ndalloc::array::dlpack::{
    DLDataType, DLDevice, DLManagedTensorVersioned, DLPackVersion, DLTensor, FLAG_READ_ONLY,
};
use ndalloc::array::{Buffer, DType, Error, Slice};
use std::ptr::{self, NonNull};

/// Imports another producer's 2 by 2 tensor, changed by `edit`, and drops it.
/// Returns its elements, and how often its deleter ran.
fn import(
    edit: impl FnOnce(&mut DLManagedTensorVersioned, &mut [i64; 2], &mut [i64; 2]),
) -> (Result<Vec<i32>, Error>, usize) {
    import_and(edit, values)
}

fn import_and<T>(
    edit: impl FnOnce(&mut DLManagedTensorVersioned, &mut [i64; 2], &mut [i64; 2]),
    inspect: impl FnOnce(&Buffer) -> T,
) -> (Result<T, Error>, usize) {
    unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
        // SAFETY: the context is `deleted`.
        unsafe { *(*managed).manager_ctx.cast::<usize>() += 1 };
    }
    let (mut data, mut shape, mut strides, mut deleted) = ([0, 1, 2, 3, 4], [2, 2], [1, 2], 0usize);
    let (shape, strides) = (&raw mut shape, &raw mut strides);
    let mut managed = DLManagedTensorVersioned {
        version: DLPackVersion { major: 1, minor: 9 },
        manager_ctx: (&raw mut deleted).cast(),
        deleter: Some(delete),
        flags: 0,
        dl_tensor: DLTensor {
            data: data.as_mut_ptr().cast(),
            device: DLDevice {
                device_type: 1,
                device_id: 0,
            },
            ndim: 2,
            dtype: DLDataType {
                code: 0,
                bits: 32,
                lanes: 1,
            },
            shape: shape.cast(),
            strides: strides.cast(),
            byte_offset: 0,
        },
    };
    // SAFETY: the tensor and all that it points to outlive the buffer.
    let imported = unsafe {
        edit(&mut managed, &mut *shape, &mut *strides);
        Buffer::from_dlpack(NonNull::from(&mut managed))
    };
    (imported.map(|buffer| inspect(&buffer)), deleted)
}

#[test]
fn an_import_follows_strides_and_offset_and_deletes_once() {
    assert_eq!(import(|_, _, _| ()), (Ok(vec![0, 2, 1, 3]), 1));
    assert_eq!(
        import(|m, _, _| m.dl_tensor.byte_offset = 4),
        (Ok(vec![1, 3, 2, 4]), 1)
    );
    assert_eq!(
        import(|m, _, _| m.dl_tensor.strides = ptr::null_mut()),
        (Ok(vec![0, 1, 2, 3]), 1)
    );
    assert_eq!(
        import(|m, shape, _| (m.dl_tensor.data, shape[0]) = (ptr::null_mut(), 0)),
        (Ok(vec![]), 1)
    );
    assert_eq!(
        import(|m, _, _| m.deleter = None),
        (Ok(vec![0, 2, 1, 3]), 0)
    );
}

#[test]
fn a_tensor_keeps_its_device_and_is_readable_only_where_the_cpu_can_reach() {
    for (device_type, is_readable) in [(2, false), (3, true), (10, false), (11, true), (13, true)] {
        let device = DLDevice {
            device_type,
            device_id: 5,
        };
        let (outcome, deleted) = import_and(
            |m, _, _| m.dl_tensor.device = device,
            |buffer| {
                let export = buffer.transpose().unwrap().to_dlpack().unwrap();
                // SAFETY: the tensor is fresh, and imported once.
                let back = unsafe {
                    assert_eq!(export.as_ref().dl_tensor.device, device);
                    Buffer::from_dlpack(export).unwrap()
                };
                assert_eq!(back.device(), buffer.device());
                back.to_vec::<i32>().is_ok()
            },
        );
        assert_eq!((outcome, deleted), (Ok(is_readable), 1));
    }
}

#[test]
fn the_small_floats_have_dlpacks_codes() {
    for (code, bits, name) in [
        (4, 16, "bfloat16"),
        (7, 8, "float8_e3m4"),
        (8, 8, "float8_e4m3"),
        (9, 8, "float8_e4m3b11fnuz"),
        (10, 8, "float8_e4m3fn"),
        (11, 8, "float8_e4m3fnuz"),
        (12, 8, "float8_e5m2"),
        (13, 8, "float8_e5m2fnuz"),
        (14, 8, "float8_e8m0fnu"),
    ] {
        let dtype = DLDataType {
            code,
            bits,
            lanes: 1,
        };
        let imported = import_and(
            |m, _, _| m.dl_tensor.dtype = dtype,
            |buffer| buffer.dtype().to_string(),
        );
        assert_eq!(imported, (Ok(name.into()), 1));
    }
}

#[test]
fn a_refused_tensor_stays_with_the_caller() {
    let refused = |(outcome, deleted): (Result<_, _>, usize)| {
        assert_eq!(deleted, 0);
        outcome
    };
    assert_error!(
        refused(import(|m, _, _| m.version.major = 2)),
        DlpackVersion { major: 2 }
    );
    assert_error!(
        refused(import(|m, _, _| m.dl_tensor.device.device_type = 4)),
        DlpackDevice { device_type: 4 }
    );
    assert_error!(
        refused(import(|m, _, _| m.dl_tensor.device.device_id = 1 << 16)),
        DlpackDevice { id: 1 << 16 }
    );
    assert_error!(
        refused(import(|m, _, _| m.dl_tensor.dtype.lanes = 4)),
        DlpackType {
            code: 0,
            bits: 32,
            lanes: 4,
        }
    );
    assert_error!(
        refused(import(|m, _, _| m.dl_tensor.ndim = -1)),
        DlpackNegative {
            what: "ndim",
            value: -1,
        }
    );
    assert_error!(
        refused(import(|m, _, _| m.dl_tensor.ndim = 65)),
        TooManyDims { ndim: 65 }
    );
    assert_error!(
        refused(import(|m, _, _| m.dl_tensor.shape = ptr::null_mut())),
        Null {
            what: "the tensor's shape",
        }
    );
    assert_error!(
        refused(import(|m, _, _| m.dl_tensor.data = ptr::null_mut())),
        Null { what: "the data" }
    );
    assert_error!(
        refused(import(|_, shape, _| shape[1] = -2)),
        DlpackNegative {
            what: "length",
            value: -2,
        }
    );
    assert_error!(
        refused(import(|_, _, strides| strides[1] = i64::MAX)),
        Overflow { axis: 1, len: 2 }
    );
}

#[test]
fn a_round_trip_shares_the_data_and_both_sides_know() {
    let view = counting(&[2, 3])
        .slice(&[Slice::ALL.step(-1), Slice::ALL.step(2)])
        .unwrap();
    // SAFETY: each tensor is fresh, and imported once.
    let (mut back, legacy) = unsafe {
        (
            Buffer::from_dlpack(view.to_dlpack().unwrap()).unwrap(),
            Buffer::from_dlpack_legacy(view.to_dlpack_legacy().unwrap()).unwrap(),
        )
    };
    assert_eq!(
        (back.data(), values(&back), values(&legacy)),
        (view.data(), vec![3, 5, 0, 2], vec![3, 5, 0, 2])
    );
    assert!(view.is_shared() && legacy.is_read_only());
    assert_eq!(back.iter_mut::<i32>().err(), Some(Error::Shared));
    drop((view, legacy));
    assert!(back.iter_mut::<i32>().is_ok());
}

#[test]
fn what_must_not_be_written_is_flagged_and_has_no_legacy_form() {
    let read_only = counting(&[2]).to_read_only().unwrap();
    for buffer in [read_only, strided(0, &[2, 2], &[4, 4])] {
        assert_eq!(buffer.to_dlpack_legacy(), Err(Error::LegacyReadOnly));
        let managed = buffer.to_dlpack().unwrap();
        // SAFETY: the tensor is fresh, and deleted once.
        unsafe {
            assert_eq!(managed.as_ref().flags, FLAG_READ_ONLY);
            assert!(buffer.is_shared());
            managed.as_ref().deleter.unwrap()(managed.as_ptr());
        }
        assert!(!buffer.is_shared());
    }
}

#[test]
fn what_dlpack_cannot_describe_is_refused() {
    assert_eq!(
        message(Buffer::zeros(&[1], DType::LongDouble).unwrap().to_dlpack()),
        "DLPack has no type for longdouble"
    );
    assert_error!(
        strided(0, &[2], &[6]).to_dlpack(),
        FractionalStride { axis: 0, stride: 6 }
    );
}
