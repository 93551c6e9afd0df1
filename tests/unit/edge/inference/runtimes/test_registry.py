import pytest

from edge.inference.runtimes.base import Backend
from edge.inference.runtimes.registry import GPU_VARIANTS, RUNTIMES, VARIANTS, load_backend
from edge.utils.errors import VariantError


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_registry_entry_names_a_backend(runtime):
    assert isinstance(load_backend(runtime), Backend)


@pytest.mark.parametrize("runtime", GPU_VARIANTS.values())
def test_gpu_runtime_source_is_an_exported_variant(runtime):
    assert RUNTIMES[runtime].source_variant in VARIANTS


@pytest.mark.parametrize("runtime", GPU_VARIANTS.values())
def test_gpu_backend_rejects_dynamic_shapes(runtime):
    with pytest.raises(VariantError, match="does not support dynamic input shapes"):
        load_backend(runtime).create_dynamic_session({})
