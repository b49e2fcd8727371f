"""Adam, and Muon, which needs far fewer steps than Adam and so far fewer rounds."""

import numpy as np

from purveyor.models.federated.perceptron import Floats


def adam(gradient: Floats, moments: Floats, step: int, betas: tuple[float, float] = (0.9, 0.999)) -> Floats:
    """The direction of step 1, 2, ... The two `moments` are updated in place."""
    first, second = moments
    first += (1 - betas[0]) * (gradient - first)
    second += (1 - betas[1]) * (gradient**2 - second)
    direction: Floats = first / (1 - betas[0] ** step) / (np.sqrt(second / (1 - betas[1] ** step)) + 1e-10)
    return direction


def muon(momentum: Floats) -> Floats:
    """The matrix with its singular values brought near one, and scaled to the size of an Adam step.

    The Newton-Schulz coefficients are those of Jordan et al., "Muon" (2024).
    """
    x: Floats = momentum / (np.linalg.norm(momentum) + 1e-20)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x * np.float32(0.2 * max(x.shape) ** 0.5)
