"""Reading scikit-learn's multilayer perceptrons."""

import sys
from typing import Any

from .._modules._layers import WeightsLike

# scikit-learn's other names are coopml's too.
_RENAMED = {"identity": "none", "logistic": "sigmoid"}


def read_sklearn(model: Any) -> tuple[WeightsLike, str, str]:
    """A model's weights, hidden activation and output activation."""
    # Whoever has such a model has imported its module, so coopml never needs to.
    module = sys.modules.get("sklearn.neural_network")
    kind = type(model).__name__
    if module is None or not isinstance(model, (module.MLPClassifier, module.MLPRegressor)):
        advice = "; pass its last step, and transform the input first" if kind == "Pipeline" else ""
        raise TypeError(f"from_sklearn takes an MLPClassifier or MLPRegressor, not {kind}{advice}")
    if not hasattr(model, "coefs_"):
        raise ValueError(f"from_sklearn: this {kind} is not fitted; call its fit method first")
    weights = [(w.T, b) for w, b in zip(model.coefs_, model.intercepts_, strict=True)]
    hidden, output = model.activation, model.out_activation_
    return weights, _RENAMED.get(hidden, hidden), _RENAMED.get(output, output)
