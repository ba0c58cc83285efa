"""What `Dataset.arrays` gives."""

from collections.abc import Iterator, Mapping

from shardfeed._errors import UnknownFieldError
from shardfeed._fields import Array
from shardfeed._storage.array_shards import Summary
from shardfeed._storage.static_arrays import are_equal
from shardfeed._storage.store import Store
from shardfeed._util.cached import cached_property
from shardfeed._util.text import listing, printable, quote


class Arrays(Mapping[str, Array]):
    """The arrays that all these stores agree on. Each is read when it is first asked for."""

    def __init__(self, stores: list[Store]) -> None:
        self._stores = stores

    def _is_shared(self, name: str) -> bool:
        first, *others = (store.arrays for store in self._stores)
        own = first.summaries[name]
        unlike = {each.summaries.get(name): each for each in others if each.summaries.get(name) != own}
        # An earlier release, or another file, may have the same values in another type.
        return all(
            summary and summary.shape == own.shape and are_equal(first.read(name), each.read(name))
            for summary, each in unlike.items()
        )

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        return {name: each for name, each in self._stores[0].arrays.summaries.items() if self._is_shared(name)}

    def unshared(self) -> list[str]:
        names = dict.fromkeys(name for store in self._stores for name in store.arrays.summaries)
        return [name for name in names if name not in self.summaries]

    def __getitem__(self, name: str) -> Array:
        if name in self.summaries:
            return self._stores[0].arrays.held(name)
        if name in self.unshared():
            raise UnknownFieldError(
                f"the parts of this concat do not all have the same array {quote(name)}. Take it from one of them."
            )
        raise UnknownFieldError(
            f"there is no array {quote(name)}. There are {listing(self, 20) or 'none'}. "
            "`shardfeed info SOURCE` shows which arrays a conversion keeps."
        )

    def __contains__(self, name: object) -> bool:
        return name in self.summaries

    def __iter__(self) -> Iterator[str]:
        return iter(self.summaries)

    def __len__(self) -> int:
        return len(self.summaries)

    def __repr__(self) -> str:
        return f"<arrays; {', '.join(f'{printable(name)}: {each}' for name, each in self.summaries.items()) or 'none'}>"
