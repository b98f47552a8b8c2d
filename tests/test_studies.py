import numpy as np
import pytest
import torch
from torch import nn

import photonsim as ps
from photonsim.chip import Chip
from photonsim.errors import InputError
from photonsim.studies import Arm, Study, load_data, run_study
from photonsim.studies.layer_signals import BIN_EDGES, layer_signals
from photonsim.studies.runner import initial_model
from photonsim.training import Samples, evaluate, train_ex_situ, train_in_situ

SMALL = {
    "model": {"kind": "mlp", "hidden": [16, 16]},
    "recipe": {"steps": 10, "learning_rate": 0.01},
    "inits": ["xavier", "variance_preserving"],
    "seeds": [0, 1],
    "chips": [Chip.load("ideal"), Chip.load("bank16", {"laser.power_mw": 0.3})],
}


@pytest.fixture(scope="module")
def progress():
    return []


@pytest.fixture(scope="module")
def result(progress):
    return run_study(Study(**SMALL), lambda *counts: progress.append(counts))


def test_every_arm_runs_and_one_digital_training_serves_both_chips(result, progress):
    table = result.table()
    assert len(table.drop_duplicates(["init", "chip", "training", "seed"])) == len(table) == 16
    assert set(table.status) == {"ok"}
    steps, jobs = 2 * 2 * (1 + 1) * 10, 12 + 4  # and on the ideal chip, both ways of training
    assert progress == sorted(set(progress)) and progress[-1] == (steps + jobs, steps + jobs)


def test_scores_are_measured_on_the_chip(result):
    losses = result.table().pivot(index=["init", "training", "seed"], columns="chip", values="test_loss")
    assert (abs(losses.ideal - losses.bank16) > 1e-4).all()


def test_a_row_equals_the_same_run_made_from_python(result):
    data, study = load_data("digits"), result.study
    sim, _ = train_ex_situ(
        initial_model(study, data, "xavier", 1), study.chips[1], data.train, study.recipe, seed=1
    )
    run = result.runs_of(Arm("xavier", "bank16", "ex_situ"))[1]
    assert evaluate(sim, data.test).loss == pytest.approx(run.test.loss, rel=1e-5)


def test_arms_are_paired_by_seed(result):
    data = load_data("digits")
    xavier, he = (initial_model(result.study, data, name, 0)[1].weight for name in ("xavier", "he"))
    torch.testing.assert_close(xavier / xavier.norm(), he / he.norm())
    assert not torch.equal(initial_model(result.study, data, "he", 1)[1].weight, he)
    ex_situ, in_situ = (result.runs_of(Arm("xavier", "ideal", mode))[0] for mode in result.study.training)
    assert in_situ.history.losses == pytest.approx(ex_situ.history.losses, rel=1e-4)


@pytest.mark.parametrize(
    "model, init",
    [
        ({"kind": "mlp", "hidden": [16, 16]}, "operating_point"),
        ({"kind": "mlp", "hidden": [16], "activation": "tanh"}, "xavier"),
        ({"kind": "rnn", "hidden": [12]}, "variance_preserving"),
    ],
)
@pytest.mark.parametrize("encoding", ["auto", "static"])
def test_a_run_on_the_ideal_chip_learns_and_costs_what_training_there_step_by_step_does(
    model, init, encoding
):
    fields = {
        "model": model,
        "inits": [init],
        "seeds": [1],
        "chips": SMALL["chips"][:1],
        "encoding": encoding,
    }
    study = Study(**SMALL | fields, training=["ex_situ", "in_situ"], lab={"seconds_per_step": 0.5})
    (ex_situ, run), data, (chip,) = run_study(study).runs, load_data("digits"), study.chips
    start = initial_model(study, data, init, 1, chip)
    sim, history = train_in_situ(
        start, chip, data.train, study.recipe, seed=1, lab=study.lab, encoding=encoding
    )
    assert run.history.losses == pytest.approx(history.losses, rel=1e-4)
    assert run.test.loss == pytest.approx(evaluate(sim, data.test).loss, rel=1e-4)
    assert run.history.spent == {step: pytest.approx(spent) for step, spent in history.spent.items()}
    assert run.spent.passes > 0 == ex_situ.spent.passes


def test_runs_that_share_a_digital_training_each_keep_the_die_at_their_own_time(tmp_path):
    fields = {"inits": ["he"], "seeds": [0], "chips": SMALL["chips"][:1], "training": ["in_situ"]}
    swept = run_study(Study(**SMALL | fields, sweep={"lab.seconds_per_step": [1, 5]}), folder=tmp_path)
    times = [ps.studies.load_trained(tmp_path / name).die.time_s for name in swept.table().weights]
    assert times == pytest.approx([10, 50], rel=1e-2)


def test_a_run_does_not_depend_on_the_others_in_its_study(result):
    alone = {
        "inits": ["variance_preserving"],
        "seeds": [1],
        "training": ["in_situ"],
        "chips": SMALL["chips"][1:],
    }
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    (run,) = run_study(Study(**SMALL | alone)).runs
    assert run.test == result.runs_of(run.arm)[1].test
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


def test_a_diverged_run_is_recorded_and_the_rest_go_on():
    recipe = {"optimizer": "sgd", "learning_rate": 1e6, "steps": 20}
    table = run_study(Study(**SMALL | {"inits": ["relu", "he"], "seeds": [0], "recipe": recipe})).table()
    relu = table[table.init == "relu"]
    assert set(relu.status) == {"diverged"}
    assert relu.test_error_pct.isna().all()
    assert (relu.steps < 20).all()
    assert len(table[table.init == "he"]) == 4


def test_a_convolutional_study_runs_on_an_npz(tmp_path):
    images, labels = np.random.default_rng(0).random((8, 1, 10, 10)), np.arange(8) % 2
    np.savez(tmp_path / "own.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    fields = {"data": str(tmp_path / "own.npz"), "model": {"kind": "cnn4"}, "inits": ["he"], "seeds": [0]}
    result = run_study(Study(**SMALL | fields))
    assert [len(run.trained) for run in result.runs] == [4] * 4
    assert (result.data.name, result.data.classes) == ("own.npz", 2)


@pytest.mark.parametrize(
    ("model", "message"),
    [({"kind": "cnn4"}, "at least 10 pixels"), ({"kind": "mlp", "hidden": [10**6] * 2}, "the limit is")],
)
def test_a_model_that_cannot_be_built_is_refused(model, message):
    with pytest.raises(InputError, match=f"on digits: model: .*{message}"):
        run_study(Study(**SMALL | {"model": model}))


def test_layer_signals_hold_variances_and_count_what_is_off_the_axis():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = 2 * torch.eye(2)
    batch = Samples(torch.randn(50_000, 1).expand(-1, 2), torch.zeros(50_000, dtype=torch.long))
    (signal,) = layer_signals(nn.Sequential(nn.Dropout(), layer), batch)
    assert signal.variance == pytest.approx(4, rel=0.02)
    assert signal.gradient_variance == pytest.approx(0.25, rel=1e-3)  # equal scores: softmax − target = ±1/2
    inside = torch.special.ndtr(torch.tensor(BIN_EDGES[[0, -1]] / 2)).diff()
    assert signal.histogram.sum() == pytest.approx(float(inside), abs=0.01)
    assert layer.weight.grad is None
