"""Results to standard output, and everything else to standard error."""

import json
import sys
from typing import TYPE_CHECKING

from woc_ray._api.terminal import printable

if TYPE_CHECKING:
    from woc_ray.analysis.run import Run


def print_run(stored: "Run", *, as_json: bool) -> None:
    from woc_ray.analysis.run import contents_of

    summary = stored.to_dict()
    if as_json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    else:
        from woc_ray.cli.tables import print_results

        print_results(summary, contents_of(stored).distributions)
    sys.stdout.flush()
    for warning in summary["warnings"]:
        tell(f"Warning: {warning}")


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
