//! Holds the headers in `ffi/c/include` to the Rust side. Each test states what Rust knows as C, after
//! all the headers, and the C compiler says where they differ.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use ndalloc::array::{DType, Direction, INFER, MAX_DIMS, NEW_AXIS};
use ndalloc_abi::types::*;
use ndalloc_abi::{ABI_VERSION, code, flag};

/// A type that C can name.
trait CType {
    fn spelling() -> String;
}

macro_rules! spell {
    ($($type:ty = $spelling:literal,)*) => {$(
        impl CType for $type {
            fn spelling() -> String {
                $spelling.into()
            }
        }
    )*};
}

spell! {
    () = "void",
    c_void = "void",
    bool = "bool",
    c_char = "char",
    c_int = "int",
    u32 = "uint32_t",
    u64 = "uint64_t",
    isize = "ptrdiff_t",
    usize = "size_t",
    Stats = "ndalloc_stats",
    ThreadStats = "ndalloc_thread_stats",
    SizeStats = "ndalloc_size_stats",
    RawHeap = "ndalloc_heap",
    Callback = "__typeof__(void (*)(void *))",
    RawHandler = "ndalloc_handler",
    RawDriver = "ndalloc_driver",
    HandlerRef = "ndalloc_handler_ref",
    RawBuffer = "ndalloc_buffer",
    RawSlice = "ndalloc_slice",
    ScalarHeader = "ndalloc_scalar_room",
    DLManagedTensor = "struct DLManagedTensor",
    DLManagedTensorVersioned = "struct DLManagedTensorVersioned",
}

impl<T: CType> CType for *mut T {
    fn spelling() -> String {
        format!("{} *", T::spelling())
    }
}

impl<T: CType> CType for *const T {
    fn spelling() -> String {
        format!("{} const *", T::spelling())
    }
}

/// The compiler's complaints about `code`, if it has any.
fn compile(code: &str) -> Result<(), String> {
    let mut compiler = Command::new("cc");
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../c/include")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "h") {
            compiler.arg("-include").arg(path);
        }
    }
    compiler.args(["-std=gnu11", "-fsyntax-only", "-Werror", "-x", "c", "-"]);
    let mut child = compiler
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(code.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    if output.status.success() {
        return Ok(());
    }
    Err(String::from_utf8_lossy(&output.stderr).into_owned())
}

#[track_caller]
fn assert_in_c(claims: impl IntoIterator<Item = String>) {
    let mut code = String::new();
    for claim in claims {
        writeln!(code, "_Static_assert({claim}, \"Rust disagrees\");").unwrap();
    }
    compile(&code).unwrap_or_else(|complaints| panic!("{complaints}"));
}

fn has_type(expression: &str, spelling: &str) -> String {
    format!("__builtin_types_compatible_p(__typeof__({expression}), {spelling})")
}

fn function<Result: CType>(arguments: &[String]) -> String {
    let arguments = if arguments.is_empty() {
        "void".into()
    } else {
        arguments.join(", ")
    };
    format!("{} ({arguments})", Result::spelling())
}

#[test]
fn functions_have_the_same_signatures() {
    macro_rules! claims {
        ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
            [$({
                #[allow(unused_parens, reason = "with no result, they are the unit type")]
                let signature = function::<($($result)?)>(&[$(<$type>::spelling()),*]);
                has_type(stringify!($name), &signature)
            }),*]
        };
    }
    assert_in_c(ndalloc_abi::with_functions!(claims));
}

fn size_of_field<T, Field>(_: fn(&T) -> &Field) -> usize {
    size_of::<Field>()
}

/// Claims that a struct has the same size and alignment in C, and each field the same place and size.
/// In C the fields lie in the member that `$within` names, if it is not empty.
macro_rules! layout {
    ($type:ty, $within:literal $(, $field:ident)*) => {{
        let name = <$type>::spelling();
        [
            format!("sizeof({name}) == {}", size_of::<$type>()),
            format!("_Alignof({name}) == {}", align_of::<$type>()),
            $(format!(
                "offsetof({name}, {field}) == {} && sizeof((({name} *)0)->{field}) == {}",
                offset_of!($type, $field),
                size_of_field(|value: &$type| &value.$field),
                field = concat!($within, stringify!($field)),
            )),*
        ]
    }};
}

#[test]
fn structs_have_the_same_layouts() {
    assert_in_c(layout!(
        Stats,
        "",
        live_bytes,
        cached_bytes,
        peak_live_bytes,
        metadata_bytes,
        mapped_bytes,
        pinned_bytes
    ));
    assert_in_c(layout!(ThreadStats, "", allocated_bytes, freed_bytes));
    assert_in_c(layout!(SizeStats, "", size, live_bytes, free_bytes));
    assert_in_c(layout!(RawHandler, "", name, version));
    assert_in_c(layout!(
        RawHandler,
        "allocator.",
        ctx,
        malloc,
        calloc,
        realloc,
        free
    ));
    assert_in_c(layout!(RawDriver, "", ctx, zero, copy));
    assert_in_c(layout!(RawSlice, "", start, stop, step));
    assert_in_c(layout!(ScalarHeader, ""));
}

#[test]
fn constants_have_the_same_values() {
    macro_rules! values {
        ($($name:ident = $value:expr,)*) => {
            [$(format!("(size_t)NDALLOC_{} == {}u", stringify!($name), $value as usize)),*]
        };
    }
    assert_in_c(values! {
        ABI_VERSION = ABI_VERSION,
        ERROR_NONE = code::NONE,
        ERROR_NO_MEMORY = code::NO_MEMORY,
        ERROR_INVALID = code::INVALID,
        ERROR_NEEDS_COPY = code::NEEDS_COPY,
        ERROR_UNSUPPORTED = code::UNSUPPORTED,
        ERROR_DEVICE = code::DEVICE,
        COPY_TO_DEVICE = Direction::ToDevice,
        COPY_TO_HOST = Direction::ToHost,
        COPY_ON_DEVICE = Direction::OnDevice,
        BUFFER_NOT_ON_HOST = flag::NOT_ON_HOST,
        BUFFER_READ_ONLY = flag::READ_ONLY,
        BUFFER_C_ORDER = flag::C_ORDER,
        BUFFER_F_ORDER = flag::F_ORDER,
        BUFFER_SHARED = flag::SHARED,
        BUFFER_ZEROED = flag::ZEROED,
        MAX_DIMS = MAX_DIMS,
        NEW_AXIS = NEW_AXIS,
        INFER = INFER,
        OPEN = RawSlice::OPEN,
        INDEX = RawSlice::INDEX,
    });
    let claim = |&dtype: &DType| {
        format!(
            "NDALLOC_{} == {}",
            dtype.to_string().to_uppercase(),
            dtype as u8
        )
    };
    assert_in_c(DType::ALL.iter().map(claim));
}

#[test]
#[should_panic(expected = "Rust disagrees")]
fn a_wrong_signature_is_caught() {
    assert_in_c([has_type(
        "ndalloc_malloc",
        &function::<*mut c_void>(&[u32::spelling()]),
    )]);
}
