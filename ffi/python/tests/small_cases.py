"""Seeded random calls of NumPy on small arrays, and all that a program could see of their results.

Each family is a function that takes a `Maker`, and returns a function and its arguments.
"""

import math
import operator
import random
import warnings

import numpy as np

USUAL = "dddddddffll?"
ALL = "?bBhHiIlLqQefdgFDG"
FLOATS = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 1e-310, 1e-40, 1e39, 1e308, math.inf, -math.inf, math.nan]
INTS = [
    0,
    1,
    -1,
    2,
    3,
    127,
    128,
    255,
    256,
    -129,
    2**31,
    2**53 + 1,
    2**63 - 1,
    -(2**63),
    2**63,
    2**70,
]
UFUNCS = sorted(
    {
        f
        for f in vars(np._core.umath).values()
        if isinstance(f, np.ufunc) and f.ntypes and not f.signature
    },
    key=lambda f: f.__name__,
)


class Subclass(np.ndarray):
    pass


class Length(np.float64):
    pass


class Maker(random.Random):
    """Makes operands. With `is_plain`, only those that ordinary programs use."""

    def __new__(cls, *_):
        """Python 3.10 would pass the arguments on."""
        return super().__new__(cls)

    def __init__(self, seed, is_plain=False):
        super().__init__(seed)
        self.is_plain = is_plain
        self.is_awkward = self.rarely(3)

    def rarely(self, odds):
        return not self.is_plain and self.randrange(odds) == 0

    def dtype(self):
        if self.rarely(60):
            return np.dtype(self.choice([">f8", "O", "m8[s]", np.dtype("d", metadata={"a": 1})]))
        return np.dtype("d" if self.is_plain else self.choice(ALL if self.rarely(3) else USUAL))

    def shape(self, ranks=(0, 1, 1, 1, 2, 2, 2, 3, 4)):
        rank = 5 if self.rarely(80) else self.choice(ranks)
        lengths = [3, 3, 4, 5] if self.is_plain else [1, 1, 2, 2, 3, 3, 3, 4, 5, 9]
        if rank <= 2 and self.rarely(4):
            lengths = [0, 1, 8, 17, 33, 130] if rank == 2 else [0, 8, 17, 33, 130, 600, 5000]
        return tuple(self.choice(lengths) for _ in range(rank))

    def values(self, count, dtype):
        source = np.random.default_rng(self.getrandbits(32))
        values = source.uniform(0.1, 0.9, count) if self.is_plain else source.normal(0, 4, count)
        if self.is_awkward:
            places = source.random(count) < 0.4
            values[places] = source.choice([*FLOATS, -math.nan], count)[places]
        if dtype.kind == "c":
            return np.stack([values, source.permutation(values)], axis=1).view("D")[:, 0]
        if dtype.kind in "iu" and self.is_awkward:
            limits = np.iinfo(dtype)
            return source.choice(np.array([limits.min, limits.max, 0, 1, 2], dtype), count)
        return values > 0 if dtype.kind == "b" else values

    def array(self, shape=None, dtype=None):
        shape = self.shape() if shape is None else shape
        dtype = self.dtype() if dtype is None else np.dtype(dtype)
        axes = list(range(len(shape)))
        if self.rarely(4):
            self.shuffle(axes)
        steps = [self.choice([2, -1, -2, 3]) if self.rarely(8) else 1 for _ in shape]
        spare = [int(self.rarely(10)) for _ in shape]
        whole = [shape[a] * abs(s) + more for a, s, more in zip(axes, steps, spare, strict=True)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            array = self.values(math.prod(whole), dtype).reshape(whole).astype(dtype)
        if self.rarely(60) and not dtype.hasobject:
            array = np.frombuffer(bytearray(b"." + array.tobytes()), dtype, offset=1).reshape(whole)
        if whole != list(shape) or set(steps) - {1} or axes != sorted(axes):
            array = array[tuple(slice(None, None, step) for step in steps)]
            array = array[tuple(slice(shape[axis]) for axis in axes)].transpose(np.argsort(axes))
        if shape and array.size and self.rarely(40):
            array = np.broadcast_to(array[:1], shape)
        if self.rarely(50):
            array.flags.writeable = False
        return array.view(Subclass) if self.rarely(80) else array

    def scalar(self):
        if self.rarely(4):
            return self.array(())[()]
        if self.rarely(4):
            return self.choice(INTS) if self.is_awkward else self.randrange(-3, 9)
        if self.rarely(8):
            return self.choice([True, False, 1j, complex(math.inf, 2)])
        return self.choice(FLOATS) if self.is_awkward else self.uniform(0.1, 0.9)

    def lists(self, shape):
        if not shape:
            return self.scalar()
        if self.rarely(8):
            return self.array(shape)
        length = shape[0] + self.rarely(50)
        return self.choice([list, list, tuple])(self.lists(shape[1:]) for _ in range(length))

    def operand(self, shape, dtype=None):
        """Something that most often broadcasts to `shape`."""
        if self.randrange(5) == 0:
            return self.scalar()
        if self.randrange(3) == 0:
            shape = shape[self.randrange(len(shape) + 1) :]
            shape = tuple(1 if self.rarely(3) else length + self.rarely(40) for length in shape)
        if math.prod(shape) < 50 and self.rarely(15):
            return self.lists(shape)
        return self.array(shape, None if self.rarely(4) else dtype)

    def axis(self, rank):
        return self.randrange(-rank - self.rarely(20), rank + self.rarely(20)) if rank else 0

    def options(self, **choices):
        return {name: self.choice(values) for name, values in choices.items() if self.rarely(3)}

    def dtype_name(self):
        dtype = self.dtype()
        return self.choice([dtype, dtype.type, dtype.name, float, int, bool, complex, None])

    def index(self, shape):
        def integer(length):
            value = (
                self.randrange(-length - self.rarely(15), length + self.rarely(15)) if length else 0
            )
            return (
                self.choice([np.int64, np.int8, bool, float])(value % 100)
                if self.rarely(15)
                else value
            )

        def bound(length):
            if self.rarely(30):
                return self.choice([*INTS, 1.0, np.int32(1)])
            return self.choice([None, self.randrange(-length - 2, length + 3)])

        def part(length):
            if self.randrange(2):
                return integer(length)
            if self.is_plain:
                return slice(self.choice([None, 1]), self.choice([None, -1]))
            step = self.choice([1, 2, -1, -3, 0, 2**62]) if self.rarely(3) else None
            return slice(bound(length), bound(length), step)

        parts = [
            part(length)
            for length in (*shape, 2)[: self.randrange(len(shape) + 1) + self.rarely(20)]
        ]
        for extra in (None, None, ..., ...):
            if self.rarely(7):
                parts.insert(self.randrange(len(parts) + 1), extra)
        return parts[0] if len(parts) == 1 and self.randrange(4) else tuple(parts)

    def picker(self, shape):
        def integers(length, lengths):
            array = self.array(lengths, "i" if self.rarely(20) else "l")
            if array.flags.writeable:
                values = [
                    self.randrange(-length - self.rarely(99), length or 1)
                    for _ in range(array.size)
                ]
                array[...] = np.reshape(values, lengths)
            return array.tolist() if self.rarely(6) else array

        used = self.randint(1, min(len(shape), 2))
        if self.randrange(2):
            mask = self.array(shape[:used], "?")
            parts = [mask.tolist() if self.rarely(10) else mask]
        else:
            lengths = self.shape((1, 1, 1, 2))
            parts = [integers(length, () if self.rarely(5) else lengths) for length in shape[:used]]
        if self.rarely(5):
            parts.insert(
                self.randrange(len(parts) + 1), self.choice([slice(None), slice(None), None, ...])
            )
        return parts[0] if len(parts) == 1 else tuple(parts)


def survivable(ufunc, inputs):
    """Early NumPy 2 can crash when it compares an array with an `int` that does not fit."""
    compares = ufunc.types[0] == "??->?" and np.lib.NumpyVersion(np.__version__) < "2.3.0"
    return [x % 100 if compares and type(x) is int else x for x in inputs]


def ufuncs(make):
    plain = [
        np.add,
        np.multiply,
        np.sqrt,
        np.exp,
        np.less,
        np.maximum,
        np.arctan2,
        np._core.umath.clip,
    ]
    ufunc = make.choice(plain if make.is_plain else UFUNCS)
    shape, dtype = make.shape(), make.dtype()
    return ufunc, survivable(ufunc, [make.operand(shape, dtype) for _ in range(ufunc.nin)]), {}


def operators(make):
    names = "add sub mul truediv pow pow lt eq" + (
        "" if make.is_plain else " floordiv mod and_ lshift"
    )
    shape, dtype = make.shape((1, 1, 2, 2, 3)), make.dtype()
    operands = [make.array(shape, dtype), make.operand(shape, dtype)]
    make.shuffle(operands)
    name = make.choice(names.split())
    operands = survivable(np.less, operands) if name in ("lt", "eq") else operands
    return getattr(operator, name), operands, {}


def scalars(make):
    operands = [np.float64(make.values(1, np.dtype("d"))[0]), make.scalar()]
    if make.rarely(9):
        operands[1] = make.choice([Length(2), make.array(), [1.0], "text"])
    make.shuffle(operands)
    return make.choice([operator.add, operator.sub, operator.mul, operator.truediv]), operands, {}


def in_place(make):
    shape, dtype = make.shape((0, 1, 1, 1, 2, 2, 3)), make.dtype()
    target = make.array(shape, dtype)
    other = make.operand(shape, dtype)
    if shape and target.size and make.rarely(5):
        target, other = make.choice(
            [
                (target, target),
                (target[1:], target[:-1]),
                (target, target[::-1]),
                (target, target[0]),
                (target, target.T),
            ]
        )
    if make.randrange(2):
        return (
            make.choice(
                [operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow]
            ),
            [target, other],
            {},
        )
    ufunc = make.choice([np.add, np.sin] if make.is_plain else UFUNCS)
    inputs = survivable(ufunc, [other, *(make.operand(shape, dtype) for _ in range(ufunc.nin - 1))])
    if make.randrange(2):
        return ufunc, [*inputs, target], {}
    options = {"out": make.choice([(target,), None, ...]) if make.rarely(9) else target}
    return ufunc, inputs, options | make.options(casting=["unsafe", "no"], subok=[False])


def products(make):
    lengths = [3, 4, 5] if make.is_plain else [1, 2, 3, 3, 4, 7, 20, 33]
    stack, rows, inner, columns = (make.choice(lengths) for _ in range(4))
    dtype = make.dtype()
    one = make.array((stack, rows, inner)[-make.choice([1, 2, 2, 2 + make.rarely(2)]) :], dtype)
    shape = make.choice([(inner,), (inner + make.rarely(30), columns)])
    other = make.array(
        (stack, inner, columns) if make.rarely(9) else shape, None if make.rarely(5) else dtype
    )
    if make.rarely(9):
        other = make.choice([one.T, other.tolist(), make.scalar()])
    return make.choice([operator.matmul, np.dot, np.ndarray.dot]), [one, other], {}


def linear_algebra(make):
    size = make.randint(2, 5)
    matrix = make.array((make.randint(1, 3), size, size)[not make.rarely(4) :])
    if make.rarely(6):
        matrix = np.ones_like(matrix)
    if make.randrange(2):
        return (
            make.choice(
                [np.linalg.inv, np.linalg.det, np.linalg.norm]
                + [np.linalg.cholesky] * (not make.is_plain)
            ),
            [matrix],
            {},
        )
    return (
        make.choice([np.linalg.solve, np.vecdot]),
        [matrix, make.array((size,) * make.randint(1, 2))],
        {},
    )


def reductions(make):
    array = make.array(make.shape((1, 1, 2, 2, 3)))
    options = {"axis": make.choice([None, make.axis(array.ndim)])} if make.randrange(3) else {}
    if make.rarely(12):
        options = {"axis": tuple(make.axis(array.ndim) for _ in range(make.randrange(3)))}
    name = make.choice(
        ["sum", "sum", "prod", "max", "min", "any", "all", "mean", "std", "argmax", "argmin"]
    )
    if name.startswith("arg") and make.is_plain:
        options = {}
    options |= make.options(keepdims=[True, False])
    if make.rarely(3):
        extra = (
            make.options(dtype=[make.dtype_name()], initial=[1], where=[True, False])
            if make.rarely(3)
            else {}
        )
        ufunc = make.choice([ufunc for ufunc in UFUNCS if ufunc.nin == 2])
        return ufunc.reduce, [array.tolist() if make.rarely(9) else array], options | extra
    return getattr(make.choice([np, np.ndarray]), name), [array], options


def unfilled(function):
    """The items of `empty` may be anything."""

    def call(*arguments, **options):
        array = function(*arguments, **options)
        array[...] = 1
        return array

    return call


def shapes(make):
    shape = make.shape()
    if len(shape) == 1 and make.randrange(2):
        shape = make.choice([-1, 2**62, 2.0, True, np.int8(3)]) if make.rarely(5) else shape[0]
    elif make.rarely(5):
        shape = list(shape)
    options = make.options(dtype=[make.dtype_name()], order=["C", "F", "K", None])
    if make.rarely(9):
        return np.arange, [make.randrange(-3, 9) for _ in range(make.randint(1, 3))], {}
    if make.randrange(3) == 0:
        return (
            make.choice([unfilled(np.empty_like), np.zeros_like, np.ones_like]),
            [make.array()],
            options,
        )
    if make.rarely(5):
        return np.full, [shape, make.scalar()], options
    return make.choice([unfilled(np.empty), np.zeros, np.ones]), [shape], options


def conversions(make):
    shape = make.shape((0, 1, 1, 2, 2, 3))
    source = (
        make.lists(shape) if math.prod(shape) < 200 and make.randrange(2) else make.array(shape)
    )
    options = make.options(dtype=[make.dtype_name()])
    function = make.choice(
        [np.array, np.array, np.asarray, np.asanyarray]
        + [np.ascontiguousarray] * (not make.is_plain)
    )
    if make.rarely(3):
        options |= make.options(
            order=["C", "F", "K", "A", None],
            copy=[True, False, None],
            ndmin=[0, 1, 2],
            subok=[True],
        )
    return function, [source], options


def methods(make):
    array = make.array()
    name = make.choice(
        ["copy", "astype", "ravel", "flatten", "reshape", "transpose", "T", "fill", "unpack"]
    )
    orders = ["C", "F", "K", "A"]
    if name == "T":
        return operator.attrgetter("T"), [array], {}
    if name == "unpack":
        return list, [make.array(make.shape((1, 2)))], {}
    arguments, options = [], {} if name in ("transpose", "fill") else make.options(order=orders)
    if name == "astype":
        arguments, options = (
            [make.dtype_name() or float],
            options | make.options(copy=[True, False]),
        )
    elif name == "transpose" and array.ndim and make.randrange(2):
        axes = make.sample(range(array.ndim), array.ndim)
        axes[0] += make.choice([-array.ndim, 1]) if make.rarely(4) else 0
        arguments = make.choice([axes, [axes], [None]])
    elif name == "fill":
        arguments = [make.scalar()]
    elif name == "reshape":
        shape = [*array.shape, 1][: array.ndim + (array.ndim < 4)]
        make.shuffle(shape)
        shape = make.choice(
            [shape, [-1], [-1, *shape[1:]], [array.size + make.rarely(4)], array.shape or [1]]
        )
        arguments = make.choice([shape, [tuple(shape)]])
    return getattr(np.ndarray, name), [array, *arguments], options


def indexing(make):
    array = make.array()
    return operator.getitem, [array, make.index(array.shape)], {}


def picking(make):
    array = make.array(make.shape((1, 1, 2, 2, 3)))
    return operator.getitem, [array, make.picker(array.shape)], {}


def assignments(make):
    array = make.array(make.shape((1, 1, 2, 2, 3)))
    index = (
        make.index(array.shape) if make.is_plain or make.randrange(3) else make.picker(array.shape)
    )
    try:
        shape = np.shape(array[index])
        value = (
            array[make.index(array.shape)] if make.rarely(8) else make.operand(shape, array.dtype)
        )
    except (IndexError, TypeError, ValueError):
        shape, value = array.shape, make.scalar()
    if not shape and make.is_plain:
        value = make.scalar()
    if make.rarely(6):
        return (
            np.copyto,
            [array, make.operand(array.shape)],
            make.options(casting=["unsafe", "safe"]),
        )
    return operator.setitem, [array, index, value], {}


def functions(make):
    """Functions that are written in Python, and so are reached only through what they call."""
    shape, dtype = make.shape((1, 1, 2)), make.dtype()
    names = "clip outer cross diff cumsum sort roll kron isclose atleast_2d trace roots flip"
    function = getattr(
        np, make.choice(["clip", "outer", "diff"] if make.is_plain else names.split())
    )
    count = {np.clip: 3, np.outer: 2, np.cross: 2, np.kron: 2, np.isclose: 2}.get(function, 1)
    count += make.choice([-1, 1]) * make.rarely(12)
    shape = shape[:1] if math.prod(shape) > 99 else shape
    shape = (3,) if math.prod(shape) > 99 or function is np.cross else shape
    return (
        function,
        [make.array(shape, dtype), *(make.operand(shape, dtype) for _ in range(count - 1))][:count],
        {},
    )


def combinations(make):
    shape, dtype = make.shape((1, 1, 2, 2, 3)), make.dtype()
    if make.randrange(2):
        mask = make.operand(shape) if make.rarely(5) else make.array(shape, "?")
        return np.where, [mask, make.operand(shape, dtype), make.operand(shape, dtype)], {}
    axis = make.axis(len(shape))
    function = make.choice([np.concatenate, np.concatenate, np.stack, np.vstack, np.hstack])
    parts = []
    for _ in range(make.randint(1, 4)):
        lengths = [
            make.randrange(4) if make.rarely(2) and place == axis else length
            for place, length in enumerate(shape)
        ]
        parts.append(
            make.operand(shape)
            if make.rarely(12)
            else make.array(tuple(lengths), None if make.rarely(4) else dtype)
        )
    options = (
        {"axis": None if make.rarely(20) else axis}
        if function in (np.concatenate, np.stack)
        else {}
    )
    return function, [parts[0] if make.rarely(20) else parts], options


FAMILIES = [
    ufuncs, operators, scalars, in_place, products, linear_algebra, reductions, shapes, conversions,
    methods, indexing, picking, assignments, combinations, functions,
]  # fmt: skip


def describe(value, arguments=()):
    """All that a program can see of `value`, and how it is related to the arguments."""
    if isinstance(value, list | tuple):
        return type(value), [describe(item, arguments) for item in value]
    if not isinstance(value, np.ndarray | np.generic):
        return type(value), repr(value)
    # A long double has padding, and an object is an address.
    items = repr(value.tolist()) if value.dtype.char in "gGO" else value.tobytes()
    seen = [
        type(value),
        value.dtype.char,
        value.dtype.str,
        value.dtype.isbuiltin,
        value.dtype.metadata,
        items,
    ]
    if isinstance(value, np.ndarray):
        seen += [value.shape, value.strides, value.flags.num, type(value.base)]
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                is_view = value.base is not None and (
                    value.base is argument or value.base is argument.base
                )
                offset = is_view and value.ctypes.data - argument.ctypes.data
                seen.append((value is argument, value.base is argument, is_view, offset))
    return seen


def observe(case, errors, around):
    """Call through `around`. Return the result or error, the warnings, and the arguments."""
    function, arguments, options = case
    everything = [*arguments, *options.values()]
    with warnings.catch_warnings(record=True) as caught, np.errstate(all=errors):
        warnings.simplefilter("always")
        try:
            outcome = around(lambda: function(*arguments, **options))
        except Exception as error:
            outcome = type(error), str(error)
            # When this loop fails, NumPy may copy an unfilled buffer to the output.
            if "negative integer powers" in str(error):
                everything = []
    warned = [(one.category, str(one.message), one.filename, one.lineno) for one in caught]
    return describe(outcome, everything), warned, describe(everything)
