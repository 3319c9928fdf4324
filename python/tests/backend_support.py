"""What the tests of the back end share."""

import torch

from strew.torch.backend import Explanation
from strew.torch.backend._options import Options
from strew.torch.backend._partition import partition


class Compiled:
    """A model under the back end, with an account of every graph that was compiled for it.
    No region is declined, unless `regions` is `"auto"`.
    """

    def __init__(self, model, regions="always", **options):
        torch.compiler.reset()
        self.explanation = Explanation()
        self._model = torch.compile(
            model, backend=lambda graph, _: partition(graph, Options(regions), self.explanation), **options
        )

    def __call__(self, *inputs):
        return self._model(*inputs)


def assert_same_training(model, compiled, inputs, **tolerances):
    """Compares the outputs, and the gradients of the inputs and parameters."""
    parameters = list(model.parameters()) if isinstance(model, torch.nn.Module) else []
    leaves = [leaf for leaf in [*inputs, *parameters] if isinstance(leaf, torch.Tensor) and leaf.requires_grad]

    def step(function):
        torch.manual_seed(1)
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        losses = [(output * torch.rand(output.shape)).sum() for output in outputs if output.requires_grad]
        gradients = torch.autograd.grad(losses, leaves, allow_unused=True) if losses else ()
        gradients = [gradient.coalesce() if gradient is not None and gradient.is_sparse else gradient for gradient in gradients]
        return outputs, [output.requires_grad for output in outputs], gradients

    torch.testing.assert_close(step(compiled), step(model), equal_nan=True, **tolerances)
