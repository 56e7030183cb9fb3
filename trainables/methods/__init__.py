"""The methods by name."""

from trainables.methods.base import Method
from trainables.methods.probe import Probe
from trainables.methods.sot import Sot
from trainables.methods.source import Source

METHODS: dict[str, type[Method]] = {method.name: method for method in (Probe, Source, Sot)}
