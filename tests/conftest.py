from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the third-party data in ../shared/data")
    return folder


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
