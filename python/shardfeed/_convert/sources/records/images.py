"""Image files: in a folder per class, or all alike."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from shardfeed._convert.faults import BadValue, explain
from shardfeed._convert.options import Request
from shardfeed._convert.remedies import Advice, Remedy
from shardfeed._convert.sources.table import Chunk, steps
from shardfeed._convert.sources.widening import refusal, widen
from shardfeed._errors import InvalidError
from shardfeed._fields import Field, describe
from shardfeed._images.decoder import Decoder, read_header, with_open_size
from shardfeed._images.tiff import PagesError
from shardfeed._storage.meaning import is_named_as_mask
from shardfeed._util.text import quote

from .files import FileTable
from .image_survey import ImageInfo, choose_decoder, decoded_form, image_info, make_decoder
from .table import spread

# Decoding an image is about so many times the work of copying its file.
DECODING_COST = 100
# Images whose size varies are put into chunks as if they had this many bytes.
TYPICAL_BYTES = 1 << 18
# Where the size is settled by a flag, no more headers than this are read for the plan.
MOST_HEADERS = 4096
# So many headers are read first, to see early that sizes are mixed. For encoded photos they are all that is needed.
FIRST_HEADERS = 512


class ImageTable(FileTable):
    def __init__(self, files: list[Path], folder: Path | None, request: Request) -> None:
        super().__init__(files, folder, request.side or "image")
        # What a flag calls it.
        self._name = request.shown_name(self._key, lone=True)
        self._last_fault = ""
        if self.rows > FIRST_HEADERS and not request.encodes_images(self._key):
            self._refuse_mixed_sizes(request)
        infos = self._infos(request, self._surveyed(request))
        if not infos:
            raise InvalidError(
                f"none of the images in {self.name} can be read. {self._last_fault}. For such files, use sf.build."
            )
        self._decoder = choose_decoder(self, request, self._key, infos, lone=True)
        self.fields[self._key] = self._field(infos, self._decoder, request)
        if folder and request.names_classes and not self._decoder.mask:
            self._number_classes(files, folder, request.options.classes, "images")
            if len(classes := self.metadata.get("classes", ())) == 2:
                self._advise_on_masks(folder, *sorted(classes, key=is_named_as_mask))
        sizes = [files[row].stat().st_size for row in spread(self.rows)]
        self.cost = max(self.row_bytes(), DECODING_COST * sum(sizes) // len(sizes))

    def _advise_on_masks(self, folder: Path, first: str, second: str) -> None:
        if is_named_as_mask(second) and not is_named_as_mask(first):
            stems = [{Path(path).stem for path, label in self._files if label == number} for number in (0, 1)]
            if stems[0] == stems[1]:
                sources = f"image={folder / first}", f"mask={folder / second}"
                remedy = Remedy({"mask": ["mask"]}, "to pair them", sources)
                self.advice.append(
                    Advice(f"the folders in {folder} look like images and their masks, not like classes", remedy)
                )

    def _refuse_mixed_sizes(self, request: Request) -> None:
        """The plan is then made again, and need not wait for all the headers."""
        if infos := self._infos(request, spread(self.rows, FIRST_HEADERS)):
            self._field(infos, make_decoder(self, request, self._key, infos, lone=True), request)

    def _surveyed(self, request: Request) -> Sequence[int]:
        """Every row, unless there are many and the size is settled anyway."""
        if request.is_mask(self._key):
            return range(self.rows)
        if request.encodes_images(self._key):
            return spread(self.rows, FIRST_HEADERS)
        settled = request.is_ragged(self._key) or request.options.resize
        return spread(self.rows, MOST_HEADERS) if settled else range(self.rows)

    def _infos(self, request: Request, rows: Sequence[int]) -> dict[int, ImageInfo]:
        """By row, of those that can be read."""
        options, mask = request.options, request.is_mask(self._key)
        shared: dict[ImageInfo, ImageInfo] = {}
        infos = {}
        for row in rows:
            info = self._try(lambda file: image_info(read_header(file, mask=mask), options.resize), row)
            if not isinstance(info, BadValue):
                infos[row] = shared.setdefault(info, info)
            elif not options.skip_bad:
                raise info.error(self.where(row))
            else:
                self._last_fault = f"{self.where(row)}: {info.fault}"
        return infos

    def _field(self, infos: dict[int, ImageInfo], decoder: Decoder, request: Request) -> Field:
        ragged = request.is_ragged(self._key)
        first = next(iter(infos))
        model = known = decoded_form(infos[first], decoder).field
        for row, info in infos.items():
            field, axes, _ = decoded_form(info, decoder)
            if ragged and not (request.options.resize or known.encoding) and len(known.shape) == len(field.shape):
                known = with_open_size(known, axes)
            if field == model:
                continue
            merged = widen(known, field, may_vary=ragged and not known.encoding, is_cast=request.is_cast(self._key))
            if isinstance(merged, Field):
                known = merged
                continue
            cause = (
                f"{self.where(row)}: {quote(self._name)} is {describe(field)}, "
                f"but {self.where(first)} has {describe(model)}"
            )
            if merged == "kind" or (merged == "shape" and known.encoding):
                raise InvalidError(f"{cause}. Convert images with other bands or pages apart, or use sf.build.")
            images = None if request.options.resize else self.images[self._key]
            raise refusal(cause, merged, self._name, [model, field], images=images)
        return known

    def _fault(self, error: Exception) -> BadValue:
        if isinstance(error, PagesError):
            return BadValue(str(error), Remedy({"mask": [self._name]}, "to keep them as a stack, or use sf.build"))
        return BadValue(f"the image cannot be read: {explain(error)}")

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        for first, end in steps(start, stop, max(self.row_bytes(), TYPICAL_BYTES)):
            rows = range(first, end) if self._key in keys else ()
            yield self._chunk(first, end, keys, [self._try(self._decoder, row) for row in rows])
