"""A Trainer on any Module and any loss. PyTorch, from the same weights, is the reference."""

import pickle

import numpy as np
import pytest

import coopml as cm
from coopml import nn, optim
from reference import assert_same, normal, wide

STEPS = 10
FLOAT32 = {"dtype": cm.float32}


def assert_follows_torch(model, loss, x, target, torch_loss, rate=0.02):
    torch = pytest.importorskip("torch")
    weights = {k: torch.tensor(wide(v), requires_grad=True) for k, v in model.parameters().items()}
    optimizer = torch.optim.SGD(weights.values(), rate, 0.9)
    step = cm.jit(nn.Trainer(model, loss, optim.SGD(rate, 0.9)).step)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        given = (
            torch.tensor(wide(v) if v.dtype.kind == "f" else v.astype(int)) for v in (x, target)
        )
        expected = torch_loss(torch, torch.nn.functional, weights, *given)
        expected.backward()
        optimizer.step()
        losses.append(float(step(x, target)))
        assert losses[-1] == pytest.approx(expected.item(), 1e-4)
    assert losses[-1] < 0.9 * losses[0]
    for name, found in model.parameters().items():
        np.testing.assert_allclose(found, weights[name].detach(), 1e-4, 1e-5, err_msg=name)


def layer(weights, name):
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


@pytest.mark.long
def test_a_convolutional_network():
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1, activation="relu", **FLOAT32),
        lambda x: cm.max_pool2d(x, 2),
        nn.Conv2d(4, 6, 2, stride=2, groups=2, **FLOAT32),
        lambda x: x.reshape(len(x), -1),
        nn.Linear(24, 3, activation="softmax", **FLOAT32),
    )

    def loss(torch, f, w, x, labels):
        x = f.max_pool2d(f.conv2d(x, *layer(w, 0), padding=1).relu(), 2)
        x = f.conv2d(x, *layer(w, 2), stride=2, groups=2)
        return f.cross_entropy(f.linear(x.flatten(1), *layer(w, 4)), labels)

    x, labels = normal((6, 1, 8, 8)), np.arange(6, dtype=np.int32) % 3
    assert_follows_torch(model, "cross_entropy", x, labels, loss)


class Transformer(nn.Module):
    def __init__(self):
        self.embed, self.places = nn.Embedding(7, 8, **FLOAT32), cm.zeros((5, 8), **FLOAT32)
        self.blocks = [
            [
                nn.LayerNorm(8, **FLOAT32),
                nn.Linear(8, 24, **FLOAT32),
                nn.RMSNorm(8, **FLOAT32),
                nn.MLP([8, 16, 8], "gelu", **FLOAT32),
            ]
            for _ in range(2)
        ]

    def forward(self, ids):
        x = self.embed(ids) + self.places
        for first, qkv, second, mlp in self.blocks:
            q, k, v = qkv(first(x)).reshape(-1, 5, 3, 2, 4).transpose(2, 0, 3, 1, 4)
            x = x + cm.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(x.shape)
            x += mlp(second(x))
        return x @ self.embed.weight.T / 4


@pytest.mark.long
def test_a_transformer():
    def loss(torch, f, w, ids, labels):
        x = w["embed.weight"][ids] + w["places"]
        for name in "blocks.0", "blocks.1":
            qkv = f.linear(f.layer_norm(x, [8], *layer(w, f"{name}.0")), *layer(w, f"{name}.1"))
            qkv = qkv.view(-1, 5, 3, 2, 4).permute(2, 0, 3, 1, 4)
            x = x + f.scaled_dot_product_attention(*qkv, is_causal=True).transpose(1, 2).flatten(2)
            y = f.linear(
                f.rms_norm(x, [8], w[f"{name}.2.weight"], 1e-6), *layer(w, f"{name}.3.layers.0")
            )
            x = x + f.linear(f.gelu(y), *layer(w, f"{name}.3.layers.1"))
        return f.cross_entropy((x @ w["embed.weight"].T / 4).flatten(0, 1), labels.flatten())

    ids = np.random.default_rng(0).integers(7, size=(3, 6), dtype=np.int32)
    assert_follows_torch(Transformer(), "cross_entropy", ids[:, :-1], ids[:, 1:], loss)


class Field(nn.Module):
    def __init__(self):
        grid = nn.DenseGrid(2, 1, 4, 3, table=normal((16, 4)) / 4)
        self.net = nn.MLP([4, 16, 1], "softplus", encoding=grid, **FLOAT32)

    def forward(self, x):
        return self.net(x)[:, 0], cm.grad(lambda x: self.net(x).sum())(x)


