//! Reading, copying and combining elements. On large arrays `ndarray` has a fixed rank, its fastest form.

use crate::{Group, Peer, hide};
use ndalloc::array::{Buffer, Element, Slice};
use ndarray::{Array, Array1, Array2, Array3, Dimension, s};
use std::hint::black_box;

/// The same elements on both sides.
pub fn pair<T: Element + From<u8>, D: Dimension>(shape: &[usize]) -> (Buffer, Array<T, D>) {
    let values: Vec<T> = (0..shape.iter().product())
        .map(|n: usize| T::from(n as u8))
        .collect();
    let buffer = Buffer::from_slice(shape, &values).unwrap();
    (
        buffer,
        Array::from_shape_vec(shape, values)
            .unwrap()
            .into_dimensionality()
            .unwrap(),
    )
}

fn add(a: f32, b: f32) -> f32 {
    a + b
}

/// Adds up in a `for` loop, which calls `next` where `fold` does not.
fn sum_in_loop(values: impl Iterator<Item = i32>) -> i32 {
    let mut sum = 0_i32;
    for value in values {
        sum = sum.wrapping_add(value);
    }
    sum
}

fn iterate(group: &Group, size: &str, shape: [usize; 2]) {
    let (buffer, peer): (_, Array2<i32>) = pair(&shape);
    let mirrored = buffer.slice(&[Slice::ALL, Slice::ALL.step(-1)]).unwrap();
    for (layout, buffer, peer) in [
        ("contiguous", buffer.clone(), peer.view()),
        (
            "cropped",
            buffer.slice(&[Slice::ALL, (1..).into()]).unwrap(),
            peer.slice(s![.., 1..]),
        ),
        ("mirrored", mirrored, peer.slice(s![.., ..;-1])),
        ("transposed", buffer.transpose().unwrap(), peer.t()),
    ] {
        let ours = || black_box(&buffer).iter::<i32>().unwrap();
        let other = || black_box(&peer).iter().copied();
        group.compare(
            &format!("fold/{layout}/{size}"),
            || ours().fold(0, i32::wrapping_add),
            || other().fold(0, i32::wrapping_add),
        );
        group.compare(
            &format!("for/{layout}/{size}"),
            || sum_in_loop(ours()),
            || sum_in_loop(other()),
        );
        group.compare(
            &format!("copy/{layout}/{size}"),
            || black_box(&buffer).copy().unwrap(),
            || black_box(&peer).as_standard_layout().into_owned(),
        );
    }
}

fn combine(group: &Group, size: &str, [rows, columns]: [usize; 2]) {
    let (mut matrix, mut peer): (_, Array2<f32>) = pair(&[rows, columns]);
    let (row, peer_row): (_, Array1<f32>) = pair(&[columns]);
    for (name, shape) in [
        ("same", [rows, columns]),
        ("row", [1, columns]),
        ("column", [rows, 1]),
    ] {
        let (other, peer_other): (_, Array2<f32>) = pair(&shape);
        group.compare(
            &format!("add/{name}/{size}"),
            || black_box(&matrix).zip_map(&other, add).unwrap(),
            || black_box(&peer) + &peer_other,
        );
    }
    group.compare(
        &format!("add/by-iterators/{size}"),
        || {
            let rows = row.broadcast_to(matrix.shape()).unwrap();
            let pairs = matrix
                .iter::<f32>()
                .unwrap()
                .zip(rows.iter::<f32>().unwrap());
            pairs.map(|(a, b)| a + b).collect::<Vec<_>>()
        },
        || {
            let rows = peer_row.broadcast(peer.dim()).unwrap();
            peer.iter()
                .zip(rows)
                .map(|(a, b)| a + b)
                .collect::<Vec<_>>()
        },
    );
    group.compare(
        &format!("add/in-place/{size}"),
        || matrix.view_mut().unwrap().zip_assign(&row, add).unwrap(),
        || peer += &peer_row,
    );
    group.compare(
        &format!("assign/row/{size}"),
        || matrix.view_mut().unwrap().assign(&row).unwrap(),
        || peer.assign(&peer_row),
    );
    group.compare(
        &format!("fill/cropped/{size}"),
        || {
            matrix
                .slice_mut(&[Slice::ALL, (1..).into()])
                .unwrap()
                .fill(1_f32)
                .unwrap()
        },
        || peer.slice_mut(s![.., 1..]).fill(1.0),
    );
    group.compare(
        &format!("iter-mut/{size}"),
        || {
            matrix
                .iter_mut::<f32>()
                .unwrap()
                .for_each(|value| *value += 1.0)
        },
        || peer.iter_mut().for_each(|value| *value += 1.0),
    );
    group.compare(
        &format!("full/{size}"),
        || Buffer::full(hide(&[rows, columns]), 1_f32).unwrap(),
        || Array2::from_elem(black_box((rows, columns)), 1_f32),
    );
}

