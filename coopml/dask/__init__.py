"""Models on Dask: a device for each worker, and a model mapped over the rows of an array."""

try:
    from ._map import map_model
    from ._plugin import DevicePlugin
except ModuleNotFoundError as _error:
    if (_error.name or "").partition(".")[0] not in ("cloudpickle", "dask", "distributed"):
        raise
    raise ImportError(f'coopml.dask needs {_error.name}: pip install "coopml[dask]"') from None

__all__ = ["DevicePlugin", "map_model"]

# Pickles then name the public module, and survive a move of the private ones.
DevicePlugin.__module__ = map_model.__module__ = __name__