@pytest.mark.long
def test_a_distance_field_with_an_eikonal_loss():
    def ours(prediction, target):
        distance, slope = prediction
        return cm.square(distance - target) + cm.square(np.linalg.norm(slope, axis=1) - 1)

    def theirs(torch, f, w, x, target):
        x.requires_grad_()
        tents = (1 - (3 * x[..., None] - torch.arange(4)).abs()).relu()
        table = w["net.encoding.table"].view(4, 4, 4)
        y = torch.einsum("ri,rj,jif->rf", tents[:, 0], tents[:, 1], table)
        y = f.linear(f.softplus(f.linear(y, *layer(w, "net.layers.0"))), *layer(w, "net.layers.1"))
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return ((y[:, 0] - target).square() + (slope.norm(dim=1) - 1).square()).mean()

    x = np.random.default_rng(0).random((200, 2), np.float32)
    assert_follows_torch(Field(), ours, x, np.linalg.norm(x - 0.5, axis=1) - 0.3, theirs)


def squared_error(prediction, target):
    return cm.square(prediction - target)


@pytest.mark.parametrize("bank", [False, True])
@pytest.mark.long
def test_a_function_and_apply_take_the_steps_of_the_named_loss(bank):
    x, target, weight = normal((40, 4)), normal((40, 3), seed=1), np.abs(normal(40, seed=2))
    ids = {"ids": np.arange(40) % 2 * 2} if bank else {}
    weight[3], holed = 0, np.where(np.arange(40)[:, None] == 3, np.nan, target)

    def trainer(loss):
        net = nn.MLPBank.random(3, [4, 8, 3], seed=0) if bank else nn.MLP([4, 8, 3], seed=0)
        return nn.Trainer(net, loss, optim.SGD(0.1, 0.5, 0.1), clip_norm=0.5)

    named, own, applied = trainer("l2"), trainer(squared_error), trainer("l2")
    gradient = cm.grad(lambda net: (squared_error(net(x, **ids), target) * weight[:, None]).mean())
    for _ in range(2):
        losses = [float(each.step(x, holed, sample_weight=weight, **ids)) for each in (named, own)]
        assert losses[0] == pytest.approx(losses[1], 1e-3)
        applied.apply(gradient(applied.net))
    for name, expected in named.net.parameters().items():
        for each in own, applied:
            np.testing.assert_allclose(each.net.parameters()[name], expected, atol=1e-4)


def test_cross_entropy_is_the_fused_one_and_reports_a_bad_label():
    x, labels, weight = normal((9, 4)), np.arange(9) % 3, np.abs(normal(9, seed=2))
    x[2], weight[2] = 1e30, 0
    nets = [nn.Linear(4, 3, seed=0, **FLOAT32) for _ in range(2)]
    fused, taped = (
        nn.Trainer(net, "cross_entropy", optim.SGD(0.5))
        for net in (nets[0], nn.Sequential(nets[1]))
    )
    for _ in range(2):
        losses = [float(each.step(x, labels, sample_weight=weight)) for each in (fused, taped)]
        assert losses[0] == pytest.approx(losses[1], 1e-5)
    before = nets[1].weights()[0][0]
    with pytest.raises((ValueError, IndexError), match="label"):
        float(taped.step(x, cm.asarray(labels + 1, cm.int32), sample_weight=weight))
    assert_same(cm.asarray(nets[1].weights()[0][0]), before)


def test_a_bare_grid_learns_and_refuses_points_outside_its_box():
    x = np.random.default_rng(0).random((500, 2), np.float32)
    trainer = nn.Trainer(nn.DenseGrid(2, 1, 2, 2), optimizer=optim.Adam(0.05))
    assert trainer.fit(x, x, 60, 100, progress=False, jit=True)[-1] < 1e-3
    with pytest.raises(ValueError, match="outside the grid's box"):
        nn.Trainer(Field(), lambda y, _: y[0]).step(x + 1)


class Tiny(nn.Module):
    def __init__(self):
        self.embed, self.dropout = (
            nn.Embedding.from_weights(np.ones((2, 4)), dtype=cm.float16),
            nn.Dropout(),
        )
        self.columns = cm.ones((4, 2), cm.float32).T

    def forward(self, ids):
        return self.dropout(self.embed(ids)) * self.columns


def test_steps_too_small_for_float16_add_up_and_a_write_is_kept():
    model = Tiny().eval()
    trainer = nn.Trainer(model, lambda y, _: y.sum(), optim.SGD(2**-14))
    for _ in range(16):
        trainer.step([0, 1])
    assert_same(model.embed.weight, np.full((2, 4), 1 - 2**-10, np.float16))
    model.embed.weight[0] = 3
    trainer.step([0, 1])
    assert model.embed.weight[0, 0] == 3
    np.testing.assert_allclose(model.columns[1], 1 - 17 * 2**-14, atol=1e-6)


