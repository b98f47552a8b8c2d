"""A layer's weights, turned into the settings of a bank. Only the twin is consulted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from photonsim.chip import layers
from photonsim.chip.banks import Circumstances, Results
from photonsim.chip.die import Die
from photonsim.chip.tiling import Tiling
from photonsim.kernels import replay
from photonsim.kernels.blockwise import pieces
from photonsim.kernels.job import Optics
from photonsim.kernels.replay import Recording
from photonsim.kernels.transfers import uploaded
from photonsim.nn.encoding import Encoding, Scales

Pieces = Iterator[tuple[slice, Tensor]]  # runs of turns, each with its controls


@dataclass(eq=False)
class Loading:
    """What a die makes of a program at one temperature, as far as it has been needed."""

    conditions: object = None
    after: object = None  # stands for the controls that the cores held before the first turn
    optics: Optics | None = None  # in the light that the program was made for
    recording: Recording | None = None  # which brings the optics up to date
    # If it was worked out in pieces, these follow.
    tables: tuple[Tensor, ...] = ()  # each has a row for each turn
    first: Tensor | None = None  # the controls of the first turn
    last: Tensor | None = None  # and of the last two
    shared: bool = False  # whether a copy may have the same tables
    interpolated: bool = False  # whether a pass has interpolated its weights from them


@dataclass(eq=False)
class Program:
    """In training on the CPU it is recorded, and then follows its weights as they change in place."""

    twin: Die
    encoding: Encoding
    tiling: Tiling
    scales: Scales
    controls: Tensor | None  # (turns, cores, *a bank's controls); None if they were loaded as they came
    loading: Loading = field(default_factory=Loading)
    token: object = field(default_factory=object)  # stands for its controls, and holds none of their memory
    training: bool = False  # whether its latest call was in training
    awaited: int = 0  # by how many calls, whose backward pass may yet use it as it is
    recording: Recording | None = None
    _recorded_for: object = None
    _believed: Tensor | None = None
    _expected: Tensor | None = None  # the tiles that the twin expects, until the backward pass takes them

    @classmethod
    def of(
        cls, matrices: Tensor, encoding: Encoding, twin: Die, tiling: Tiling, start: Tensor | None,
        stale: bool, for_gradients: bool, for_errors: bool = False,
        load: Callable[["Program", Pieces, Tensor], None] | None = None,
    ) -> "Program":  # fmt: skip
        """`start` holds earlier controls: the answer, unless they are `stale`.

        With `for_errors`, a backward pass is expected to want `believed`. With `load`, no controls are kept.
        It is handed them piece by piece, and the tiles, each piece of which it may then overwrite.
        """
        recording = Recording() if for_gradients and stale and start is not None and matrices.is_cpu else None
        with replay.recorded(recording):
            twin, (tiles, scales) = twin.in_light(encoding.ranges.light), encoding.tiles(matrices, tiling)
            controls = None if start is None else uploaded(start, matrices.device)
            program = cls(twin, encoding, tiling, scales, None, recording=recording)
            if load is not None:
                load(program, program._solved_in_pieces(tiles), tiles)
                return program
            with_notes = recording is not None and scales.tiles is not None and len(pieces(tiles)) == 1
            notes = twin.bank(tiles).notes(tiles) if with_notes else None
            if controls is None or stale:
                controls = layers.solve_in_place(twin, tiling.on_cores(tiles), controls, notes)
            program.controls = controls
            if scales.tiles is not None:
                expected = tiling.room(controls) if for_errors else None
                sums, used = tiles.new_empty(tiles.shape[:-1]), tiling.used(controls.device)
                layers.respond(
                    lambda: twin, controls, Results(expected, sums, notes=notes), Circumstances(used=used)
                )
                program._expect(sums)
                program._expected = None if expected is None or expected.is_inference() else expected
        return program

    def follow(self, weight: Tensor, matrices: Tensor) -> None:
        """Its recording reads `matrices`, and so follows `weight` if they are a view of that."""
        self._recorded_for = _form(weight) if matrices.untyped_storage() is weight.untyped_storage() else None

    def follows(self, weight: Tensor) -> bool:
        """Whether `update` would give the program of this weight, and disturb no one."""
        return self.recording is not None and not self.awaited and self._recorded_for == _form(weight)

    def update(self) -> None:
        assert self.recording is not None
        self.recording.replay()
        self.token = object()

    def freeze(self) -> None:
        """It stays as it is from now on, so that it can be shared."""
        self.recording = self.loading.recording = None
        self.loading.shared = True

    def in_pieces(self) -> Pieces:
        controls = self.controls
        assert controls is not None
        return ((part, controls[part]) for part in pieces(controls, self.twin.bank(controls).temporaries))

    def _solved_in_pieces(self, tiles: Tensor) -> Pieces:
        tiling, twin = self.tiling, self.twin
        used = tiling.used(tiles.device)
        sums = None if self.scales.tiles is None else tiles.new_empty(tiles.shape[:-1])
        for part in pieces(tiles, twin.bank(tiles).temporaries):
            controls = layers.solve_in_place(twin, tiling.on_cores(tiles[part]), None)
            if sums is not None:
                layers.respond(
                    lambda: twin, controls, Results(sums=sums[part]), Circumstances(used=used[part])
                )
            yield part, controls
        if sums is not None:
            self._expect(sums)

    def _expect(self, sums: Tensor) -> None:
        """With the twin's sums, and not the wanted weights', an offset of the inputs meets none of the errors
        that the twin knows of."""
        of_tiles = self.tiling.by_block(self.tiling.in_order(sums))
        self.scales = self.scales._replace(sums=replay.computed(torch.mul, of_tiles, self.scales.tiles))

    def applied_by(self, die: Die, tiles: Tensor | None = None) -> Tensor:
        """The matrices that `die` makes of these controls, in the layer's own units, from its `tiles`."""
        if tiles is None:
            assert self.controls is not None
            tiles = self.tiling.room(self.controls)
            layers.respond(partial(die.in_light, self.twin.light), self.controls, Results(tiles))
        return self.encoding.matrices(self.tiling.in_order(tiles), self.scales, self.tiling)

    @property
    def carried_errors(self) -> bool:
        """Whether a backward pass has wanted `believed`, as none does of a network's first layer."""
        return self._believed is not None

    def believed(self, shape: torch.Size) -> Tensor:
        """The weight that the twin expects, in this shape."""
        if self._believed is None:
            tiles, self._expected = self._expected, None
            with replay.recorded(self.recording):
                self._believed = replay.dense(self.applied_by(self.twin, tiles)).view(shape)
        return self._believed if self._believed.shape == shape else self._believed.view(shape)


def place_in_memory(tensor: Tensor) -> object:
    """No other storage has it while a recording holds this one, even if `share_memory_` frees its address."""
    return tensor.untyped_storage()._cdata, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _form(weight: Tensor) -> object:
    return place_in_memory(weight), torch.get_num_threads()
