//! Writes the pprof format: `perftools.profiles.Profile` as a protocol buffer, gzipped.
//!
//! **Not part of ndalloc's interface**: it may change in any release.

use flate2::{Compression, write::GzEncoder};
use std::collections::HashMap;
use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

/// One line of one function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// As it is to be shown. A mangled C++ name is left for `pprof` to demangle.
    pub function: String,
    /// Empty if unknown.
    pub file: String,
    /// 0 if unknown.
    pub line: u32,
}

/// The numbers of the fields of `Profile`. Those of the smaller messages count from 1, in order.
mod field {
    pub const SAMPLE_TYPE: u8 = 1;
    pub const SAMPLE: u8 = 2;
    pub const MAPPING: u8 = 3;
    pub const LOCATION: u8 = 4;
    pub const FUNCTION: u8 = 5;
    pub const STRING_TABLE: u8 = 6;
    pub const TIME_NANOS: u8 = 9;
    pub const PERIOD_TYPE: u8 = 11;
    pub const PERIOD: u8 = 12;
    #[cfg(feature = "internal")]
    pub const COMMENT: u8 = 13;
    pub const DEFAULT_SAMPLE_TYPE: u8 = 14;
}

/// All code lies in one mapping, which tells `pprof` that the names are already resolved.
const MAPPING_ID: u64 = 1;

/// A profile in the making. Fields may come in any order, so each is written when it is first needed.
pub struct Writer {
    profile: Message,
    strings: HashMap<String, u64>,
    functions: HashMap<(u64, u64), u64>,
    locations: HashMap<(u64, u32), u64>,
}

impl Writer {
    /// `columns` has the name and unit of each of a sample's values; `shown` names the default one.
    pub fn new(columns: &[(&str, &str)], shown: &str) -> Self {
        let mut writer = Self {
            profile: Message::default(),
            strings: HashMap::new(),
            functions: HashMap::new(),
            locations: HashMap::new(),
        };
        // The format requires the empty string at index 0.
        writer.string("");
        for (name, unit) in columns {
            writer.value_type(field::SAMPLE_TYPE, name, unit);
        }
        let shown = writer.string(shown);
        writer.profile.number(field::DEFAULT_SAMPLE_TYPE, shown);
        if crate::os::HAS_DATE {
            let now = SystemTime::now().duration_since(UNIX_EPOCH);
            let now = now.unwrap_or_default().as_nanos() as u64;
            writer.profile.number(field::TIME_NANOS, now);
        }

        let program = std::env::current_exe().unwrap_or_default();
        let program = writer.string(&program.to_string_lossy());
        // Fields 7 to 9 say that it has functions, files and lines.
        let mapping = [(1, MAPPING_ID), (5, program), (7, 1), (8, 1), (9, 1)];
        writer
            .profile
            .bytes(field::MAPPING, &Message::of(mapping).0);
        writer
    }

    /// Notes that there was a sample in every `bytes`, on average. The values must be scaled already.
    pub fn set_interval(&mut self, bytes: usize) {
        self.value_type(field::PERIOD_TYPE, "space", "bytes");
        self.profile.number(field::PERIOD, bytes as u64);
    }

    /// Adds a sample: its frames, innermost first, and a value for each column.
    #[cfg(feature = "internal")]
    pub fn add(&mut self, frames: &[Frame], values: &[i64]) {
        self.add_labelled(frames, values, &[]);
    }

    /// Like [`Writer::add`], with labels: pairs of a key and a value, by which `pprof` can filter.
    pub fn add_labelled(&mut self, frames: &[Frame], values: &[i64], labels: &[(&str, &str)]) {
        let locations = frames.iter().map(|frame| (1, self.location(frame)));
        let values = values.iter().map(|&value| (2, value as u64));
        let mut sample = Message::of(locations.chain(values));
        for (key, value) in labels {
            let label = Message::of([(1, self.string(key)), (2, self.string(value))]);
            sample.bytes(3, &label.0);
        }
        self.profile.bytes(field::SAMPLE, &sample.0);
    }

    /// Adds a remark, which `pprof` prints above its reports.
    #[cfg(feature = "internal")]
    pub fn comment(&mut self, text: &str) {
        let text = self.string(text);
        self.profile.number(field::COMMENT, text);
    }

    /// The contents of a `.pb.gz` file.
    pub fn finish(self) -> Vec<u8> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        let written = gzip.write_all(&self.profile.0).and_then(|()| gzip.finish());
        written.expect("writing to a vector cannot fail")
    }

    fn value_type(&mut self, field: u8, name: &str, unit: &str) {
        let message = Message::of([(1, self.string(name)), (2, self.string(unit))]);
        self.profile.bytes(field, &message.0);
    }

    fn string(&mut self, text: &str) -> u64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.strings.len() as u64;
        self.strings.insert(text.into(), index);
        self.profile.bytes(field::STRING_TABLE, text.as_bytes());
        index
    }

    fn function(&mut self, frame: &Frame) -> u64 {
        let (name, file) = (self.string(&frame.function), self.string(&frame.file));
        // If the name equals the system name, `pprof` tries to demangle it, which would reduce
        // Python's `<module>` to nothing.
        let is_mangled = frame.function.starts_with("_Z");
        let system_name = if is_mangled { name } else { 0 };
        let id = self.functions.len() as u64 + 1;
        *self.functions.entry((name, file)).or_insert_with(|| {
            let function = Message::of([(1, id), (2, name), (3, system_name), (4, file)]);
            self.profile.bytes(field::FUNCTION, &function.0);
            id
        })
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        let function = self.function(frame);
        let id = self.locations.len() as u64 + 1;
        let entry = self.locations.entry((function, frame.line));
        *entry.or_insert_with(|| {
            let mut location = Message::of([(1, id), (2, MAPPING_ID)]);
            location.bytes(4, &Message::of([(1, function), (2, frame.line.into())]).0);
            self.profile.bytes(field::LOCATION, &location.0);
            id
        })
    }
}

/// An encoded protocol buffer. The format needs only two kinds of field, with numbers below 16.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn of(numbers: impl IntoIterator<Item = (u8, u64)>) -> Self {
        let mut message = Self::default();
        for (field, value) in numbers {
            message.number(field, value);
        }
        message
    }

    fn number(&mut self, field: u8, value: u64) {
        self.0.push(field << 3);
        self.varint(value);
    }

    fn bytes(&mut self, field: u8, bytes: &[u8]) {
        self.0.push(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}
