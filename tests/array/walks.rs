//! Every way to visit elements, against reading them one at a time by index.

use crate::counting;
use fastrand::Rng;
use ndalloc::array::{Buffer, BufferRef, DType, MAX_DIMS, Order, Slice};

fn random_shape(random: &mut Rng) -> Vec<usize> {
    let mut shape: Vec<_> = (0..random.usize(..5)).map(|_| random.usize(1..4)).collect();
    if random.bool() {
        let longest = if shape.len() < 2 { 600 } else { 40 };
        shape.insert(random.usize(..=shape.len()), random.usize(..longest));
    }
    shape
}

/// Distinct values in that shape, with axes that may be reordered, reversed or have gaps.
fn random_layout(random: &mut Rng, shape: &[usize]) -> Buffer {
    let mut order: Vec<_> = (0..shape.len()).collect();
    if random.bool() {
        random.shuffle(&mut order);
    }
    let steps: Vec<_> = shape
        .iter()
        .map(|_| [1, 1, 1, 1, -1, 2_isize][random.usize(..6)])
        .collect();
    let mut stored = vec![0; shape.len()];
    (0..shape.len())
        .for_each(|axis| stored[order[axis]] = shape[axis] * steps[axis].unsigned_abs());
    let slices: Vec<_> = steps.iter().map(|&step| Slice::ALL.step(step)).collect();
    counting(&stored)
        .permute(&order)
        .unwrap()
        .slice(&slices)
        .unwrap()
}

/// A random layout that can be broadcast to `shape`.
fn random_source(random: &mut Rng, shape: &[usize]) -> Buffer {
    let kept = &shape[random
        .usize(..=shape.len())
        .min(random.usize(..=shape.len()))..];
    let shape: Vec<_> = kept
        .iter()
        .map(|&len| if random.u8(..4) == 0 { 1 } else { len })
        .collect();
    random_layout(random, &shape)
}

fn by_index(buffer: &Buffer, shape: &[usize]) -> Vec<i32> {
    let buffer = buffer.broadcast_to(shape).unwrap();
    let element = |mut position| {
        let mut index = shape.to_vec();
        for place in index.iter_mut().rev() {
            (*place, position) = (position % *place, position / *place);
        }
        buffer.get::<i32>(&index).unwrap()
    };
    (0..buffer.len()).map(element).collect()
}

#[test]
fn iterators_and_copies_follow_any_strides() {
    let mut random = Rng::with_seed(1);
    for _ in 0..1500 {
        let shape = random_shape(&mut random);
        let buffer = random_source(&mut random, &shape)
            .broadcast_to(&shape)
            .unwrap();
        let expected = by_index(&buffer, &shape);

        // Some by `next`, and the rest by `fold`.
        let mut elements = buffer.iter::<i32>().unwrap();
        let taken = random.usize(..=expected.len() + 1);
        let mut seen: Vec<_> = (0..taken).filter_map(|_| elements.next()).collect();
        assert_eq!(elements.len(), expected.len() - seen.len());
        elements.for_each(|value| seen.push(value));
        assert_eq!(seen, expected, "{buffer:?}");

        assert_eq!(buffer.to_vec::<i32>().unwrap(), expected);
        assert_eq!(buffer.copy().unwrap().as_slice::<i32>().unwrap(), expected);
        let fortran = Buffer::options().order(Order::F).copy(&buffer).unwrap();
        assert!(fortran.is_contiguous(Order::F) && by_index(&fortran, &shape) == expected);
    }
}

#[test]
fn zips_and_assignments_pair_the_right_elements() {
    let mut random = Rng::with_seed(2);
    let combine = |a: i32, b: i32| a * 10_000 + b;
    for _ in 0..1500 {
        let shape = random_shape(&mut random);
        let [a, b] = [(); 2].map(|()| random_source(&mut random, &shape));
        let expected = |a: &Buffer| -> Vec<_> {
            let pairs = by_index(a, &shape).into_iter().zip(by_index(&b, &shape));
            pairs.map(|(a, b)| combine(a, b)).collect()
        };
        assert_eq!(
            by_index(&a.zip_map(&b, combine).unwrap(), &shape),
            expected(&a),
            "{a:?} {b:?}"
        );

        let mut target = random_layout(&mut random, &shape);
        target.view_mut().unwrap().assign(&a).unwrap();
        target.view_mut().unwrap().zip_assign(&b, combine).unwrap();
        assert_eq!(
            by_index(&target, &shape),
            expected(&a),
            "{target:?} {a:?} {b:?}"
        );
    }
}

#[test]
fn a_zip_can_change_the_type_and_checks_its_arguments() {
    let halves = counting(&[3]).zip_map(BufferRef::scalar(&2_u8), |a: i32, b: u8| {
        f64::from(a) / f64::from(b)
    });
    assert_eq!(halves.unwrap().as_slice::<f64>().unwrap(), [0.0, 0.5, 1.0]);

    let (mut a, first) = (counting(&[2, 3]), |a: i32, _: i32| a);
    assert_error!(
        a.zip_map(&counting(&[2]), first),
        Broadcast { len: 2, target: 3 }
    );
    assert_error!(
        a.zip_map(BufferRef::scalar(&1.0), first),
        WrongType {
            actual: DType::Float64
        }
    );
    let mut view = a.view_mut().unwrap();
    assert_error!(
        view.zip_assign(&counting(&[2]), first),
        Broadcast { len: 2, target: 3 }
    );
    assert_error!(
        view.zip_assign(&counting(&[3]), |a: u8, _: i32| a),
        WrongType {
            requested: DType::UInt8
        }
    );

    let deepest = counting(&[1; MAX_DIMS]).zip_map(&counting(&[2]), |_: i32, b: i32| b);
    assert_eq!(deepest.unwrap().to_vec::<i32>().unwrap(), [0, 1]);
}
