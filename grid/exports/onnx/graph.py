"""Build the whole graph: a loop over a clip's windows, around the stages that PyTorch converts."""

import json
import math
from pathlib import Path
from string import Template

from onnxscript import ir
from onnxscript.ir.passes import common as passes

from grid.exports.onnx.classifiers import blank_features, reads_frames
from grid.exports.onnx.stages import OPSET, converted_stages
from grid.exports.stored import StoredModel
from trainables.audio import SAMPLE_RATE
from trainables.audio.cuts import SHORTEST_MILLISECONDS

MOST_INNER_BYTES = 2_000_000_000  # Of weights in the graph's own file. Protobuf's limit is 2 GiB.

# In ONNX's text syntax. The windows are those of `trainables.upstreams.windows.batches`.
OUTLINE = Template("""
<ir_version: 10, opset_import: ["" : $opset], producer_name: "sergrid">
emotion (float[1, samples] audio) => (float[1, $classes] probabilities)
<int64 one = {1}, int64[1] time = {1}, int64[2] zero_and_one = {0, 1}, double zero = {0},
 int64 least = {$least}, int64 most = {$most}>
{
    length = Size(audio)
    # ONNX has no assertion, so a clip that is too short fails at an index, in a node that names the cause.
    short = Less(length, least)
    fault = Cast<to = 7>(short)
    ["the audio is shorter than $milliseconds ms"] checked_one = Gather(time, fault)
    last = Sub(length, checked_one)
    further = Div(last, most)
    windows = Add(further, one)
    size = Div(length, windows)
    longer = Mod(length, windows)

    sum, squares = Loop(windows, , zero, zero) <body = moments (
        int64 index, bool going, double sum_before, double squares_before
    ) => (bool still_going, double sum_after, double squares_after) {
        $cut
        precise = Cast<to = 11>(window)
        own_sum = ReduceSum<keepdims = 0>(precise)
        own_squares = ReduceSumSquare<keepdims = 0>(precise)
        sum_after = Add(sum_before, own_sum)
        squares_after = Add(squares_before, own_squares)
    }>
    precise_length = Cast<to = 11>(length)
    precise_mean = Div(sum, precise_length)
    mean_square = Div(squares, precise_length)
    squared_mean = Mul(precise_mean, precise_mean)
    precise_variance = Sub(mean_square, squared_mean)
    mean = Cast<to = 1>(precise_mean)
    variance = Cast<to = 1>(precise_variance)

    nothing = $nothing
    gathered, frames = Loop(windows, , nothing, zero) <body = extraction (
        int64 index, bool going, $kind gathered_before, double frames_before
    ) => (bool still_going, $kind gathered_after, double frames_after) {
        $cut
        own_features, own_frames = Window(window, mean, variance)
        gathered_after = $gather(gathered_before, own_features)
        frames_after = Add(frames_before, own_frames)
    }>
    joined = $join
    features = Cast<to = 1>(joined)
    probabilities = Head(features)
}
""")
# The window of this `index`. The first windows, as many as `longer`, have one sample more than `size`.
CUT = """
    still_going = Identity(going)
    indices = Add(index, zero_and_one)
    even_edges = Mul(indices, size)
    extra = Min(indices, longer)
    edges = Add(even_edges, extra)
    start, end = Split<num_outputs = 2>(edges)
    window = Slice(audio, start, end, time)
"""


def save_graph(model: StoredModel, path: Path) -> None:
    """Write the graph. Weights that do not fit into its file go into `<path>.data`."""
    whole = ir.from_onnx_text(_outline(model))
    stages = converted_stages(model)
    for node in list(whole.graph.all_nodes()):
        if node.op_type in stages:
            _substitute(node, stages[node.op_type], whole.graph)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),  # The first loop, unless the upstream normalises waveforms.
        passes.ClearMetadataAndDocStringPass(),  # The exporter's stack traces name this machine's files.
    )(whole)
    whole.metadata_props["labels"] = json.dumps(model.labels, ensure_ascii=False)
    size = sum(value.const_value.nbytes for graph in whole.graphs() for value in graph.initializers.values())
    ir.save(whole, path, external_data=f"{path.name}.data" if size > MOST_INNER_BYTES else None)


def _outline(model: StoredModel) -> str:
    shape = list(blank_features(model).shape)
    if reads_frames(model.method):
        # Joining the frames once takes linear time, unlike joining each window's to those before.
        gathering = {
            "kind": f"seq(float16[1, ?, {shape[-2]}, {shape[-1]}])",
            "nothing": "SequenceEmpty<dtype = 10>()",
            "gather": "SequenceInsert",
            "join": "ConcatFromSequence<axis = 1>(gathered)",
        }
    else:
        gathering = {
            "kind": f"double{shape}",
            "nothing": f"Constant<value = double{shape} {{{', '.join('0' * math.prod(shape))}}}>()",
            "gather": "Add",
            "join": "Div(gathered, frames)",
        }
    return OUTLINE.substitute(
        gathering,
        opset=OPSET,
        classes=len(model.labels),
        milliseconds=SHORTEST_MILLISECONDS,
        least=SHORTEST_MILLISECONDS * SAMPLE_RATE // 1000,
        most=model.upstream.window_seconds * SAMPLE_RATE,
        cut=CUT,
    )


def _substitute(node: ir.Node, stage: ir.Graph, main: ir.Graph) -> None:
    """Move a stage's nodes to the place of `node`, and its weights to the `main` graph."""
    nodes, outputs, weights = list(stage), list(stage.outputs), list(stage.initializers.values())
    ir.convenience.replace_all_uses_with(list(stage.inputs), node.inputs)
    stage.outputs.clear()
    stage.initializers.clear()
    stage.remove(nodes)
    for value in [*weights, *(output for each in nodes for output in each.outputs)]:
        value.name = f"{node.op_type}.{value.name}"
        value.metadata_props.clear()
    for weight in weights:
        main.register_initializer(weight)
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], nodes, node.outputs, outputs)
