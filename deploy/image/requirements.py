"""Prints what opwire needs with one extra, so that an image can install it without the source."""

import sys
import tomllib
from pathlib import Path

(extra,) = sys.argv[1:]
project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
if extra not in extras:
    sys.exit(f"expected one of the extras {', '.join(extras)}, got {extra}")
print(*project["dependencies"], *extras[extra], sep="\n")
