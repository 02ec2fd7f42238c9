"""Runs a command under systemd's `SystemCallFilter=@system-service`. Any other call kills it."""

import ctypes
import os
import subprocess
import sys

KILL_PROCESS, ALLOW = 0x8000_0000, 0x7FFF_0000


def calls_in(group):
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", group], text=True)
    entries = [
        line.strip() for line in listing.splitlines() if line.startswith(" ") and "#" not in line
    ]
    return {
        call
        for entry in entries
        for call in (calls_in(entry) if entry.startswith("@") else [entry])
    }


seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(ctypes.c_uint32(KILL_PROCESS)))
for call in calls_in("@system-service"):
    seccomp.seccomp_rule_add(
        rules, ctypes.c_uint32(ALLOW), seccomp.seccomp_syscall_resolve_name(call.encode()), 0
    )
assert seccomp.seccomp_load(rules) == 0
os.execvp(sys.argv[1], sys.argv[1:])
