"""It trains with random numbers and a running statistic, logs from backward, and saves from a thread and at exit."""

import atexit
import random
import threading

import torch


class Noisy(torch.autograd.Function):
    steps = 0

    @staticmethod
    def forward(ctx, x, peak):
        Noisy.steps += 1
        peak.copy_(torch.maximum(peak, x.abs().max()))
        ctx.save_for_backward(mask := torch.rand_like(x) < 0.8)
        return x * mask

    @staticmethod
    def backward(ctx, grad):
        with open("gradients.txt", "a") as log:
            print(grad.norm().item(), file=log)
        return grad * ctx.saved_tensors[0], None


class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.register_buffer("peak", torch.zeros(()))

    def forward(self, x):
        return Noisy.apply(super().forward(x), self.peak)


def train():
    for _ in range(3):
        net.zero_grad()
        net(torch.randn(4, 3)).square().sum().backward()
        net.weight.data -= 0.1 * net.weight.grad


@atexit.register
def save():
    torch.save(net, "last.pt")
    print(type(torch.load("last.pt", weights_only=False)), Noisy.steps, torch.rand(1), random.random())
    print("done")


torch.manual_seed(0)
random.seed(0)
net = Net()
train()
threading.Timer(0.1, train).start()
