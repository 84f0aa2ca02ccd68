"""Functions that run as graphs: their arguments, and the graph for each kind of call."""

from __future__ import annotations

import operator
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._base_array import BaseArray
from ._dispatch import Dispatcher
from ._host import as_number, is_tensor, to_host
from ._session import Call
from ._trace import Trace
from ._traced_number import Source, TracedNumber
from ._transfer import Transfers
from ._variable import Variable, active_trace, tracing

MOST_GRAPHS = 16  # for one function


def flatten(value: Any, leaves: list[Any]) -> Hashable:
    """Appends the arrays and numbers in nested lists, tuples and dicts, and returns the rest."""
    if isinstance(value, (BaseArray, TracedNumber)) or is_tensor(value):
        leaves.append(value)
        return ("leaf", "array")
    if isinstance(value, (list, tuple)):
        return (type(value), tuple(flatten(item, leaves) for item in value))
    if isinstance(value, dict):
        return (dict, tuple((key, flatten(item, leaves)) for key, item in value.items()))
    if (number := as_number(value)) is not None and not isinstance(number, bool):
        leaves.append(number)
        return ("leaf", type(number))
    return ("constant", value)


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    kind, content = structure
    if kind == "leaf":
        return next(leaves)
    if kind == "constant":
        return content
    if kind is dict:
        return {key: unflatten(item, leaves) for key, item in content}
    items = [unflatten(item, leaves) for item in content]
    return kind._make(items) if hasattr(kind, "_make") else kind(items)


class Graph:
    """One trace, defined in the daemon for as long as this lives."""

    def __init__(self, label: str, trace: Trace, result: Any, transfers: Transfers) -> None:
        self.definition: Call | None = None
        self._client = trace.client
        self._label = label
        self._transfers = transfers  # of the connection on which the trace began
        self._name = transfers.new_name()
        self._outputs: dict[str, int] = {}  # the index of each label
        self.first_outputs: list[Variable] = []  # what the trace itself computed
        leaves: list[Any] = []
        self._structure = flatten(result, leaves)
        _check_result(label, self._structure)
        self._results = [self._plan(trace, leaf) for leaf in leaves]
        self._changes = [
            (_source_of(trace, array), self._output(array)) for array, _ in trace.changed.values()
        ]
        self._fetched = list(trace.fetched.values())
        self._captured = [array for array, _ in (*trace.captured.values(), *self._fetched)]

        nodes, needed = _needed(trace.nodes, list(self._outputs))
        inputs = {name: source for name, source in trace.inputs.items() if name in needed}
        self._inputs = list(inputs.values())
        if nodes:
            args = {"inputs": list(inputs), "nodes": nodes, "outputs": list(self._outputs)}
            transfers.require_kept()
            self.definition = self._client._send(
                transfers, label, "graph_define", args | {"name": self._name}
            )

    def serves(self, transfers: Transfers) -> bool:
        if transfers is not self._transfers or (self.definition and self.definition.error):
            return False
        return all(array._current().name == name for array, name in self._fetched)

    def _plan(self, trace: Trace, leaf: Any) -> int | Source:
        """The index of the output that gives a result, or else how to get it from the arguments."""
        if isinstance(leaf, TracedNumber):
            return leaf.source
        if not isinstance(leaf, BaseArray) or leaf._client is not self._client:
            return lambda _: leaf
        if not trace.is_local(leaf):
            put, source = self._client.put, _source_of(trace, leaf)
            return lambda arguments: put(source(arguments))
        if trace.varies(leaf._kept):
            return self._output(leaf)
        constant = leaf._holding(leaf._kept)
        return lambda _: constant._holding(constant._kept)  # each caller may change its own

    def _output(self, array: Variable) -> int:
        if array._kept.label not in self._outputs:
            self._outputs[array._kept.label] = len(self._outputs)
            self.first_outputs.append(array._holding(array._kept))
        return self._outputs[array._kept.label]

    def run(self, arguments: Sequence[Any]) -> Any:
        self.check_changes(arguments)
        outputs = []
        if self.definition:
            inputs = [source(arguments) for source in self._inputs]
            outputs = self._client._launch(
                self._label,
                "graph_run",
                {"name": self._name},
                inputs,
                len(self._outputs),
                after=self.definition,
            )
        return self.finish_call(arguments, outputs)

    def check_changes(self, arguments: Sequence[Any]) -> None:
        """The graph takes its inputs to be apart, so what it changes must reach it only one way."""
        if not self._changes:
            return
        ways = Counter(_memory_of(each) for each in arguments if isinstance(each, Variable))
        ways.update(set(map(_memory_of, self._captured)))
        for source, _ in self._changes:
            if not isinstance(array := source(arguments), Variable):
                raise TypeError(
                    f"{self._label} changes an argument in place, but that is on the host. "
                    "Pass client.put(x), or write x = x + y in place of x += y"
                )
            if ways[_memory_of(array)] > 1:
                raise TypeError(
                    f"{self._label} changes an array in place that it gets in two ways: as an "
                    "argument, and as another or from outside, or as a view. Pass it only once"
                )
            array._require_own_memory()

    def finish_call(self, arguments: Sequence[Any], outputs: Sequence[Variable]) -> Any:
        """Makes the function's changes in place, and returns its result."""
        if self._changes:
            outputs[self._changes[0][1]]._confirm()
        for source, at in self._changes:
            source(arguments)._replace(outputs[at]._kept)
        leaves = (outputs[at] if isinstance(at, int) else at(arguments) for at in self._results)
        return unflatten(self._structure, leaves)

    def __del__(self) -> None:
        if self.definition:
            self._transfers.send_soon("graph_free", {"name": self._name})


