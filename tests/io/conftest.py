import pytest

import kernml as km


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.txt", **keywords):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return km.read(tmp_path / name, **keywords)

    return read
