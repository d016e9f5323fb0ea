"""The walk down the trees takes twice as long if its choice of a child becomes a branch."""

from llvmlite import binding as llvm
from numba import typeof

from streams.kernels import machine_code
from streams.kernels.entry_points import source_of
from streams.model.embedded import EmbeddedModel
from streams.trees.settings import LearnerSettings
from streams.trees.stacked.paths import Paths, _descend


def test_the_choice_is_still_marked_as_unpredictable_once_it_is_optimised():
    model = EmbeddedModel(LearnerSettings(), 1).aggregator.learner.model
    paths = Paths.sized(10, 4, 1)
    arguments = tuple(map(typeof, (model, paths.spread, 1, paths)))
    module = llvm.parse_assembly(source_of(_descend.py_func, arguments, "descend").text)
    machine_code._optimise(module, machine_code._target_machine())
    assert any(" select " in each and "!unpredictable" in each for each in str(module).splitlines())
