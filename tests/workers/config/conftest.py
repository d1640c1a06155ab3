import json

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files under `home`, which is the user's, and `project`, where the worker runs."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        path.write_text(text.replace("<project>", str(tmp_path / "project")))
        return path

    return write
