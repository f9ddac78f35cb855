from argparse import ArgumentParser, Namespace
from typing import Any

from woc_ray.api.terminal import printable
from woc_ray.cli import COMPLETE
from woc_ray.cli.flags import add_json_flag
from woc_ray.cli.results import print_results
from woc_ray.wording import counted

PURPOSE = "read the answers again from a run's stored replies, with no model"

_KINDS = {"different": "now another answer", "now_read": "read for the first time", "now_unread": "no longer read"}


def add_flags(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="DIR", help="a run folder that no run is writing to")
    add_json_flag(command)


def main(arguments: Namespace) -> int:
    from woc_ray.sampling.reread import reread
    from woc_ray.store.folder import Folder

    done = reread(Folder(arguments.folder))
    print_results(done, lambda: _print_changes(done), as_json=arguments.json)
    return COMPLETE


def _print_changes(done: dict[str, Any]) -> None:
    replies = counted(done["replies"], "reply", "replies")
    kinds = ", ".join(f"{done[kind]:,} {words}" for kind, words in _KINDS.items() if done[kind])
    print(printable(f"Read {replies} in {done['folder']} with reader {done['reader_version']}."))
    print(f"Answers changed: {done['changed']:,} ({kinds})." if kinds else "No answer changed.")
