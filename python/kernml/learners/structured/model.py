"""What a structural SVM learned."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import polars as pl

from kernml.checks import counted
from kernml.convergence import Convergence
from kernml.data import Dataset, as_dataset
from kernml.data.objects import objects
from kernml.learners.structured.hooked import HookDecoder
from kernml.learners.structured.hooks import WeightScores
from kernml.learners.structured.native import NativeDecoder
from kernml.learners.structured.problem import StructuredDual
from kernml.outputs import Outputs
from kernml.protocol import Model
from kernml.run import Run, RunOptions, running
from kernml.scores import StructuredScores
from kernml.structures.builtin import MultiLabel, Ranking, Tagging
from kernml.values import Floats, Label, record


@record
class StructuredModel(Model[StructuredScores]):
    """A fitted `StructuredSVM`. Its examples are rows, or groups as they first occur."""

    decoder: HookDecoder | NativeDecoder
    dual: StructuredDual
    ending: Convergence
    solver: str
    """The solver that finished the fit."""
    oracle_calls: int

    task = "structured"

    def validate(self) -> None:
        examples, count = self.dual.examples, len(self.dual.slacks)
        if isinstance(self.decoder, HookDecoder):
            fits = len(self.decoder.digests) == count
        else:
            fits = len(self.decoder.found_starts) == len(examples) + 1
        if not fits or not ((examples >= 0) & (examples < count)).all():
            raise ValueError("StructuredModel: its constraints do not match its examples")

    @property
    def convergence(self) -> Convergence:
        """`gap` is the duality gap over the objective."""
        return self.ending

    @property
    def structure(self) -> Any:
        """The structure, as its `prepare` returned it."""
        return self.decoder.structure

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        return self.decoder.outputs(data, run)

    def losses(self, data: Dataset, outputs: Outputs) -> Floats:
        return self.decoder.losses(data, outputs)

    def __call__(self, rows: object, **options: Unpack[RunOptions]) -> pl.DataFrame:
        """The same as `predict(model, rows)`. A plain list holds one x for each example."""
        if isinstance(rows, list | tuple) and self._takes_objects(rows):
            rows = objects(rows)
        return super().__call__(rows, **options)

    def _takes_objects(self, rows: list[Any] | tuple[Any, ...]) -> bool:
        if isinstance(self.decoder, HookDecoder):
            return self.decoder.features is None
        if isinstance(self.structure, Ranking):
            # Queries, unless they are one query's rows.
            first = rows[0] if rows else None
            if isinstance(first, list | tuple):
                return not (first and np.isscalar(first[0]))
            return len(getattr(first, "shape", ())) == 2
        return True

    def decode(self, x: Any, **options: Unpack[RunOptions]) -> Any:
        """The output for one example."""
        named = isinstance(self.decoder, HookDecoder) and self.decoder.features is not None
        with running("decode", **options) as run:
            outputs = self.outputs(as_dataset([x]) if named else objects([x]), run)
        if isinstance(outputs.prediction, tuple):
            return outputs.prediction[0]
        return outputs.to_frame()["prediction"].to_list()[0]

    def score(self, psi: Any) -> float:
        """The model's value of a joint feature vector or a list of terms."""
        if not isinstance(self.decoder, HookDecoder):
            return WeightScores(self.weights)(psi)
        with running("score", progress=False) as run:
            return self.decoder.values(run)(psi)

    @property
    def weights(self) -> Floats:
        """The weight vector of a linear model. A built-in structure's is `feature_weights` row by
        row, then any `transitions` or weights of pairs, then any intercepts."""
        if isinstance(self.decoder, HookDecoder):
            with running("weights", progress=False) as run:
                return self.decoder.values(run).weights()
        return np.concatenate([self.feature_weights.ravel(), self.decoder.direct])

    def _built_in(self, name: str, kind: type = object) -> NativeDecoder:
        if not isinstance(self.decoder, NativeDecoder) or not isinstance(self.structure, kind):
            owner = "built-in structures have" if kind is object else f"{kind.__name__} has"
            raise AttributeError(f"only {owner} {name}; see weights")
        return self.decoder

    @property
    def classes(self) -> tuple[Label, ...]:
        """A built-in structure's classes, tags or labels, in the order of its weights."""
        if (classes := self._built_in("classes").classes) is None:
            raise AttributeError("Ranking has no classes")
        return classes.labels

    @property
    def feature_weights(self) -> Floats:
        """Of a linear built-in structure: classes by features, or one row for `Ranking`."""
        decoder = self._built_in("feature_weights")
        if decoder.features is None or decoder.feature_weights is None:
            raise AttributeError("a model with a kernel has no weights for its features")
        return decoder.features.unpack(decoder.feature_weights.T)

    @property
    def intercept(self) -> Floats:
        """Of a built-in structure: each class's constant, which is 0 unless it has `intercept`."""
        return self._built_in("an intercept").intercepts

    @property
    def transitions(self) -> Floats:
        """Of `Tagging`: the weight of each tag (row) being followed by each tag (column)."""
        decoder = self._built_in("transitions", Tagging)
        return decoder.own_weights.reshape(decoder.ids, decoder.ids)

    @property
    def pair_weights(self) -> Floats:
        """Of `MultiLabel`: the symmetric matrix of weights for two labels occurring together."""
        decoder = self._built_in("pair_weights", MultiLabel)
        weights = np.zeros((decoder.ids, decoder.ids))
        if len(decoder.own_weights):
            weights[np.tril_indices(decoder.ids, -1)] = decoder.own_weights
        return weights + weights.T

    @property
    def slacks(self) -> Floats:
        """Each training example's ξ, which is 0 for one of weight 0."""
        return self.dual.slacks

    @property
    def multipliers(self) -> Floats:
        """The Lagrange multiplier of each of `active_constraints`."""
        return self.dual.multipliers

    @property
    def active_constraints(self) -> pl.DataFrame:
        """The outputs with a positive multiplier: `example`, `output`, `loss` and `multiplier`."""
        dual = self.dual
        found = self.decoder.active_outputs() or [None] * len(dual.examples)
        return pl.DataFrame(
            [
                pl.Series("example", dual.examples.copy()),
                pl.Series("output", found, dtype=pl.Object),
                pl.Series("loss", dual.losses.copy()),
                pl.Series("multiplier", dual.multipliers.copy()),
            ]
        )

    @property
    def special_constraints(self) -> pl.DataFrame:
        """A row for each of the learner's `constraints`, with its `slack` and `multiplier`."""
        slacks, multipliers = self.dual.special_slacks, self.dual.special_multipliers
        return pl.DataFrame({"slack": slacks.copy(), "multiplier": multipliers.copy()})

    def facts(self) -> Mapping[str, Any]:
        return {"active_constraints": len(self.multipliers), "oracle_calls": self.oracle_calls}

    def __repr__(self) -> str:
        decoder = self.decoder
        name = decoder.name if isinstance(decoder, HookDecoder) else repr(decoder.structure)
        kernel = "" if decoder.expansion is None else f" with {decoder.expansion.kernel}"
        return (
            f"StructuredModel: {name}{kernel}, {counted(len(self.slacks), 'example')}, "
            f"{counted(len(self.multipliers), 'active constraint')}, "
            f"{counted(self.oracle_calls, 'oracle call')}\n"
            f"{self.solver}: {self.ending}"
        )
