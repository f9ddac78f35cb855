import json
from argparse import ArgumentParser, Namespace

from woc_ray._api.terminal import printable
from woc_ray.cli import COMPLETE
from woc_ray.cli.flags import add_json_flag

PURPOSE = "read the answers again from a run's stored replies, with no model"

_KINDS = {"different": "now another answer", "now_read": "read for the first time", "now_unread": "no longer read"}


def add_flags(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="DIR")
    add_json_flag(command)


def main(arguments: Namespace) -> int:
    from woc_ray.sampling.reread import reread
    from woc_ray.store.folder import Folder

    done = reread(Folder(arguments.folder))
    if arguments.json:
        print(json.dumps(done, indent=2))
        return COMPLETE
    kinds = ", ".join(f"{done[kind]:,} {words}" for kind, words in _KINDS.items() if done[kind])
    print(printable(f"Read {done['replies']:,} replies in {done['folder']} with reader {done['reader_version']}."))
    print(f"Answers changed: {done['changed']:,} ({kinds})." if kinds else "No answer changed.")
    return COMPLETE
