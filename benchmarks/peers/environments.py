"""Gives each peer an environment of its own. This is the one step that needs the network.

    python -m benchmarks.peers.environments

They go in the folder that $WOC_PEERS names, or else in ~/.cache/woc-ray/peers.
"""

import os
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = {"inspect": ["inspect-ai==0.3.298", "openai"], "curator": ["bespokelabs-curator==0.1.31"]}
NO_TELEMETRY = {
    "TELEMETRY_ENABLED": "false",
    "CURATOR_VIEWER": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}


def python_of(peer):
    return Path(os.environ.get("WOC_PEERS", "~/.cache/woc-ray/peers")).expanduser() / peer / "bin" / "python"


def main():
    for peer, requirements in REQUIREMENTS.items():
        subprocess.run([sys.executable, "-m", "venv", python_of(peer).parents[1]], check=True)
        subprocess.run([python_of(peer), "-m", "pip", "install", "-q", *requirements], check=True)


if __name__ == "__main__":
    main()
