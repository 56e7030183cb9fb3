"""The methods by name."""

from trainables.methods.auto import Auto
from trainables.methods.base import Method
from trainables.methods.coral import Coral
from trainables.methods.dasl import Dasl
from trainables.methods.dat import Dat
from trainables.methods.linear import Linear, Standardize
from trainables.methods.probe import Probe
from trainables.methods.sot import Sot
from trainables.methods.source import Adabn, Source

METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Probe, Linear, Auto, Standardize, Coral, Source, Adabn, Dat, Dasl, Sot)
}
