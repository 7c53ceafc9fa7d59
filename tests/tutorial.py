"""Follows docs/tutorial.md in the current folder, with the `phasegate` on PATH."""

import re
import subprocess
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"
STEP = re.compile(r"(?:as `([\w.]+)`:\n\n```yaml|```sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)

if __name__ == "__main__":
    for file, text in STEP.findall(PAGE.read_text(encoding="utf-8")):
        if file:
            Path(file).write_text(text, encoding="utf-8")
        else:
            subprocess.run(["/bin/sh", "-ec", text], stdin=subprocess.DEVNULL, check=True)
