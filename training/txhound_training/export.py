"""Exports networks and trees to ONNX, and checks that the serving runtime agrees with them."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from txhound.models.runtime import open_sessions
from txhound.models.scorers import run_model
from txhound.settings import Device
from txhound.wallets.tensors import ModelInputs

MAX_LOGIT_ERROR = 1e-3
_SAMPLE_SIZE = 10_000


class ExportError(Exception):
    """An exported model does not give the logits of its original."""


def module_to_onnx(
    module: torch.nn.Module,
    arguments: Mapping[str, torch.Tensor],
    dynamic_axes: Sequence[Mapping[int, str]],
    outputs: Sequence[str],
) -> bytes:
    """Export a torch module. `dynamic_axes` names each argument's axes of variable length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(arguments.values()),
            input_names=list(arguments),
            output_names=outputs,
            dynamic_shapes=list(dynamic_axes),
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter records stack traces, and with them the paths of the training machine.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    return bytes(model.SerializeToString())


def checked_export(
    name: str,
    exported: bytes,
    original: Callable[[ModelInputs], NDArray[np.float64]],
    inputs: ModelInputs,
) -> float:
    """Return an export's largest error in logit on a sample. Raise if it is too large."""
    sample = inputs.take(slice(None, None, max(1, len(inputs) // _SAMPLE_SIZE)))
    (session,) = open_sessions([exported], Device.CPU).sessions
    error = float(np.abs(run_model(session, sample) - original(sample)).max())
    if not error <= MAX_LOGIT_ERROR:
        raise ExportError(f"the exported {name} differs from its original by {error:.3g} in logit")
    return error