def _source_of(trace: Trace, array: Variable) -> Source:
    """For an array that the function did not make."""
    if id(array) in trace.placeholders:
        return operator.itemgetter(trace.placeholders[id(array)][1])
    return lambda _: array


def _memory_of(array: Variable) -> int:
    """The same for arrays that would share their memory in numpy."""
    return id(array._group or array)


def _check_result(label: str, structure: Any) -> None:
    """Refuses an object that could hide arrays, as later calls would return the first call's."""
    kind, content = structure
    if kind == "constant":
        if not isinstance(content, (type(None), bool, str, bytes)):
            raise TypeError(
                f"{label} returned a {type(content).__name__}; a traced function returns arrays "
                "and numbers, alone or in tuples, lists and dicts"
            )
    elif kind != "leaf":
        for item in content:
            _check_result(label, item[1] if kind is dict else item)


def _needed(
    nodes: list[dict[str, Any]], outputs: list[str]
) -> tuple[list[dict[str, Any]], set[str]]:
    """The nodes that the outputs depend on, and the labels that those read."""
    kept, labels = [], set(outputs)
    for node in reversed(nodes):
        if labels.intersection(node["outputs"]):
            kept.append(node)
            labels.update(label for label in node["inputs"] if isinstance(label, str))
            labels.update(at["input"] for at in node["attrs"].values() if isinstance(at, dict))
    return kept[::-1], labels


@dataclass
class Guards:
    """What a function has been seen to look at, besides the structure of its arguments."""

    numbers: set[int] = field(default_factory=set)
    shapes: bool = False

    def key(self, arguments: Sequence[Any]) -> Hashable:
        numbers = tuple((index, arguments[index]) for index in sorted(self.numbers))
        return numbers, tuple(map(_layout, arguments)) if self.shapes else None


def _layout(argument: Any) -> Hashable:
    if isinstance(argument, BaseArray):
        return argument._layout
    return to_host(argument, borrow=True).layout if is_tensor(argument) else None


class TracedFunction:
    def __init__(self, client: Dispatcher[Any], function: Callable[..., Any]) -> None:
        self._client = client
        self._function = function
        self._label = getattr(function, "__name__", "graph")
        self._guards: dict[Hashable, Guards] = {}
        self._graphs: OrderedDict[tuple[Hashable, Hashable], Graph] = OrderedDict()

    def __call__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if active_trace.get() is not None:
            return self._function(*args, **kwargs)  # its ops join the caller's graph

        arguments: list[Any] = []
        structure = flatten((args, kwargs), arguments)
        try:
            guards = self._guards.get(structure) or Guards()
        except TypeError as error:
            raise TypeError(
                f"{self._label}: an argument that is not an array or a number selects a graph, "
                f"so it must be hashable ({error})"
            ) from None

        key = (structure, guards.key(arguments))
        graph = self._graphs.get(key)
        if graph is None or not graph.serves(self._client._transfers()):
            return self._trace(structure, arguments, guards)
        self._graphs.move_to_end(key)
        return graph.run(arguments)

    def _trace(self, structure: Hashable, arguments: list[Any], guards: Guards) -> Any:
        """Runs the function op by op, which gives this call's result and the next one's graph."""
        transfers = self._client._transfers()
        placed = [self._client.put(each) if is_tensor(each) else each for each in arguments]
        trace = Trace(self._client, placed)
        try:
            graph = Graph(self._label, trace, self._record(trace, structure), transfers)
        finally:
            trace.undo_changes()  # they are made below, all or none, as in every later call
        graph.check_changes(arguments)
        outputs, graph.first_outputs = graph.first_outputs, []
        trace.finish()

        # A function that leaves itself an array to change, such as a state that it makes on its
        # first call, does something else on the next.
        if not trace.changed_locals:
            self._remember(graph, structure, placed, guards, trace)
        return graph.finish_call(placed, outputs)

    def _record(self, trace: Trace, structure: Hashable) -> Any:
        placeholders = (
            trace.placeholder(each, index)
            if isinstance(each, BaseArray)
            else TracedNumber(trace.arguments, operator.itemgetter(index), frozenset([index]))
            for index, each in enumerate(trace.arguments.values)
        )
        args, kwargs = unflatten(structure, placeholders)
        with tracing(trace):
            result = self._function(*args, **kwargs)
            leaves: list[Any] = []
            flatten(result, leaves)
            for leaf in leaves:
                if isinstance(leaf, BaseArray):
                    leaf._current()  # a view may have to be taken again
        return result

    def _remember(
        self,
        graph: Graph,
        structure: Hashable,
        arguments: list[Any],
        guards: Guards,
        trace: Trace,
    ) -> None:
        guards.numbers |= trace.arguments.fixed
        guards.shapes |= trace.reads_shapes
        self._guards[structure] = guards
        self._graphs[structure, guards.key(arguments)] = graph
        if len(self._graphs) > MOST_GRAPHS:
            (oldest, _), _ = self._graphs.popitem(last=False)
            if all(each != oldest for each, _ in self._graphs):
                del self._guards[oldest]
