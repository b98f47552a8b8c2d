"""The data sets that are fetched by name, checked against SHA-256 sums and cached."""

from dataclasses import dataclass
from pathlib import Path

import pooch

from photonsim.errors import InputError


@dataclass(frozen=True)
class Download:
    """Where a data set's files are published, and the SHA-256 of each."""

    url: str
    checksums: dict[str, str]


DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": (
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
            ),
            "train-labels-idx1-ubyte.gz": (
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
            ),
            "t10k-images-idx3-ubyte.gz": ("8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"),
            "t10k-labels-idx1-ubyte.gz": ("f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"),
        },
    ),
    "fashion-mnist": Download(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            "train-images-idx3-ubyte.gz": (
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
            ),
            "train-labels-idx1-ubyte.gz": (
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
            ),
            "t10k-images-idx3-ubyte.gz": ("346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"),
            "t10k-labels-idx1-ubyte.gz": ("67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"),
        },
    ),
    "cifar-10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-10-binary.tar.gz": ("c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"),
        },
    ),
}


def fetch(name: str) -> Path:
    """The folder with a data set's official files, downloading those that are not cached."""
    download = DOWNLOADS[name]
    cache = pooch.create(
        pooch.os_cache("photonsim"),
        download.url,
        env="PHOTONSIM_DATA",
        registry={f"{name}/{file}": checksum for file, checksum in download.checksums.items()},
        urls={f"{name}/{file}": download.url + file for file in download.checksums},
    )
    try:
        for file in cache.registry:
            if file.endswith(".tar.gz"):
                path = max(cache.fetch(file, processor=pooch.Untar()), key=len)
            else:
                path = cache.fetch(file)
    except (OSError, ValueError) as error:
        raise InputError(
            f"could not download {name} from {download.url} ({error}); "
            "pass a folder that holds its official files instead"
        ) from error
    return Path(path).parent
