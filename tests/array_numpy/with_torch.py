"""Buffers pass to and from PyTorch by DLPack. `tests/matrix torch` runs it."""

import numpy as np
import pytest
import torch
from bridge import DTYPES, Buffer, lib
from test_exchange import Producer, from_producer

CPU, PINNED = 1, 3
# With the codes of ndalloc.h.
SMALL_FLOATS = {
    torch.bfloat16: 16,
    torch.float8_e4m3fn: 20,
    torch.float8_e4m3fnuz: 21,
    torch.float8_e5m2: 22,
    torch.float8_e5m2fnuz: 23,
    torch.float8_e8m0fnu: 24,
}


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_small_floats_cross_both_ways_with_no_copy(dtype):
    tensor = torch.tensor([[1.0, 2, 4], [8, 16, 32]]).to(dtype)
    before = lib.live_bytes()
    buffer = from_producer(tensor, legacy=False)
    assert buffer.info.dtype == SMALL_FLOATS[dtype]

    turned = Buffer(lib.permute(buffer.pointer, [1, 0]))
    back = torch.from_dlpack(Producer(turned, legacy=False))
    copy = torch.from_dlpack(Producer(Buffer(lib.copy(turned.pointer)), legacy=False))
    assert back.data_ptr() == tensor.data_ptr() != copy.data_ptr()
    del tensor, buffer, turned
    assert back.dtype == copy.dtype == dtype
    assert back.float().tolist() == copy.float().tolist() == [[1, 8], [2, 16], [4, 32]]
    del back, copy
    assert lib.live_bytes() == before


@pytest.mark.parametrize("legacy", [False, True])
def test_pytorch_computes_in_our_bfloat16(legacy):
    bits = Buffer(lib.zeros(DTYPES.index(np.uint16), [3]))
    floats = Buffer(lib.view_as(bits.pointer, SMALL_FLOATS[torch.bfloat16]))
    torch.from_dlpack(Producer(floats, legacy)).add_(1)
    assert np.asarray(bits).tolist() == [0x3F80] * 3


def test_a_pinned_tensor_stays_pinned_and_goes_back_as_the_cpus():
    tensor = torch.arange(4, dtype=torch.bfloat16)
    ordinary = from_producer(tensor, legacy=False)
    # Without a GPU PyTorch cannot pin memory, so the tensor is only marked as pinned.
    marked = Producer(Buffer(lib.with_device(ordinary.pointer, PINNED)), legacy=False)
    pinned = from_producer(marked, legacy=False)
    assert pinned.info.device_type == PINNED

    # PyTorch refuses a capsule that says "pinned".
    back = torch.from_dlpack(Producer(Buffer(lib.with_device(pinned.pointer, CPU)), legacy=False))
    assert back.data_ptr() == tensor.data_ptr() and back.tolist() == [0, 1, 2, 3]
