"""
Trains GraphSAGE on a synthetic power-law graph. The graph and the sampling are on the GPU, and the
features stay on the host: in a gpustage table, or behind PyTorch's pinned index_select.
"""

import argparse
import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import gpustage
import torch
from torch import nn

CLASSES = 16
DEGREE = 16
FAN_OUTS = (15, 10, 5)


class Graph:
    """In-degrees follow a power law. Most edges stay within a class, which the features hint at."""

    def __init__(self, nodes, width, device):
        torch.manual_seed(1)
        groups = nodes // CLASSES
        self.nodes = nodes = groups * CLASSES
        self.labels = torch.arange(nodes, device=device) % CLASSES
        rank = (torch.rand(nodes, DEGREE, device=device) ** 3 * groups).long().clamp(max=groups - 1)
        strays = torch.rand(nodes, DEGREE, device=device) < 0.2
        classes = torch.where(strays, torch.randint_like(rank, CLASSES), self.labels[:, None])
        self.neighbours = torch.randperm(groups, device=device)[rank] * CLASSES + classes
        features = torch.randn(nodes, width, device=device)
        features += 0.15 * torch.randn(CLASSES, width, device=device)[self.labels]
        self.features = features.cpu()

    def sample(self, seeds):
        """Gives the nodes to fetch, and for each layer where its nodes and neighbours are."""
        nodes, layers = seeds, []
        for fan_out in FAN_OUTS:
            picks = torch.randint(DEGREE, (len(nodes), fan_out), device=seeds.device)
            reached = torch.cat([nodes[:, None], self.neighbours[nodes[:, None], picks]], dim=1)
            nodes, places = reached.unique(return_inverse=True)
            layers.insert(0, places)
        return nodes, layers


class GraphSage(nn.Module):
    def __init__(self, width, hidden=256):
        super().__init__()
        widths = [width] + [hidden] * (len(FAN_OUTS) - 1) + [CLASSES]
        self.layers = nn.ModuleList(nn.Linear(2 * a, b) for a, b in itertools.pairwise(widths))

    def forward(self, x, layers):
        for linear, places in zip(self.layers, layers, strict=True):
            around = nn.functional.embedding_bag(places[:, 1:].contiguous(), x, mode="mean")
            x = linear(torch.cat([x.index_select(0, places[:, 0]), around], dim=1))
            x = x if linear is self.layers[-1] else x.relu()
        return x


class PinnedFeatures:
    """The usual way, with the same overlap: a thread selects into pinned memory, and copies."""

    def __init__(self, features, device):
        self.features = features
        self.device = torch.device(device)
        self.on_gpu = self.device.type == "cuda"
        self.staging = features[:0]
        self.thread = ThreadPoolExecutor(1)
        self.stream = torch.cuda.Stream(device) if self.on_gpu else None

    def prefetch(self, nodes):
        rows = torch.empty(len(nodes), self.features.shape[1], device=self.device)
        ready = torch.cuda.current_stream(self.device).record_event() if self.on_gpu else None
        return self.thread.submit(self.fetch, nodes, rows, ready)

    def fetch(self, nodes, rows, ready):
        if len(self.staging) < len(nodes):
            self.staging = torch.empty(2 * len(rows), rows.shape[1], pin_memory=self.on_gpu)
        with torch.cuda.stream(self.stream):
            if ready:
                ready.wait()
            chosen = self.staging[: len(nodes)]
            torch.index_select(self.features, 0, nodes.cpu(), out=chosen)
            return rows.copy_(chosen)


def train(graph, features, epochs, seeds):
    """Yields each epoch's seconds and accuracy. `features` needs only prefetch(nodes)."""
    device = graph.labels.device
    torch.manual_seed(2)
    model = GraphSage(graph.features.shape[1]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    def prepare(batch):
        nodes, layers = graph.sample(batch)
        return features.prefetch(nodes), layers, graph.labels[batch]

    for _ in range(epochs):
        start, right = time.perf_counter(), 0
        batches = torch.randperm(graph.nodes, device=device)[:seeds].split(1024)
        # Taking them in pairs starts the next batch's fetch before this one's step.
        prepared = itertools.chain(map(prepare, batches), [None])
        for (rows, layers, labels), _next in itertools.pairwise(prepared):
            scores = model(rows.result(), layers)
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            right += (scores.argmax(dim=1) == labels).sum()
        accuracy = int(right) / min(seeds, graph.nodes)
        yield time.perf_counter() - start, accuracy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", default="0", help="an index or host (default: 0)")
    parser.add_argument("--features", choices=["gpustage", "pinned"], default="gpustage")
    parser.add_argument("--sms", type=int, help="the most SMs that a gather may use")
    parser.add_argument("--nodes", type=int, default=4_000_000)
    parser.add_argument("--width", type=int, default=128, help="float32 features of a node")
    parser.add_argument("--seeds", type=int, default=65536, help="nodes trained on in an epoch")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    device = "cpu" if options.gpu == "host" else f"cuda:{options.gpu}"
    graph = Graph(options.nodes, options.width, device)
    with contextlib.ExitStack() as stack:
        if options.features == "gpustage":
            daemon = stack.enter_context(gpustage.private_daemon(gpu=options.gpu))
            gs = stack.enter_context(daemon.connect())
            features = gs.table(graph.features, sms=options.sms)
        else:
            features = PinnedFeatures(graph.features, device)
        for seconds, accuracy in train(graph, features, options.epochs, options.seeds):
            print(f"{seconds:.3f} s, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
