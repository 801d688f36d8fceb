"""One round of ``discover``: what it is taught, where it starts, and what it adds to the store."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pgmm._runtime.errors import InputError, warn
from pgmm._runtime.progress import Progress
from pgmm.curation.binding import bind_groups, bind_round, renumber
from pgmm.curation.corrections import SAME, overlaps
from pgmm.curation.earlier_work import inherited_label_map
from pgmm.curation.run_folder import MODEL, RunFolder, take_edits
from pgmm.curation.run_labels import Given, add_labels
from pgmm.curation.store import Photo, Store
from pgmm.detection.label_map import DROPPED, LabelMap
from pgmm.detection.records import LISTED, Detection
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.images.files import digest_of
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.detector import Detector
from pgmm.grammar.estimator import GrammarModel
from pgmm.grammar.label_settings import with_labels
from pgmm.labels.label import Label, marked
from pgmm.labels.matching import warn_of
from pgmm.labels.placing import shape_of

SAME_RESOLUTION = 0.3  # the log ratio of two numbers of patches


def settings_of(model: GrammarModel) -> dict[str, Any]:
    """The arguments that a further round on its folder keeps, besides the features and the seed."""
    own, turns = model.get_params(deep=False), model.summary()["pose"] == "any"
    return {name: own[name] for name in ("mirror", "patches", "priors")} | {
        "pose": "any" if turns else None
    }


@dataclass(eq=False)
class Round:
    """Fits a model to some photos, with the work that a run's folder holds.

    Attributes:
        old, stored: the folder's findings and store, as they were when the round began.
        placed: the labels that were ``given``, by their photos' numbers.
        complete: as ``discover`` was told.
    """

    model: GrammarModel
    photos: list[str]
    old: Sequence[Detection]
    stored: Store
    placed: dict[int, list[Label]]
    complete: bool | None
    given: bool

    def learnt(
        self, run: RunFolder, least: float, progress: Progress
    ) -> tuple[list[Detection], Callable[[Store], Sequence[int | None]]]:
        """The findings from a ``least`` probability, and the ``change`` for ``RunFolder.write``."""
        model, taught, of_start = self.model, self.stored.copy(), self._take_start()
        config = Configuration.of(model.get_params(deep=False))
        self._add(taught, of_start)
        new = config.layered and bool(self.placed or (taught.pending and taught.photos))
        if earlier := run.model(config, self.stored.pending, unedited=new):
            bind_groups(taught, earlier._fitted.detector.label_map, self.old)
            earlier = earlier if take_edits(earlier, taught) else None
        renumber(taught)
        labels = self._labels(taught) if self.given or config.layered else []
        if new and labels and earlier and self._goes_on_from(earlier, config, labels):
            model, earlier = model.set_params(start=earlier, grow=True), None
        complete = None if labels or taught.photos else self.complete
        model.fit(self.photos, labels=labels or None, complete=complete, progress=progress)

        own = model._fitted.detector.label_map
        seen = own  # what is dropped is found too, so that a drop can be taken back
        if any(each.dropped for each in taught.categories.values()):
            seen = LabelMap.of([len(own.names) if c == DROPPED else c for c in own.of_group])
        records = self._findings(seen, least, progress)
        label_map = self._inherited(earlier, records, taught, least, progress) if earlier else own

        found = {
            label_map.key(o.group or 0)
            for r in records
            for o in r.objects
            if o.probability >= LISTED
        }
        had = {each.name for record in self.old for each in record.objects if not each.reviewed}
        if labels and (lost := sorted({*filter(None, label_map.names)} & had - found)):
            warn(f"nothing is now found of {', '.join(map(repr, lost))}; accept or draw some")

        def change(store: Store) -> Sequence[int | None]:
            edited = (store.photos, store.categories) != (
                self.stored.photos,
                self.stored.categories,
            )
            self._add(store, of_start)
            grown = bool(labels) and not model._as_start().from_boxes
            bind_round(store, self.stored, label_map, self.old, records, grown)
            groups, store.pending = store.binding.groups, edited
            if labels:
                ids = {t: groups[own.of_group.index(n)] for n, t in enumerate(own.titles)}
                store.rounds.append(_figures(model, labels, ids))
            return [groups[seen.of_group.index(n)] for n in range(len(seen.names))]

        return records, change

    @cached_property
    def _digests(self) -> list[str]:
        return [digest_of(photo) or photo for photo in self.photos]

    def _take_start(self) -> Given:
        """A start from a run's folder brings that run's edits, and its labels of other photos."""
        start = self.model.start
        if not (isinstance(start, GrammarModel) and start._file and start._file.name == MODEL):
            return {}
        if not (run := RunFolder(start._file.parent)).holds_run_of(start):
            return {}
        records, store = run.read()
        bind_groups(store, start._fitted.detector.label_map, records)
        take_edits(start := copy.copy(start), store)
        self.model.set_params(start=start)
        titles = store.titles()
        own = {k: (p.blank(), store.labels_of(p, 0, titles)) for k, p in store.photos.items()}
        return {key: pair for key, pair in own.items() if pair[1] and key not in self.stored.photos}

    def _add(self, store: Store, of_start: Given) -> None:
        add_labels(store, of_start)
        given = {}
        for number, own in self.placed.items():
            if own and (shape := shape_of(self.photos[number])):
                size = (shape[1], shape[0]) if shape[2] > 4 else shape[:2]
                given[self._digests[number]] = Photo(self.photos[number], size), own
        add_labels(store, given)
        if self.complete is not None:
            old = store.copy()
            for key in store.photos.keys() & (given if self.given else self._digests):
                boxed = all(each.box for each in store.photos[key].labels)
                store.put(key, store.photos[key]._replace(complete=self.complete and boxed))
            store.record("--complete" if self.complete else "--partial", old)

    def _labels(self, store: Store) -> list[Label]:
        """Complete photos teach only what is boxed, so they wait until each name has a box."""
        titles, keys = store.titles(), self._digests if store.photos else []
        by_photo = [
            _consistent(store.labels_of(store.photos[key], number, titles))
            for number, key in enumerate(keys)
            if key in store.photos
        ]
        names, present = {*self.photos}, {*keys}
        changed = [p.name for k, p in store.photos.items() if p.name in names and k not in present]
        changed = [
            name for name in changed if self._digests[self.photos.index(name)] not in store.photos
        ]
        warn_of(changed, "photos have changed since they were labelled, so their labels are unused")
        labels = [each for own in by_photo for each in own]
        boxed = {each.name for each in labels if each.box and not (each.rejected or each.difficult)}
        unboxed = sorted({store.categories[n].name or "" for n in store.learnt()} - {"", *boxed})
        waits = unboxed and self.complete is None and not self.given
        if waits and any(each.complete for each in labels):
            warn(
                f"no box shows {', '.join(map(repr, unboxed))} yet, so the complete photos teach "
                "only as partial ones; accept or draw some, or drop those categories"
            )
        if waits or self.complete is False:
            labels = [each for own in by_photo for each in marked(own, False)]
        if self.given and not labels:
            raise InputError("no label is left in a photo that can be read; check them")
        if labels and not (self.given or any(each.name for each in labels)):
            warn("empty photos teach only once some photo has a box; draw or accept one")
            return []
        return labels

    def _goes_on_from(
        self, earlier: GrammarModel, config: Configuration, labels: list[Label]
    ) -> bool:
        """Whether new labels only correct the folder's last model, which is then the start."""
        start, asked = earlier._as_start(), self.model.get_params(deep=False)
        plain = {name: asked[name] for name in ("features", "pursuit", "seed")}
        usual = GrammarModel(**plain).get_params(deep=False)
        if not start.ownership or asked not in (usual, usual | settings_of(earlier)):
            return False
        fresh, boxed = with_labels(config, labels, self.photos), {e.name for e in labels if e.box}
        extractor, before = fresh.extractor, start.extractor
        if isinstance(extractor, Dinov2) and isinstance(before, Dinov2):
            near = abs(math.log(extractor.count / before.count)) < SAME_RESOLUTION
            extractor = replace(before, weights=extractor.weights) if near else extractor
        names = earlier._fitted.detector.label_map.names
        kept = not fresh.complete or {*filter(None, names)} <= boxed
        return extractor == before and fresh.complete == start.from_boxes and kept

    def _findings(self, label_map: LabelMap, least: float, progress: Progress) -> list[Detection]:
        (model := copy.copy(self.model))._set_label_map(label_map)
        masks = model._fitted.detector.gives_masks
        return model.detect(
            self.photos,
            min_probability=least,
            min_further=least if masks else 0.5,  # SIFT searches again for each that reaches it
            masks=masks,
            progress=lambda _, done, total: progress("Finding objects", done, total),
        )

    def _inherited(
        self,
        earlier: GrammarModel,
        records: list[Detection],
        taught: Store,
        least: float,
        progress: Progress,
    ) -> LabelMap:
        """The new model's label map, with the edits of one that was not its start."""
        old, new, titles = earlier._fitted.detector, self.model._fitted.detector, taught.titles()
        labelled = {
            titles[taught.root(e.category)] for p in taught.photos.values() for e in p.labels
        }
        changed = self.model._as_start().from_boxes > earlier._as_start().from_boxes
        if changed and (lost := len({*old.label_map.titles} - labelled)):
            warn(
                f"complete photos teach only what is boxed, so {lost} of the earlier run's "
                "categories are not kept; --partial keeps them"
            )
        named = all(new.label_map.names) and {*filter(None, old.label_map.names)} <= labelled
        if named or not old.edited:
            return new.label_map
        if old.digest == new.digest and not any(new.label_map.names):
            return old.label_map
        (unedited := copy.copy(earlier))._set_label_map(None)
        before = unedited.detect(
            self.photos,
            min_probability=least,
            progress=lambda _, done, total: progress("Keeping the names", done, total),
        )
        return inherited_label_map(old, before, new, records, labelled | self._emptied(old))

    def _emptied(self, old: Detector) -> set[str]:
        """The names of which the last run found nothing either."""
        found = {each.name for record in self.old for each in record.objects}
        return {name for name in old.label_map.names if name and name not in found} & {
            *self.stored.binding.titles
        }


def _consistent(labels: Sequence[Label]) -> list[Label]:
    """Without the rejection of a box that a better one has replaced, which is no background."""
    boxes = [each.box for each in labels if each.box and not each.rejected]
    return [e for e in labels if not (e.rejected and (overlaps(e.box, boxes) >= SAME).any())]


def _figures(
    model: GrammarModel, labels: Sequence[Label], ids: dict[str, int | None]
) -> dict[str, Any]:
    held = model.summary().get("held_out") or {"photos": 0, "classes": {}}
    return {
        "boxes": sum(bool(each.box and not each.rejected) for each in labels),
        "complete": len({each.image for each in labels if each.complete}),
        "held_out": held["photos"],
        "classes": [{"id": ids[t]} | own for t, own in held["classes"].items() if ids.get(t)],
    }
