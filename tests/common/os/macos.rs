//! What macOS says of this process.

fn task() -> libc::proc_taskinfo {
    let size = size_of::<libc::proc_taskinfo>() as i32;
    // SAFETY: zeros are a valid `proc_taskinfo`, and the call writes at most that.
    unsafe {
        let mut task = std::mem::zeroed();
        let place = std::ptr::from_mut::<libc::proc_taskinfo>(&mut task).cast();
        assert_eq!(
            libc::proc_pidinfo(libc::getpid(), libc::PROC_PIDTASKINFO, 0, place, size),
            size
        );
        task
    }
}

pub const EMULATED: bool = false;

pub fn resident() -> usize {
    // SAFETY: zeros are a valid `rusage_info_v0`, and the call writes only that.
    unsafe {
        let mut info: libc::rusage_info_v0 = std::mem::zeroed();
        let place = (&raw mut info).cast();
        assert_eq!(
            libc::proc_pid_rusage(libc::getpid(), libc::RUSAGE_INFO_V0, place),
            0
        );
        info.ri_phys_footprint as usize
    }
}

pub fn threads() -> usize {
    task().pti_threadnum as usize
}
