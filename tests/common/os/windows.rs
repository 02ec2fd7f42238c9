//! What Windows says of this process.

use windows_sys::Win32::Foundation::CloseHandle;
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First, Thread32Next,
};

pub fn resident() -> usize {
    memory_stats::memory_stats().unwrap().physical_mem
}

pub fn threads() -> usize {
    let mut thread = THREADENTRY32 {
        dwSize: size_of::<THREADENTRY32>() as u32,
        ..Default::default()
    };
    let mut count = 0;
    // SAFETY: the calls write only `thread`, and the snapshot is closed once.
    unsafe {
        let snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
        let mut found = Thread32First(snapshot, &mut thread);
        while found != 0 {
            count += usize::from(thread.th32OwnerProcessID == std::process::id());
            found = Thread32Next(snapshot, &mut thread);
        }
        CloseHandle(snapshot);
    }
    count
}
