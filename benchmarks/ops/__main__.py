"""Each family of ops against its framework, on one thread, at a usual size and at ten times that.

tools/python -m benchmarks.ops [FAMILY or CASE ...] [--limit SECONDS] [--list]

The exit status is 1 if a result differs from the peer's, or a case fails or passes the limit.
"""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks import engines, machine
from benchmarks.ops import results


def _families() -> dict[str, dict[str, Any]]:
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    names = [f"benchmarks.ops.{module.name}" for module in found if module.name.endswith("_cases")]
    return {
        family: cases
        for module in map(importlib.import_module, names)
        for family, cases in module.FAMILIES.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="FAMILY or CASE")
    parser.add_argument("--limit", type=float, default=8, help="CPU seconds for a case at one size")
    parser.add_argument("--list", action="store_true", help="only name the families and cases")
    options, announce = parser.parse_args(), machine.announcer()
    engines.set_environment(engines.Setting(threads=1))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # It imports TensorFlow, which reads that environment.
    from benchmarks.ops import measuring

    families, wanted = _families(), set(options.names)
    if options.list:
        print("\n".join(f"{family}: {' '.join(cases)}" for family, cases in families.items()))
        return 0
    if unknown := wanted.difference(families, *families.values()):
        parser.error(f"there is no family or case {min(unknown)!r}; --list names them")
    chosen = {
        name: family
        for family, cases in families.items()
        for name in cases
        if not wanted or wanted & {family, name}
    }
    sizes = defaultdict(list)
    cases = {name: families[family][name] for name, family in chosen.items()}
    for name, timing in measuring.race(cases, options.limit):
        announce(f"{name}: {timing if isinstance(timing, str) else f'{timing.ratio:.2f}'}")
        sizes[name].append(timing)
    outcomes = defaultdict(list)
    for name, family in chosen.items():
        outcomes[family].append(results.Outcome(name, sizes[name]))
    print(f"# {machine.processor()}, 1 thread\n\n{results.report(outcomes)}")
    return int(any(outcome.faults for family in outcomes.values() for outcome in family))


if __name__ == "__main__":
    sys.exit(main())
