"""python -m fuzz TARGET [libFuzzer's flags, which replace the caps here] [a finding to run again]"""

import os
import sys
from pathlib import Path

import atheris

_CAPS = ["-rss_limit_mb=1024", "-timeout=20", "-max_total_time=60"]


def main() -> None:
    with atheris.instrument_imports(include=["woc_ray.answers", "woc_ray.inputs"]):
        from fuzz.targets import TARGETS

    name, *given = sys.argv[1:] or [""]
    if name not in TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
    target = TARGETS[name]
    flags = [flag for flag in given if flag.startswith("-")]
    findings = [os.path.abspath(file) for file in given if file not in flags]
    folder = Path(os.environ.get("WOC_FUZZ_FOLDER", "runs/fuzz"), name)
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    os.chdir(folder)  # libFuzzer writes its findings here too
    for number, seed in enumerate(target.seeds()):
        Path(f"corpus/seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words)
    Path("words").write_text("".join(f'"{word}"\n' for word in escaped))
    options = [*_CAPS, f"-max_len={target.longest}", "-print_final_stats=1"]
    if target.words:
        options.append("-dict=words")
    atheris.Setup([sys.argv[0], *options, *flags, *(findings or ["corpus"])], target.check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
