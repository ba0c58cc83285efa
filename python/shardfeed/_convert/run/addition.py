"""Carries out a plan whose fields are added to the samples of a dataset."""

from typing import Any

from shardfeed._errors import ExistsError
from shardfeed._fields import check_names
from shardfeed._storage.history import ADDED, FROM
from shardfeed._storage.meaning import merged, restated, stored_meanings
from shardfeed._storage.store import Store
from shardfeed._storage.transaction import NewRows
from shardfeed._util.text import listing

from .conversion import Conversion


class Addition(Conversion):
    @property
    def _base(self) -> Store:
        assert self.transaction.base
        return self.transaction.base

    def _check_fields(self) -> None:
        if taken := [name for name in self.plan.fields if name in self._base.fields]:
            raise ExistsError(
                f"{self.transaction.name} already has {listing(taken)}, and a field is never replaced. "
                "Choose another name, or leave it out with fields=."
            )
        check_names(self._base.fields | self.plan.fields)

    def _metadata(self, skipped: list[str]) -> dict[str, Any]:
        before = stored_meanings(self._base)
        after = merged([before, self.plan.meanings])
        metadata = restated(self._base.metadata, before, after)
        classes = self._base.metadata.get("classes", metadata.get("classes"))
        if "label" in self._base.fields and "label" not in after and "classes" not in self._base.metadata:
            metadata.pop("classes", None)  # programs take those for the label's
        elif metadata.get("classes") != classes and "label" not in self.plan.meanings:
            by_field = {name: list(each.classes) for name, each in after.items() if each.classes}
            metadata |= {"classes": classes, "classes_by_field": by_field}  # programs rely on what that has said
        return metadata

    def _commit(self, rows: NewRows, skipped: list[str]) -> Store:
        entry = {key: value for key, value in self.fingerprint.entry.items() if key not in ("files", "sources")}
        return self.transaction.commit_fields(rows, self._metadata([]), {ADDED: list(rows.fields), FROM: entry})

    def _summary(self, store: Store, rows: int) -> str:
        return f"added {listing(self.plan.fields)} to {self.transaction.name}"
