import pytest

from selection import toys


@pytest.fixture(autouse=True)
def _forget_fits():
    toys.FITS.clear()
