"""Networks and banks as functions in a user's kernel. Encodings are in nn/test_encodings.py."""

import pickle

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn, optim
from launches import more_on_a_gpu
from processes import run_isolated
from reference import assert_within, normal, random_layers

pytestmark = pytest.mark.one_tier_on_a_cpu

ROWS = 301


def calling(call, inputs, outputs, networks, **options):
    """A function of rows, in which `call` gets from `x` to `y`."""
    body = f"""
        float x[{inputs}], y[{outputs}];
        for (int k = 0; k < {inputs}; k++) x[k] = rows[i * {inputs} + k];
        {call}
        for (int k = 0; k < {outputs}; k++) results[i * {outputs} + k] = y[k];
    """
    kernel = cm.Kernel(body, networks, **options)

    def run(rows, **arguments):
        results = cm.empty((len(rows), outputs), cm.float32)
        kernel(len(rows), rows=rows, results=results, **arguments)
        return results

    run.kernel = kernel
    return run


def answer(tier, x, layers, activation="relu", last=None, dtype=np.float16):
    """The float64 result, and its bound. Cooperative vectors round sums and biases as well."""
    options = x, layers, activation, last, dtype
    return reference.mlp(*options), reference.mlp_bound(*options, half_sums=tier == "coopvec")


def tier_of_calls(cap):
    """The tier of a kernel that calls a float16 network."""
    device = cm.get_device()
    if cap == "portable" or (device.api == "opencl" and device.vendor != "NVIDIA"):
        return "portable"
    return "coopvec" if cap == "coopvec" else "coopmat"


@pytest.fixture
def on_matrices():
    if "coopmat" not in cm.get_device().tiers or tier_of_calls("coopmat") != "coopmat":
        pytest.skip("a kernel's networks do not run on cooperative matrices")
    with cm.max_tier("coopmat"):
        yield


def spoil_plain_arithmetic(net):
    """Zeroes a block of the weights' plain copy, so that only the matrix units are right."""
    (family,), _ = net._families_on(cm.get_device())
    family.memory().reshape(family.members, -1)[:, :256] = 0


@pytest.mark.parametrize(
    ("widths", "activation", "last", "dtype"),
    more_on_a_gpu(
        [([5, 19, 3], "gelu", "softmax", np.float16), ([130, 7, 2], "relu", "exp", np.float32)],
        [
            ([1, 1], "relu", None, np.float16),
            ([32, 64, 64, 64, 32], "relu", None, np.float16),
            ([128, 128, 128], "leaky_relu", "sigmoid", np.float16),
            ([17, 200, 3], "sine", None, np.float16),
            ([6, 33, 33, 3], "tanh", "softmax", np.float32),
        ],
    ),
)
def test_a_network_is_a_function(tier, widths, activation, last, dtype):
    layers, x = random_layers(widths), normal((ROWS, widths[0]))
    net = nn.MLP.from_weights(layers, activation, last, dtype)
    run = calling("net(x, y);", widths[0], widths[-1], {"net": net})
    with cm.profile() as profile:
        y = run(x)
    assert_within(y, *answer(tier, x, layers, activation, last, dtype))
    if max(widths) <= 128:
        expected = tier_of_calls(tier) if dtype == np.float16 else "portable"
        assert [each.tier for each in profile.kernels] == [expected]


def test_networks_under_branches_and_loops(tier):
    metal, cloth = random_layers([3, 16, 3], 1), random_layers([3, 3], 2, bias=False)
    networks = {
        "metal": nn.MLP.from_weights(metal, dtype=cm.float16),
        "index": nn.Linear.from_weights(*cloth[0]),
    }
    call = "if (i % 3 == 0) metal(x, y); else { y = x; for (int k = 0; k < i % 3; k++) again(y); }"
    header = "void again(inout float v[3]) { index(v, v); }"
    x = normal((ROWS, 3))
    y = calling(call, 3, 3, networks, header=header)(x)
    assert_within(y[::3], *answer(tier, x[::3], metal))
    for times in 1, 2:
        assert_within(
            y[times::3], *answer(tier, x[times::3], cloth * times, None, None, np.float32)
        )


