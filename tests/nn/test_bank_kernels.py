"""Banks against the reference: any ids, any shapes, and what grouping the rows may cost."""

import numpy as np
import pytest

import coopml as cm
import reference
from banks import PLAIN, SEVERAL, SINGLE, assert_rows, members, scattered
from coopml import nn, optim
from launches import dirty_the_pool
from layouts import embed
from processes import run_isolated
from reference import assert_same, assert_within, normal, whole

ON_A_GPU = cm.get_device().kind != "cpu"
TIERS = cm.get_device().tiers[: None if ON_A_GPU else 1]  # for tests in a process of their own
ROWS = 40_001
IDS = {
    "scattered": scattered(ROWS, 7),
    "runs of 64": scattered(ROWS, 7).repeat(64)[:ROWS],
    "ragged runs": scattered(ROWS, 7).repeat(37)[:ROWS],
    "sorted": np.sort(scattered(ROWS, 7)),
    "mixed": np.where(np.arange(ROWS) % 5000 < 4000, np.arange(ROWS) // 6000, scattered(ROWS, 7)),
    "one stray": np.where(np.arange(ROWS) == ROWS - 1, 0, 6),
    "one network": np.full(ROWS, 3),
    "unused networks": 2 * scattered(ROWS, 3) + 1,
}


def half(shape, seed=0):
    return normal(shape, np.float16, seed)


def constants(count):
    """A bank whose network i gives the three digits of i in base 256, if the input is all ones."""
    weight = np.zeros((count, 3, 4))
    weight[:, [0, 1, 2], [1, 2, 3]] = digits(np.arange(count))
    return nn.MLPBank.from_weights([(weight, None)], dtype=cm.float16)


def digits(ids):
    return np.float16(np.asarray(ids)[:, None] >> [0, 8, 16] & 255)


@pytest.mark.parametrize("shapes", [[PLAIN] * 7, SEVERAL], ids=["one shape", "several"])
def test_any_order_of_ids(tier, shapes):
    nets, all_rows = members(shapes), ["mixed"] * (shapes is not SEVERAL)
    bank, x = nn.MLPBank(nets), half((ROWS, 4))
    dirty_the_pool()
    for name, ids in IDS.items():
        rows = slice(None if ON_A_GPU or name in all_rows else -700, None)
        assert_rows(bank(x[rows], ids[rows]), nets, x[rows], ids[rows], tier)


@pytest.mark.one_tier_on_a_cpu
def test_float32_banks_stay_float32(tier):
    nets = members(SEVERAL if ON_A_GPU else [SINGLE] * 7, np.float32)
    x, ids = normal((700, 4)), scattered(700, 7)
    assert_rows(nn.MLPBank(nets)(x, ids), nets, x, ids, tier)


WIDE = [[128, 128, 127], [128, 17, 65, 1, 127]]
MORE = [
    [[1, 1]],
    [[32] * 5],
    [[64] * 5, [64, 33, 64]],
    [[6, 21, 21, 3]],
    [[8] * 20, [8, 9] * 5 + [8]],
]


@pytest.mark.skipif(not ON_A_GPU, reason="slow to compile")
@pytest.mark.one_tier_on_a_cpu
@pytest.mark.parametrize("widths", [WIDE, *MORE], ids=str)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_widths(tier, widths, dtype):
    nets = members([(each, "relu", None, True) for each in widths] * 3, dtype)
    bank, x = nn.MLPBank(nets), normal((ROWS, widths[0][0]), dtype)
    for ids in scattered(len(x), len(nets)), np.sort(scattered(len(x), len(nets))):
        assert_rows(bank(x, ids), nets, x, ids, tier)


@pytest.mark.skipif(not ON_A_GPU, reason="slow to compile")
def test_every_activation_in_one_bank(tier):
    names = [name for name in reference.ACTIVATIONS if name != "softmax"]
    nets = members([([5, 11, 3], name, name, True) for name in names])
    x, ids = half((999, 5)) / 4, scattered(999, len(nets))
    assert_rows(nn.MLPBank(nets)(x, ids), nets, x, ids, tier)


def test_any_batch(tier):
    nets = members(SEVERAL)
    bank = nn.MLPBank(nets)
    for rows in [(0,), (), (1,), (2,), (31,), (33,), (127,), (129,), (257,), (2, 3, 5), (2, 0)]:
        x, ids = half((*rows, 4)), scattered(rows, 7)
        assert_rows(bank(x, ids), nets, x, ids, tier)


def test_ids_broadcast(tier):
    nets, x = members([PLAIN] * 7), half((5, 9, 4))
    bank = nn.MLPBank(nets)
    for ids in 4, [2], scattered(9, 7), scattered((5, 1), 7):
        assert_rows(bank(x, ids), nets, x, ids, tier)
        assert_rows(bank(x, cm.asarray(np.int32(ids))), nets, x, ids, tier)


@pytest.mark.parametrize("count", [1, 257, 65_536])
def test_every_network_of_a_large_bank_is_reached(tier, count):
    bank, every = constants(count), np.random.default_rng(0).permutation(count)
    some = np.r_[count - 1, every[:20], 0]  # More networks than rows.
    # A CPU takes as long over one row of a network as over a whole tile.
    for ids in some, np.sort(some).repeat(64), every if ON_A_GPU else every[:500]:
        assert_same(bank(np.ones((len(ids), 4), np.float16), ids), digits(ids))


@pytest.mark.one_tier_on_a_cpu
@pytest.mark.parametrize("dtype", reference.INTEGERS if ON_A_GPU else [np.uint8, np.int64])
@pytest.mark.needs_dtype_of("dtype")
def test_ids_of_any_integer_dtype(tier, dtype):
    nets, x, ids = members([PLAIN] * 7), half((300, 4)), scattered(300, 7).astype(dtype)
    bank, limits = nn.MLPBank(nets), np.iinfo(dtype)
    assert_rows(bank(x, ids), nets, x, ids, tier)
    # Narrowing the last three would bring them into range.
    wrong = [7, -1, limits.min or 8, limits.max, 2**16 + 1, 2**32 + 1, 1 - 2**32]
    wrong = [number for number in wrong if limits.min <= number <= limits.max]
    ids[5 : 5 + 40 * len(wrong) : 40] = wrong
    assert_rows(bank(x, cm.asarray(ids)), nets, x, ids, tier)


@pytest.mark.parametrize("shapes", [[PLAIN] * 7, SEVERAL], ids=["one shape", "several"])
def test_device_ids_out_of_range_give_nan_rows(tier, shapes):
    nets, x = members(shapes), half((700, 4))
    bank, few = nn.MLPBank(nets), np.arange(700) % 97 == 0
    for ids in (
        scattered(700, 9) - 1,
        np.where(few, -1, 2),
        np.arange(700) // 64 - 1,
        np.full(700, 7),
    ):
        assert_rows(bank(x, cm.asarray(ids, cm.int32)), nets, x, ids, tier)


@pytest.mark.parametrize(
    "layout", [{"before": 1, "after": 2}, {"steps": -2}, {"order": (1, 0)}], ids=str
)
@pytest.mark.one_tier_on_a_cpu
def test_the_input_and_the_ids_may_be_any_views(tier, layout):
    nets, x, ids = members([PLAIN] * 7), half((150, 4)), scattered(150, 7)
    id_view = embed(ids, before=1, steps=layout.get("steps", 3))
    assert_rows(nn.MLPBank(nets)(embed(x, **layout), id_view), nets, x, ids, tier)


@pytest.mark.one_tier_on_a_cpu
def test_inputs_are_converted_to_the_banks_dtype(tier):
    nets, x, ids = members([SINGLE] * 7), reference.sample((70, 4), np.uint8), scattered(70, 7)
    assert_rows(nn.MLPBank(nets)(cm.asarray(x), ids), nets, x, ids, tier)


def test_infinity_and_nan_stay_in_their_rows_and_networks(tier):
    layers = [(np.abs(normal((4, 21, 4))) + 0.1, normal((4, 21)))]
    layers += [(np.abs(normal((4, 3, 21))) + 0.1, normal((4, 3)))]
    layers[1][0][2] = np.nan
    bank, x = nn.MLPBank.from_weights(layers, dtype=cm.float16), half((300, 4))
    x[1, 0], x[17, -1], x[33, 2], x[-1, -1] = np.inf, -np.inf, np.nan, np.inf
    for ids in scattered(300, 4), np.arange(300) // 75:
        assert_rows(bank(x, ids), list(bank), x, ids, tier)


def test_an_encoding_serves_all_networks(tier):
    encoding, x, ids = nn.Identity(4, 2, -1), whole((150, 4)) / 4, scattered(150, 7)
    result = nn.MLPBank(members(SEVERAL, encoding=encoding))(x, ids)
    assert_rows(result, members(SEVERAL), 2 * x - 1, ids, tier)


def test_more_networks_take_no_more_kernels(tier):
    x, counts = cm.asarray(np.ones((3000, 4), np.float16)), []
    for count in 257, 65_536:
        bank, ids = constants(count), cm.asarray(scattered(3000, 257) * (count // 257))
        bank(x, ids)  # The first call on a tier may arrange the weights for it.
        with cm.profile() as profile:
            bank(x, ids)
        counts.append(len(profile.kernels))
    assert 0 < counts[1] <= counts[0] <= 8


def test_under_jit_the_ids_may_change(tier):
    nets, x = members(SEVERAL), half((700, 4))
    bank = nn.MLPBank(nets)
    run = cm.jit(lambda x, ids: (bank(x, ids), bank(x, 3)))
    for ids in scattered(700, 7), np.arange(700, dtype=np.int32) // 128, scattered(700, 8, seed=1):
        chosen, fixed = run(cm.asarray(x), cm.asarray(ids))
        assert_rows(chosen, nets, x, ids, tier)
        assert_rows(fixed, nets, x, 3, tier)


def test_queued_work_outlives_its_bank(tier):
    ids = scattered(300, 257)
    result = constants(257)(np.ones((300, 4), np.float16), ids)
    dirty_the_pool()
    assert_same(result, digits(ids))


def run_in_little_memory(rows):
    bank, ids = constants(257), scattered(rows, 257)
    x, on_device = cm.asarray(np.ones((rows, 4), np.float16)), cm.asarray(ids)
    for tier in TIERS:
        with cm.max_tier(tier):
            assert_same(bank(x, on_device), digits(ids))


def test_grouping_takes_at_most_eight_bytes_a_row():
    rows = 1 << 22 if ON_A_GPU else 1 << 18
    limit = rows * (8 + 4 + 6 + 8) + rows * 2  # x, ids, the result and the scratch; the rest
    run_isolated(run_in_little_memory, rows, COOPML_MEMORY_LIMIT=limit)


def run_and_train():
    nets, x, ids = members([SINGLE] * 7), half((5001, 4)), scattered(5001, 8)
    for tier in TIERS:
        with cm.max_tier(tier):
            bank = nn.MLPBank(nets)
            for order in ids, np.sort(ids):
                assert_rows(bank(x, cm.asarray(order)), nets, x, order, tier)
            # L1 on whole numbers has exact gradients.
            rows, signs = whole((4096, 4)), np.sign(normal((4096, 3)))
            some, ((expected, _),) = ids[:4096] % 7, bank.weights()
            trainer = nn.Trainer(bank, "l1", optim.SGD(4))
            trainer.step(rows, -1000 * signs, ids=some, sample_weight=np.full(4096, 3))
            np.subtract.at(expected, some, signs[:, :, None] * rows[:, None] / 1024)
            assert_within(bank.weights()[0][0], expected, 1e-4)


LIMITS = ["max_groups=3,budget=100000", "max_push=16,wide_index=1", "plain_fragments=1"]
FEATURES = ["no_float16=1,no_small_storage=1", "no_int64=1,no_float64=1,no_float_atomics=1"]


@pytest.mark.parametrize("debug", LIMITS + FEATURES if ON_A_GPU else [",".join(LIMITS)])
def test_tight_limits_and_few_features(debug):
    run_isolated(run_and_train, debug=debug)
