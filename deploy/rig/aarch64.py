"""Run the demo on aarch64 and check its decisions, then check that the kernels it compiled use NEON.

Usage: aarch64.py OUTPUT_DIRECTORY, which receives each kernel's assembly.
"""

import contextlib
import io
import platform
import re
import sys
from pathlib import Path
from pkgutil import resolve_name

from numba.core.dispatcher import Dispatcher

from edgeverify.cli.commands import demo
from edgeverify.demo.clips import DEMO_PROMPT, DEMO_TRIALS

TARGET_CLIPS = {"ada-free", "ada-phrase", f"ada-digits-{DEMO_PROMPT}"}

# For each kernel, instructions that have four-element vector operands only if its loops, inlined ones included, were
# vectorized. `fdiv` comes from the inlined logarithm, and `smlal` from the products with 8-bit weights.
EXPECTED_VECTOR_INSTRUCTIONS = {
    "features.mfcc:compute_mfcc": ["fmla", "fdiv"],
    "features.network_input:compute_relative_log_fbank": ["fdiv"],
    "gmm.scorer:score_frames": ["fmla", "smax", "fdiv"],
    "features.network:run_network": ["smlal"],
    "kernels.fixed_point:project_rows": ["smlal"],
    "acoustic.viterbi:advance_trellis": ["fcmgt"],
}


def check_demo() -> list[str]:
    """Run the demo, and return a failure message unless it accepts exactly `TARGET_CLIPS`."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        demo.run_command()
    print(output.getvalue())
    decisions = re.findall(r"^  (accept|reject)", output.getvalue().lower(), re.MULTILINE)
    expected = ["accept" if trial.clip_name in TARGET_CLIPS else "reject" for trial in DEMO_TRIALS]
    return [] if decisions == expected else [f"the demo's decisions were {decisions}, expected {expected}"]


def read_function_bodies() -> dict[str, str]:
    """Return the assembly of each function in the kernels that Python has called, by mangled name."""
    kernels = {
        value
        for name, module in list(sys.modules.items())
        if name.startswith("edgeverify.")
        for value in vars(module).values()
        if isinstance(value, Dispatcher) and hasattr(value, "callee")
    }
    listings = "".join(listing for kernel in kernels for listing in kernel.inspect_asm().values())
    return dict(re.findall(r"^(_ZN\w+):\n(.*?)^\.Lfunc_end", listings, re.MULTILINE | re.DOTALL))


def check_kernel(kernel_name: str, bodies: dict[str, str], output_directory: Path) -> list[str]:
    """Return a failure message for each expected instruction that has no vector form in an overload of the kernel."""
    kernel = resolve_name(f"edgeverify.{kernel_name}")
    overloads = [*kernel.overloads.values(), *kernel.callee.overloads.values()]
    names = [overload.fndesc.mangled_name for overload in overloads if overload.fndesc.mangled_name in bodies]
    failures = [] if names else [f"the demo did not compile {kernel_name} as a function of its own"]
    for index, name in enumerate(names):
        (output_directory / f"{kernel_name}-{index}.s").write_text(bodies[name])
        counts = {
            mnemonic: len(re.findall(rf"\t{mnemonic}\tv\d+\.4s", bodies[name]))
            for mnemonic in EXPECTED_VECTOR_INSTRUCTIONS[kernel_name]
        }
        print(kernel_name, counts)
        failures += [f"{kernel_name} has no vector {mnemonic}" for mnemonic, count in counts.items() if not count]
    return failures


def main() -> None:
    if platform.machine() != "aarch64":
        sys.exit(f"the machine type is {platform.machine()}, expected aarch64: run `make rig-aarch64`")
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(exist_ok=True)
    failures = check_demo()
    bodies = read_function_bodies()
    for kernel_name in EXPECTED_VECTOR_INSTRUCTIONS:
        failures += check_kernel(kernel_name, bodies, output_directory)
    for failure in failures:
        print(f"FAIL {failure}")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