def test_any_threads_may_make_a_call(tier):
    """Each 64 threads leave, loop and choose members in a way of their own."""
    members = [random_layers([3, 20, 3], seed) for seed in range(5)]
    bank = nn.MLPBank([nn.MLP.from_weights(layers, dtype=cm.float16) for layers in members])
    ways, lanes = np.divmod(np.arange(6 * 64 + 5, dtype=np.int32), 64)
    trips = np.choose(ways, [1, 2, 1 + lanes % 2, lanes % 7 > 0, 1, lanes < 32, 2]).astype(np.int32)
    ids = np.where(ways == 4, lanes % 5, (ways == 1) * (lanes % 3)).astype(np.int32)
    call = """
        if (trips[i] == 0) return;
        // The update keeps the threads past the last one out of the body.
        while (done[i]++ < trips[i]) bank(ids[i], x, y);
    """
    x, done = normal((len(ids), 3)), cm.zeros(len(ids), cm.int32)
    y = calling(call, 3, 3, {"bank": bank})(x, trips=trips, ids=ids, done=done).numpy()
    np.testing.assert_array_equal(done.numpy(), trips + (trips > 0))
    for number, layers in enumerate(members):
        rows = (ids == number) & (trips > 0)
        assert_within(y[rows], *answer(tier, x[rows], layers))


def check_matrix_units(widths, activation):
    layers, x = random_layers(widths), normal((37, widths[0]))
    x[5, 0], x[6, 1] = np.nan, np.inf
    net = nn.MLP.from_weights(layers, activation, dtype=cm.float16)
    spoil_plain_arithmetic(net)
    # Some threads do not need the call, and the last subgroup is not full.
    call = "y[0] = 0; if (cm_should_call(i % 3 != 1)) net(x, y);"
    y = calling(call, widths[0], widths[-1], {"net": net})(x).numpy()
    assert np.isnan(y[5]).all()
    rows = np.isfinite(x).all(axis=1) & (np.arange(len(x)) % 3 != 1)
    assert_within(y[rows], *answer("coopmat", x[rows], layers, activation))
    if activation == "sigmoid":  # It saturates, and the padding's NaN must not spread.
        assert np.isfinite(y[6]).all()


NARROW = [([19, 21, 35, 18], "relu"), ([3, 21, 2], "sigmoid")]
WIDE = [([40, 64, 64, 64, 9], "hardswish"), ([96, 70, 90], "leaky_relu"), ([128] * 3, "relu")]


@pytest.mark.parametrize(("widths", "activation"), more_on_a_gpu(NARROW[1:], NARROW[:1] + WIDE))
def test_whole_subgroups_and_the_last_use_the_matrix_units(on_matrices, widths, activation):
    check_matrix_units(widths, activation)


@pytest.mark.needs("opencl")
@pytest.mark.parametrize(("widths", "activation"), NARROW)
def test_calls_on_stand_in_matrices(widths, activation):
    if cm.get_device().kind != "cpu":
        pytest.skip("the stand-in is for CPU drivers")
    run_isolated(check_matrix_units, widths, activation, debug="stand_in=2")


def test_a_subgroup_runs_a_few_members_in_turn(on_matrices):
    members = [random_layers([3, 2], seed) for seed in range(5)]
    bank = nn.MLPBank([nn.MLP.from_weights(layers, dtype=cm.float16) for layers in members])
    spoil_plain_arithmetic(bank)
    x, ids = normal((70, 3)), np.arange(70, dtype=np.int32) % 4 + 1
    y = calling("bank(ids[i], x, y);", 3, 2, {"bank": bank})(x, ids=ids).numpy()
    for number in range(1, 5):
        assert_within(y[ids == number], *answer("coopmat", x[ids == number], members[number]))


def test_threads_past_the_last_have_no_effect(on_matrices):
    net = nn.MLP.from_weights([(np.ones((1, 1)), None)], dtype=cm.float16)
    body = "float y[1]; net(float[](x[i]), y); out[i] = y[0]; out[gl_WorkGroupID.x + 5] = 1.0;"
    out = cm.zeros(8, cm.float32)
    cm.Kernel(body, {"net": net}, debug=True)(3, x=np.float32([2, 3, 4]), out=out)
    assert out.tolist() == [2, 3, 4, 0, 0, 1, 0, 0]