fn reorder<T: Element + From<u8>>(group: &Group, name: &str, shape: [usize; 3], axes: [usize; 3]) {
    let (image, peer): (_, Array3<T>) = pair(&shape);
    group.compare(
        name,
        || image.permute(&axes).unwrap().copy().unwrap(),
        || {
            peer.view()
                .permuted_axes(axes)
                .as_standard_layout()
                .into_owned()
        },
    );
}

/// Calls whose time is mostly overhead. Both sides have a dynamic rank.
fn tiny(group: &Group) {
    let (mut buffer, peer) = pair::<f64, ndarray::IxDyn>(&[4, 4]);
    let mut peer = Peer::from(peer);
    group.compare(
        "get",
        || black_box(&buffer).get::<f64>(hide(&[2, 3])).unwrap(),
        || black_box(&peer)[hide(&[2, 3])],
    );
    group.compare(
        "slice",
        || {
            black_box(&buffer)
                .slice(black_box(&[(1..3).into(), Slice::ALL.step(2)]))
                .unwrap()
        },
        || {
            black_box(&peer)
                .clone()
                .slice_move(black_box(s![1..3, ..;2]))
        },
    );
    group.compare(
        "broadcast",
        || black_box(&buffer).broadcast_to(hide(&[2, 4, 4])).unwrap(),
        || black_box(&peer).broadcast(hide(&[2, 4, 4])).unwrap(),
    );
    group.compare(
        "sum/16",
        || black_box(&buffer).iter::<f64>().unwrap().sum::<f64>(),
        || black_box(&peer).iter().sum::<f64>(),
    );
    group.compare(
        "copy/16",
        || black_box(&buffer).copy().unwrap(),
        || black_box(&peer).to_owned(),
    );
    group.compare(
        "add/16",
        || {
            black_box(&buffer)
                .zip_map(&buffer, |a: f64, b: f64| a + b)
                .unwrap()
        },
        || black_box(&peer) + &peer,
    );
    group.compare(
        "fill/8",
        || {
            black_box(&mut buffer)
                .slice_mut(&[Slice::ALL.step(2)])
                .unwrap()
                .fill(1.0)
                .unwrap()
        },
        || black_box(&mut peer).slice_mut(s![..;2, ..]).fill(1.0),
    );
}

pub fn run() {
    let group = Group("elements");
    for (size, shape) in [
        ("60k", [200, 300]),
        ("4m", [2048, 2048]),
        ("narrow", [100_000, 3]),
    ] {
        iterate(&group, size, shape);
        combine(&group, size, shape);
    }
    reorder::<u8>(&group, "hwc-to-chw/u8", [1080, 1920, 3], [2, 0, 1]);
    reorder::<f32>(&group, "hwc-to-chw/f32", [224, 224, 3], [2, 0, 1]);
    reorder::<u8>(&group, "chw-to-hwc/u8", [3, 1080, 1920], [1, 2, 0]);
    reorder::<f32>(&group, "chw-to-hwc/f32", [3, 224, 224], [1, 2, 0]);
    tiny(&group);
}