def test_a_checkpoint_resumes_exactly_and_asks_for_its_loss(tmp_path):
    ids, target = np.int32([[0, 1], [1, 1], [1, 0]]), normal((3, 2, 4))
    trainer = nn.Trainer(Tiny(), squared_error, ema=0.5)
    trainer.fit(ids, target, 3, 2, progress=False)
    trainer.save(tmp_path / "trainer")
    loaded, pickled = cm.load(tmp_path / "trainer"), pickle.loads(pickle.dumps(trainer))
    with pytest.raises(TypeError, match=r"set trainer\.loss"):
        loaded.step(ids, target)
    loaded.loss = squared_error
    runs = [each.fit(ids, target, 3, 2, progress=False) for each in (trainer, loaded, pickled)]
    assert runs[0] == runs[1] == runs[2]
    average = trainer.averaged().columns.numpy()
    assert_same(loaded.averaged().columns, average)
    assert 0 < np.abs(average - trainer.net.columns.numpy()).max() < 2e-3


def test_a_step_whose_gradient_is_not_finite_changes_nothing():
    trainer = nn.Trainer(Tiny(), lambda y, _: cm.sqrt(y - y))
    trainer.step([0, 1])
    assert trainer.skipped == 1
    assert all((x == 1).all() for x in trainer.net.parameters().values())


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda t: t.apply({}), ValueError, "lacks 'embed.weight'"),
        (lambda t: t.apply(t.net.parameters() | {"x": 1}), ValueError, "'x', which is no param"),
        (lambda t: t.apply(t.net.parameters() | {"columns": [1]}), ValueError, r"be \(2, 4\)"),
        (lambda t: t.step(([0], [1])), TypeError, "one array"),
        (lambda t: t.apply([]), TypeError, "a dict by name"),
        (lambda t: nn.Trainer(t.net, lambda y, _: y > 0).step([0, 1]), TypeError, "not bool"),
        (lambda t: t.step([0, 1], np.ones((3, 4))), ValueError, r"\(2, 4\), not \(3, 4\)"),
        (lambda t: t.step([0, 1], np.ones((2, 4)), input_gradient=True), TypeError, "x has no"),
        (lambda t: t.fit([0, 1], np.ones((3, 4))), ValueError, "must agree"),
        (lambda t: nn.Trainer(t.net, lambda *_: 1.0).step([0, 1]), TypeError, "return an Array"),
        (lambda t: cm.grad(lambda y: t.step([0, 1], y))(normal((2, 4))), TypeError, "under grad"),
        (lambda t: (delattr(t.net, "columns"), t.apply({})), ValueError, "make a new Trainer"),
    ],
)
def test_misuse_is_named(call, error, text):
    trainer = nn.Trainer(Tiny())
    with pytest.raises(error, match=text):
        call(trainer)
    assert trainer.steps == 0


class Scaled(nn.Module):
    def __init__(self, weight):
        self.weight = weight

    def forward(self, x):
        return x * self.weight * (2 if self.training else 1)


def test_a_jitted_step_follows_the_model_and_a_scalar_is_refused():
    model, x = Scaled(cm.ones((), cm.float32)), cm.ones((1, 1), cm.float32)
    step = cm.jit(nn.Trainer(model, optimizer=optim.SGD(1 / 16)).step)
    assert float(step(x, 0 * x)) == 4
    model.eval()
    assert float(step(x, 0 * x)) == 1 / 4
    model.weight = cm.full((), 3, cm.float32)
    assert float(step(x, 0 * x)) == 9
    with pytest.raises(TypeError, match="weight is a scalar"):
        nn.Trainer(Scaled(x.sum()))


@pytest.mark.needs("float64")
def test_a_float64_parameter_keeps_its_digits():
    model = Scaled(cm.asarray([1 + 2**-40]))
    nn.Trainer(model, optimizer=optim.SGD(0.5)).apply({"weight": np.ones(1)})
    assert model.weight.tolist() == [0.5 + 2**-40]


def test_a_sequentials_cross_entropy_takes_the_logits_however_large():
    net, x = nn.Linear.from_weights([[30.0]], activation="sigmoid"), np.ones((1, 1))
    trainer = nn.Trainer(nn.Sequential(cm.abs, net), "binary_cross_entropy", optim.SGD(1.0))
    assert trainer.fit(x, 0 * x, 3, None, progress=False) == pytest.approx([30, 29, 28])
