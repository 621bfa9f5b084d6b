"""How flowrl does on your GPU, in one JSON file. It needs no network, and ends in 8 minutes.

Each part runs in a process of its own, so one that fails or hangs does not stop the others.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from runner import provenance

# In order, each with the seconds that the parts before it have to leave for it.
PARTS = {
    "gpu_tests": 0,
    "parity": 45,
    "learning": 60,
    "peak_memory": 60,
    "lora_memory": 40,
    "coach_speed": 45,
    "speed": 90,
}
TO_CLEAN_UP = 5  # seconds


def run_part(command: list[str], folder: Path, seconds: float) -> dict[str, Any]:
    """The command has to write figures.json in `folder`."""
    began, log, fault = time.monotonic(), folder / "log", None
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=offline, start_new_session=True)
    try:
        if code := process.wait(max(0, seconds)):
            fault = f"It ended with code {code}."
    except subprocess.TimeoutExpired:
        fault = f"It was stopped after {max(0, seconds):.0f} s."
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers too
        process.wait()
    figures = {"passed": False, "fault": fault} if fault else json.loads((folder / "figures.json").read_text())
    outcome = {"passed": True, "seconds": round(time.monotonic() - began, 1)} | figures
    if not outcome["passed"]:
        outcome["log"] = log.read_text(errors="replace")[-4000:].replace(str(Path.home()), "~")
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", choices=("full", "starter"), default="full", help="full has random weights")
    parser.add_argument("--json", type=Path, default=Path("gpu_report.json"))
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    flags = parser.parse_args()
    deadline = time.monotonic() + 60 * flags.minutes - TO_CLEAN_UP
    versions = {name: version(name) for name in ("torch", "lerobot", "transformers", "mujoco")}
    result: dict[str, Any] = {"device": flags.device, "size": flags.size, "versions": versions, "parts": {}}
    result |= provenance()

    def write() -> None:
        try:
            flags.json.write_text(json.dumps(result, indent=2) + "\n")
        except OSError as error:
            parser.error(f"Cannot write {flags.json}: {error.strerror}. Choose another --json.")

    write()
    for number, part in enumerate(flags.parts, 1):
        reserved = sum(PARTS[later] for later in flags.parts[number:]) * flags.minutes / 8
        with tempfile.TemporaryDirectory() as folder:
            script = Path(__file__).with_name("gpu_parts.py")
            command = [sys.executable, str(script), part, flags.device, flags.size, folder]
            outcome = result["parts"][part] = run_part(command, Path(folder), deadline - time.monotonic() - reserved)
        write()
        print(f"{part}: {'passed' if outcome['passed'] else 'FAILED'} in {outcome['seconds']:.0f} s", flush=True)
        if not outcome["passed"]:
            print(outcome["log"][-1000:], outcome.get("fault", ""), sep="\n")
    print(f"The report: {flags.json}")
    sys.exit(not all(outcome["passed"] for outcome in result["parts"].values()))


if __name__ == "__main__":
    main()
