"""The sandbox's system-call numbers, against the kernel's headers on this machine."""

import re
import subprocess
from pathlib import Path

import pytest

from support.harness import needs
from twogate.isolation.inside import syscalls

INCLUDE = Path("/usr/include")
HEADERS = {
    "x86_64": ("x86_64-linux-gnu/asm/unistd_64.h", "asm/unistd_64.h"),
    "aarch64": ("asm-generic/unistd.h",),
}
# What arch/arm64/include/uapi/asm/unistd.h asks of the generic table.
AARCH64_WANTS = ("RENAMEAT", "NEW_STAT", "SET_GET_RLIMIT", "TIME32_SYSCALLS", "SYS_CLONE3")
# From here on, a call has the same number on every architecture.
FIRST_SHARED = 424
OURS = {machine: syscalls.numbers(machine) for machine in syscalls.AUDIT_ARCH}

pytestmark = needs("gcc")


def macros(header, *options):
    listing = subprocess.check_output(["gcc", "-E", "-dM", *options, header], text=True)
    return dict(re.findall(r"^#define (\w+) (.+)$", listing, re.M))


def kernel_numbers(machine):
    found = [INCLUDE / name for name in HEADERS[machine] if (INCLUDE / name).exists()]
    if not found:
        pytest.skip(f"no kernel headers for {machine}")
    defined = macros(found[0], *(f"-D__ARCH_WANT_{each}" for each in AARCH64_WANTS))
    names = {name: defined.get(value, value) for name, value in defined.items()}
    return {
        name.removeprefix("__NR_"): int(value)
        for name, value in names.items()
        if name.startswith("__NR_") and value.isdigit() and name != "__NR_syscalls"
    }


@pytest.mark.parametrize("machine", HEADERS)
def test_each_number_is_the_kernels(machine):
    kernel = kernel_numbers(machine)
    newest = max(kernel.values())
    assert newest > FIRST_SHARED
    for name in {name for numbers in OURS.values() for name in numbers}:
        number = OURS[machine].get(name)
        if name not in kernel and number is not None and number > newest:
            assert {numbers.get(name) for numbers in OURS.values()} == {number}, name
        else:
            # None on both sides: a call that the table leaves out must not exist there.
            assert number == kernel.get(name), name


@pytest.mark.parametrize("machine", HEADERS)
def test_no_two_calls_share_a_number(machine):
    assert len(set(OURS[machine].values())) == len(OURS[machine])


def test_every_traced_call_has_a_number():
    assert {*syscalls.OPENS, *syscalls.LOOKUPS, *syscalls.CHANGES} <= set(OURS["x86_64"])


def test_architecture_ids_are_the_kernels():
    header = INCLUDE / "linux/audit.h"
    if not header.exists():
        pytest.skip("no kernel headers")
    defined = macros(header)
    for machine, ours in syscalls.AUDIT_ARCH.items():
        parts = re.findall(r"\w+", defined[f"AUDIT_ARCH_{machine.upper()}"])
        assert ours == sum(int(defined[part], 0) for part in parts)
