use crate::{counting, strided, values};
use ndalloc::array::{Buffer, Error, Slice};

fn assert_refused(buffer: &mut Buffer, error: Error) {
    let through_view = buffer
        .view_mut()
        .and_then(|mut view| view.iter_mut::<i32>().map(drop));
    assert_eq!(through_view, Err(error));
    assert_eq!(
        buffer.get_mut::<i32>(&vec![0; buffer.ndim()]).err(),
        Some(error)
    );
    assert_eq!(buffer.iter_mut::<i32>().err(), Some(error));
    assert_eq!(buffer.as_mut_slice::<i32>().err(), Some(error));
    #[cfg(feature = "ndarray")]
    assert_eq!(buffer.as_ndarray_mut::<i32>().err(), Some(error));
}

#[test]
fn a_clone_stops_writes_until_it_is_dropped() {
    let mut buffer = counting(&[3]);
    let mut clone = buffer.clone();
    assert_refused(&mut buffer, Error::Shared);
    assert_refused(&mut clone, Error::Shared);
    drop(clone);
    buffer.as_mut_slice().unwrap()[1] = 7;
    *buffer.get_mut(&[2]).unwrap() = 8;
    assert_eq!(values(&buffer), [0, 7, 8]);
}

#[test]
fn a_view_can_write_once_it_alone_holds_the_data() {
    let mut base = counting(&[6]);
    let mut view = base.slice(&[Slice::ALL.step(-2)]).unwrap();
    assert_refused(&mut base, Error::Shared);
    assert_refused(&mut view, Error::Shared);
    drop(base);
    for other in [Buffer::clone, |view: &Buffer| view.transpose().unwrap()] {
        let _other = other(&view);
        assert_refused(&mut view, Error::Shared);
    }
    view.iter_mut::<i32>()
        .unwrap()
        .for_each(|value| *value *= 10);
    assert_eq!(values(&view), [50, 30, 10]);
}

#[test]
fn read_only_passes_to_views_but_not_to_copies() {
    let both = [
        counting(&[3]).to_read_only(),
        counting(&[3]).broadcast_to(&[1, 3]),
    ];
    for mut buffer in both.map(Result::unwrap) {
        assert_refused(&mut buffer, Error::ReadOnly);
        assert!(buffer.copy().unwrap().as_mut_slice::<i32>().is_ok());
        let mut view = buffer.reshape(&[3]).unwrap();
        drop(buffer);
        assert_refused(&mut view, Error::ReadOnly);
    }
}

#[test]
fn overlapping_strides_stop_writes_but_one_row_of_them_does_not() {
    assert_refused(&mut strided(0, &[2], &[0]), Error::Overlapping);
    assert_refused(&mut strided(16, &[2, 2], &[-8, 8]), Error::Overlapping);
    let mut windows = strided(0, &[3, 3], &[8, 4]);
    assert_refused(&mut windows, Error::Overlapping);
    let mut row = windows.slice(&[Slice::at(1)]).unwrap();
    drop(windows);
    assert_eq!(row.as_mut_slice(), Ok(&mut [2, 3, 4][..]));
}

#[test]
fn no_random_strides_give_two_references_to_one_element() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut written = 0;
    for _ in 0..5000 {
        let shape = [(); 3].map(|()| random.usize(1..4));
        let mut buffer = strided(128, &shape, &[(); 3].map(|()| 4 * random.isize(-5..=5)));
        if let Ok(elements) = buffer.iter_mut::<i32>() {
            let mut addresses: Vec<_> =
                elements.map(|element| (&raw mut *element).addr()).collect();
            addresses.sort_unstable();
            assert!(addresses.is_sorted_by(|a, b| a < b), "{shape:?}");
            written += 1;
        }
    }
    assert!((1000..4000).contains(&written), "{written}");
}

#[test]
fn misaligned_elements_are_read_by_value_and_never_referred_to() {
    for mut buffer in [strided(1, &[2], &[4]), strided(0, &[2], &[6])] {
        let error = buffer.as_slice::<i32>().unwrap_err();
        assert_refused(&mut buffer, error);
        assert_error!(buffer.as_slice::<i32>(), Misaligned { align: 4 });
        assert_eq!(
            buffer.copy().unwrap().as_slice::<i32>().unwrap(),
            values(&buffer)
        );
    }
}
