"""Flower's side of `secure_sum`: prints the median processor seconds of a SecAgg+ round. It needs only flwr.

python secure_sum_flower.py PARTIES SHARES SIZE ROUNDS
"""

import logging
import sys
from copy import deepcopy
from statistics import median
from time import process_time

import numpy as np
from flwr.app import ConfigRecord, Context, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.compat.common.recorddict_compat import parameters_to_arrayrecord
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.supercore.task_identity import TaskIdentity

PARTIES, SHARES, SIZE, ROUNDS = map(int, sys.argv[1:])
UPDATE = np.random.default_rng(0).uniform(-1, 1, SIZE).astype(np.float32)


class ReadyMade(NumPyClient):
    def fit(self, parameters, config):
        return [UPDATE], 1000, {}


def context(node):
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


class InProcess:
    """A grid that calls each client where the real one would send to it."""

    def __init__(self):
        self.app = ClientApp(client_fn=lambda context: ReadyMade().to_client(), mods=[secaggplus_mod])
        self.nodes = {node: context(node) for node in range(2, PARTIES + 2)}

    def send_and_receive(self, messages, timeout=None):
        return [self.app(deepcopy(message), self.nodes[message.metadata.dst_node_id]) for message in messages]


def one_round(grid):
    server = LegacyContext(context(1))
    for node in grid.nodes:
        server.client_manager.register(GridClientProxy(node, grid, 1))
    server.state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    server.state[MAIN_PARAMS_RECORD] = parameters_to_arrayrecord(ndarrays_to_parameters([UPDATE * 0]), True)
    start = process_time()
    SecAggPlusWorkflow(1.0 if SHARES == PARTIES else SHARES, max(2, 2 * SHARES // 3))(grid, server)
    seconds = process_time() - start
    np.testing.assert_allclose(server.state[MAIN_PARAMS_RECORD].to_numpy_ndarrays()[0], UPDATE, atol=1e-3)
    return seconds


TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
logging.getLogger("flwr").setLevel(logging.ERROR)
print(median(one_round(InProcess()) for _ in range(ROUNDS)))
