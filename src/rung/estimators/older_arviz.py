"""A `DataTree` that ArviZ 0.x accepts too, which is the ArviZ that Python 3.11 gets.

That version takes only its own `InferenceData`, whose groups are attributes that hold datasets.
"""

from importlib import metadata
from typing import Any

import xarray


def tree_class() -> type[xarray.DataTree]:
    """The kind of tree that the installed ArviZ takes."""
    if not any(each.version.startswith("0.") for each in metadata.distributions(name="arviz")):
        return xarray.DataTree
    import arviz

    arviz.InferenceData.register(_InferenceTree)
    return _InferenceTree


class _Group(xarray.Dataset):
    """A dataset that also answers, as a node of a tree does, when asked for its dataset."""

    __slots__ = ()

    def to_dataset(self) -> xarray.Dataset:
        return xarray.Dataset(self.data_vars, self.coords, self.attrs)

    ds = dataset = property(to_dataset)


class _Paths(tuple[str, ...]):
    """A tree's `groups` are paths, where ArviZ calls `groups()` for names."""

    def __call__(self) -> list[str]:
        return [path.lstrip("/") for path in self[1:]]


class _InferenceTree(xarray.DataTree):
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if isinstance(found, xarray.DataTree):
            return _Group(found.data_vars, found.coords, found.attrs)
        return found

    @property
    def groups(self) -> _Paths:
        return _Paths(super().groups)
