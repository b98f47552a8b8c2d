"""The manual is current: its examples run as written, its links lead somewhere, and it leaves nothing out."""

import inspect
import re
import runpy
import shutil
import socket
import sys
from contextlib import ExitStack
from urllib.parse import unquote

import pytest
import torch
from instruments import running, serving
from pages import COMMANDS, PAGES, ROOT, anchors, blocks, follow, links

import photonsim as ps
from photonsim.bench.scpi import server
from photonsim.chip.banks import Bank


def _name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """With the clone's worked examples, and with Python finding modules there as it does for a user."""
    shutil.copytree(ROOT / "calibration", tmp_path / "calibration")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that a study starts no workers
    monkeypatch.delitem(sys.modules, "net", raising=False)
    yield
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def own_network(monkeypatch):
    """`photonsim serve` goes to the background on a free port, and nothing else can be reached."""
    served, stack, real = {}, ExitStack(), server.Server

    class Background:
        def __init__(self, bench, host, port):
            assert host == "127.0.0.1"
            started = stack.enter_context(running(real(bench)))
            served[host, port] = started.server_address
            self.resource, self.socket, self.serve_forever = started.resource, started.socket, lambda: None

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    def redirected(connect):
        return lambda self, address: connect(self, served.get(address) or pytest.fail(f"reached {address}"))

    monkeypatch.setattr(server, "Server", Background)
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"looked up {host}"))
    for name in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, redirected(getattr(socket.socket, name)))
    with stack:
        yield


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=_name)
def test_examples_run(page, empty_folder, own_network):
    follow(page)


def test_the_architectures_example_is_a_bank(empty_folder):
    example = follow(ROOT / "docs" / "architecture.md")
    kind, chip = example["Phase"], ps.Chip().model_copy(update={"bank": example["PhaseBank"]()})
    assert list(inspect.signature(kind).parameters) == list(inspect.signature(Bank).parameters)
    deviations = {variation.name: variation.fabricated(0) for variation in kind.variations(chip)}
    bank, weights = kind(chip, deviations, 0.0, torch.device("cpu")), torch.rand(1, 1, 16, 16).double() - 0.5
    assert (bank.respond(bank.solve(weights, None)).weight - weights).abs().max() < torch.pi / 1023


@pytest.mark.parametrize("script", ["chip_reference.py", "api_reference.py"])
def test_a_reference_follows_the_code(script):
    reference = runpy.run_path(str(ROOT / "docs" / script))
    assert reference["page"]() == reference["PAGE"].read_text(encoding="utf-8"), f"run docs/{script}"


@pytest.mark.parametrize("page", PAGES, ids=_name)
def test_links_lead_somewhere(page):
    for link in links(page):
        if not link.startswith("https://"):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    listed = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= listed


def test_every_option_is_in_the_manual():
    named = set(re.findall(r"--[a-z-]+", "".join(page.read_text(encoding="utf-8") for page in PAGES)))
    options = {name for command in COMMANDS.values() for option in command.params for name in option.opts}
    assert {name for name in options if name.startswith("--")} <= named


def test_every_scpi_command_is_in_the_manual():
    text = (ROOT / "docs" / "benches.md").read_text(encoding="utf-8")
    with serving(ps.Chip.load("mrr4")) as served:
        forms = [re.sub("^(BIAS|DRIVe)", "CONTrol", form).split()[0] for form in served.instrument.commands()]
    assert not [form for form in forms if form not in text]
