"""Detection in many photos: reading them in batches, and looking closer at large ones."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress
from pgmm._runtime.threads import runs_of
from pgmm._runtime.work import map_runs
from pgmm.detection.records import Detection
from pgmm.features.attributed import Extractor, Features
from pgmm.features.extraction import Images, Source, extract_sources, list_sources, warn_skipped
from pgmm.features.extractors.views import Zooming, has_detail
from pgmm.features.images.files import digest_of
from pgmm.grammar.detector import Detector
from pgmm.inference.grammar.em import LOWEST_SCORE

BATCH = 32


class Read(NamedTuple):
    """A photo that could be read."""

    source: Source
    name: str
    features: Features


@dataclass(frozen=True, eq=False)
class Scanner(ABC):
    """A detector with its extractor, which finds up to ``max_objects`` in a photo."""

    detector: Detector
    extractor: Extractor
    max_objects: int
    batch: ClassVar[int] = BATCH

    def scan(self, images: Images, progress: Progress) -> Iterator[Detection]:
        """A record for each image, in order. Workers take a batch each."""
        sources = list_sources(images)
        for done, record in enumerate(map_runs(self._scan, sources, self.batch), start=1):
            if record.error:
                warn_skipped(record.image, record.error)
            progress("Reading photos", done, len(sources))
            is_relative = record.digest and not os.path.isabs(record.image)
            yield replace(record, path=os.path.abspath(record.image)) if is_relative else record

    @abstractmethod
    def detect(self, photos: Sequence[Read]) -> list[Detection]:
        """A record for each of a batch."""

    def closer_looks(self, photos: Sequence[Read], wanted: Iterable[int]) -> dict[int, Features]:
        """The features at a higher resolution, of those ``wanted`` photos that have the pixels."""
        extractor = self.extractor
        if self.detector.zoom_cost is None or not isinstance(extractor, Zooming):
            return {}
        large = {
            number: photos[number].source
            for number in wanted
            if not isinstance(photos[number].source.image, Features)
            and has_detail(photos[number].features, extractor)
        }
        closer = zip(large, extract_sources([*large.values()], extractor.zoomed()), strict=True)
        return {number: item.features for number, item in closer if item.features}

    def _scan(self, sources: Sequence[Source]) -> Iterator[Detection]:
        results = zip(sources, extract_sources(sources, self.extractor), strict=True)
        for batch in runs_of(results, self.batch):
            read = [Read(s, name, photo) for s, (name, photo, _) in batch if photo is not None]
            with exclusive():
                found = iter(self.detect(read))
            for source, (name, photo, error) in batch:
                if photo is None:
                    yield Detection(name, score=LOWEST_SCORE, error=error)
                else:
                    is_file = isinstance(source.image, str | bytes | os.PathLike)
                    digest = digest_of(source.image) if is_file else None  # type: ignore[arg-type]
                    yield replace(next(found), digest=digest, model=self.detector.digest)
