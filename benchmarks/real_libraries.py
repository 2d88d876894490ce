"""Train through released libraries with and without the debug mode, and compare every bit.

pip install torchdiffeq==0.2.5 linear-operator==0.6.1
"""

import sys
from collections.abc import Callable, Iterable
from importlib.metadata import version

import linear_operator
import torch
from linear_operator.operators import DenseLinearOperator, KroneckerProductLinearOperator
from torch import Tensor, nn
from torchdiffeq import odeint_adjoint

import autograd_lint

STEPS = 3
# Trainable tensors, and the loss that depends on them.
Problem = tuple[Iterable[Tensor], Callable[[], Tensor]]


class Dynamics(nn.Sequential):
    def forward(self, time: Tensor, state: Tensor) -> Tensor:
        return super().forward(state)


def neural_ode() -> Problem:
    dynamics = Dynamics(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
    times = torch.linspace(0, 1, 4)
    return dynamics.parameters(), lambda: odeint_adjoint(dynamics, torch.randn(8, 2), times).square().mean()


def gaussian_process() -> Problem:
    points, scale = torch.randn(24, 2), nn.Parameter(torch.ones(2))

    def loss() -> Tensor:
        kernel = DenseLinearOperator((-torch.cdist(points * scale, points * scale).square()).exp()).add_jitter(0.5)
        targets = torch.randn(24, 1)
        # Conjugate gradients and Lanczos, which draw random probes, in place of Cholesky.
        with linear_operator.settings.max_cholesky_size(0):
            fit, logdet = kernel.inv_quad_logdet(targets, logdet=True)
            return fit + logdet + kernel.solve(targets).square().mean() + kernel.root_decomposition().to_dense().mean()

    return [scale], loss


def kronecker_solve() -> Problem:
    roots = [nn.Parameter(torch.randn(size, size)) for size in (3, 4)]

    def loss() -> Tensor:
        product = KroneckerProductLinearOperator(*(DenseLinearOperator(r @ r.T + torch.eye(len(r))) for r in roots))
        return product.solve(product @ torch.randn(12, 2) + 1).square().mean()

    return roots, loss


def train(problem: Callable[[], Problem]) -> list[bytes]:
    """Every loss and gradient, and the random state afterwards."""
    torch.manual_seed(0)
    parameters, compute_loss = problem()
    optimizer = torch.optim.Adam(parameters := list(parameters), lr=0.01)
    history = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := compute_loss()).backward()
        history += [loss.detach(), *(parameter.grad for parameter in parameters)]
        optimizer.step()
    return [tensor.numpy().tobytes() for tensor in (*history, torch.get_rng_state())]


def main() -> int:
    torch.set_num_threads(1)
    print(", ".join(f"{name} {version(name)}" for name in ("torch", "torchdiffeq", "linear-operator")))
    failed = False
    for problem in (neural_ode, gaussian_process, kronecker_solve):
        expected = train(problem)
        # With libraries=True every check runs on the libraries' own Functions.
        for libraries in (False, True):
            with autograd_lint.debug(libraries=libraries) as watch:
                same = train(problem) == expected
            print(f"{problem.__name__}, {libraries=}: {'bit-identical' if same else 'DIFFERENT'}. {watch.summary()}")
            failed |= not same or not watch.calls or bool(watch.faults) or bool(watch.findings and not libraries)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
