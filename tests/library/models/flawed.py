"""Bundles whose checksums hold, and that still cannot be used."""

import hashlib
from dataclasses import replace

import numpy as np

from tests.pipelines import changed
from txhound.models.reasons import Forest


def with_file(bundle, version, name, content):
    checksums = bundle.manifest.sha256 | {name: hashlib.sha256(content).hexdigest()}
    bundle = changed(bundle, version=version, sha256=checksums)
    return replace(bundle, files={**bundle.files, name: content}, folder=None)


def unloadable(bundle):
    return with_file(bundle, "unloadable", "gcn.onnx", b"not a model")


def giving_nan(bundle):
    from onnx import TensorProto, helper

    def port(name, shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    nodes = [
        helper.make_node("ReduceSum", ["features"], ["total"], axes=[1], keepdims=0),
        helper.make_node("Sub", ["total", "total"], ["zero"]),
        helper.make_node("Div", ["zero", "zero"], ["logit"]),
    ]
    graph = helper.make_graph(
        nodes, "nan", [port("features", [None, None])], [port("logit", [None])]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)
    return with_file(bundle, "nan", "gcn.onnx", model.SerializeToString())


def unexplainable(bundle):
    forest = Forest.from_bytes(bundle.files["attributions.npz"])
    astray = replace(forest, roots=np.array([10**8], np.int32))
    return with_file(bundle, "unexplainable", "attributions.npz", astray.to_bytes())
