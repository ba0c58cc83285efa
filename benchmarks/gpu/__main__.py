"""Checks and measures shardfeed on a GPU within 8 minutes, and prints Markdown tables. Needs only the wheel and torch."""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path

# The jobs' own times add up to less. This ends what they do not cover, such as an import that hangs.
LAST_SECOND = 475


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="try this command on the CPU, at a tiny size")
    given, start = parser.parse_args(), time.monotonic()
    signal.alarm(LAST_SECOND)

    import plan
    import report
    import setting

    # From here on there are processes to end and a folder to remove.
    for number in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(f"Stopped: {signal.strsignal(number)}."))
    with tempfile.TemporaryDirectory(prefix="shardfeed-gpu-") as folder:
        chosen = (setting.rehearsal if given.rehearse else setting.full)(Path(folder))
        failures = report.show(plan.tables(chosen), start, plan.NOT_A_GPU if given.rehearse else "")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
