import os
import sys
from types import SimpleNamespace

import pytest

from opwire.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name in [name for name in os.environ if name in ("OPWIRE_URL", "OPWIRE_TOKEN")]:
        monkeypatch.delenv(name)

    def run(line, *more):
        with pytest.raises(SystemExit) as stopped:
            main([*line.split(), *more])
        out, err = capsys.readouterr()
        assert "Traceback" not in err
        return SimpleNamespace(status=stopped.value.code, out=out, err=err)

    return run