@pytest.mark.parametrize(
    "hidden", more_on_a_gpu([[16, 5, 16, 5]], [[16] * 4, [64, 64, 128, 1], [64, 1, 64, 1]])
)
def test_a_bank_takes_an_id(tier, hidden):
    members = [random_layers([3, width, 2], seed) for seed, width in enumerate(hidden)]
    bank = nn.MLPBank([nn.MLP.from_weights(layers, dtype=cm.float16) for layers in members])
    x, ids = normal((ROWS, 3)), np.random.default_rng(0).integers(-1, 5, ROWS)
    if "int64" in cm.get_device().features:
        ids[:2] = 2**32, -(2**32) + 1
    else:
        ids = ids.astype(np.int32)
    call = "if (i < 100) bank(ids[i], x, y); else bank(int(ids[i]), x, y);"
    y = calling(call, 3, 2, {"bank": bank})(x, ids=ids)
    with pytest.raises(IndexError, match="out of range"):
        y.numpy()
    y = y.numpy()
    for number, layers in enumerate(members):
        assert_within(y[ids == number], *answer(tier, x[ids == number], layers))
    assert np.isnan(y[(ids < 0) | (ids > 3)]).all()


@pytest.mark.parametrize("hidden", more_on_a_gpu([(16, 5)], [(64, 1), (64, 8), (32, 64), (64, 64)]))
@pytest.mark.parametrize("run", more_on_a_gpu([3], [64]))
def test_two_branches_call_two_networks(tier, hidden, run):
    layers = [random_layers([3, width, 2], seed) for seed, width in enumerate(hidden)]
    a, b = (nn.MLP.from_weights(each, dtype=cm.float16) for each in layers)
    x, is_first = normal((ROWS, 3)), np.arange(ROWS) // run % 2 == 0
    call = "if (i / run % 2 == 0) a(x, y); else b(x, y);"
    y = calling(call, 3, 2, {"a": a, "b": b})(x, run=run).numpy()
    for rows, each in zip((is_first, ~is_first), layers, strict=True):
        assert_within(y[rows], *answer(tier, x[rows], each))


def test_a_sequential_is_a_function(tier):
    first, second = random_layers([3, 8, 5], 1), random_layers([5, 2], 2)
    stages = nn.MLP.from_weights(first, "relu", "relu"), nn.Linear.from_weights(*second[0])
    x = normal((ROWS, 3))
    y = calling("net(x, y);", 3, 2, {"net": nn.Sequential(nn.Sequential(stages[0]), stages[1])})(x)
    assert_within(y, *answer(tier, x, first + second, dtype=np.float32))


@pytest.mark.parametrize("banked", more_on_a_gpu([False], [True]))
def test_weights_stay_current_as_they_train(tier, banked):
    grid = nn.DenseGrid(2, 1, base_resolution=2)
    net = nn.MLP([grid.width, 16, 3], encoding=grid)
    ids = {"ids": np.ones(ROWS, np.int32)} if banked else {}
    net = nn.MLPBank([net, net]) if banked else net
    run = calling("net(1, x, y);" if banked else "net(x, y);", 2, 3, {"net": net})
    x, replay = np.abs(normal((ROWS, 2), scale=0.3)), cm.jit(run)
    before = replay(x).numpy()
    trainer = nn.Trainer(net, optimizer=optim.Adam(lr=0.1))
    for _ in range(3):
        trainer.step(x, np.ones((ROWS, 3), np.float32), **ids)
    trained = net[1] if banked else net
    expected, bound = answer(tier, trained.encoding(x).numpy(), trained.weights())
    assert (np.abs(expected - before) > 10 * bound).mean() > 0.9
    assert_within(run(x), expected, bound)
    assert_within(replay(x), expected, bound)

    results = cm.empty((ROWS, 3), cm.float32)
    pickle.loads(pickle.dumps(run.kernel))(ROWS, rows=x, results=results)
    assert_within(results, expected, bound)


def test_bad_networks_and_calls_are_refused():
    net = nn.Linear(3, 3)
    with pytest.raises(ValueError, match="'float' cannot name a network"):
        cm.Kernel("", {"float": net})
    with pytest.raises(TypeError, match="dict"):
        cm.Kernel("", [net])
    with pytest.raises(ValueError, match="1025 wide"):
        cm.Kernel("", {"net": nn.Linear(1025, 1)})
    with pytest.raises(TypeError, match="which a kernel cannot call"):
        cm.Kernel("", {"net": nn.Sequential(net, cm.tanh)})
    with pytest.raises(cm.CompileError, match=r"net\(float\[3\], out float\[3\]\)\n.* line 3"):
        cm.Kernel("\nfloat x[4], y[3];\nnet(x, y);", {"net": net})(1)
