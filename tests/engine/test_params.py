"""Parameter declarations and the instances that share their values."""

import copy
import pickle

import pytest

from merlinpy import ConfigError, Params, declare, param
from merlinpy.engine.params import ParamsFactory, anything, get_fields


@declare
class BaseParams(Params):
    size: int = param(int, "A size.", "1")
    key: object = param(anything, "A function.", len)


@declare
class DerivedParams(BaseParams):
    index: int = param(int, "An index.")
    size: int = param(int, "A size.", "2")


def test_subclass_overrides_a_default():
    assert list(get_fields(DerivedParams)) == ["key", "index", "size"]
    assert (BaseParams().size, DerivedParams(index=0).size) == (1, 2)


def test_instances_share_values_and_keep_their_overrides():
    factory = ParamsFactory(DerivedParams, {"size": 5, "key": test_subclass_overrides_a_default})
    instances = [factory.create_instance({"index": str(index)}) for index in range(3)]
    instances += [copy.copy(instances[2]), pickle.loads(pickle.dumps(instances[2]))]
    assert [(instance.index, instance.size) for instance in instances] == [(0, 5), (1, 5), (2, 5), (2, 5), (2, 5)]
    assert {instance.key for instance in instances} == {test_subclass_overrides_a_default}
    with pytest.raises(ConfigError, match="index must be set"):
        factory.create_instance({})
