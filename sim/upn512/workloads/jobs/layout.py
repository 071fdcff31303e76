"""Which xPUs form each group of a job, in Megatron's order: tensor, expert, data, then pipeline parallel."""

from upn512.protocol import InputError

from .job import Group


class Layout:
    """`xpus` in `pp` stages, each of them made of tensor-parallel groups of `tp`."""

    def __init__(self, xpus: int, tp: int = 1, ep: int = 1, pp: int = 1) -> None:
        if xpus % (tp * pp):
            stages = f" in {pp} pipeline stages" * (pp > 1)
            raise InputError(f"{xpus} xPUs do not divide into tensor-parallel groups of {tp}{stages}")
        self.xpus, self.pp = xpus, pp
        stage = xpus // pp
        # Experts lie along the data-parallel ranks, unless there are too few of those.
        apart = 1 if stage // tp % ep else tp
        self._shapes = {
            "tp": (tp, 1),
            "dp": (stage // tp, tp),
            "ep": (ep, apart),
            "dp_ep": (max(1, stage // (ep * apart)), ep * apart),
            "ep_tp": (ep * apart, 1),
            "pp": (pp, stage),
            "all": (xpus, 1),
        }
        self._groups: dict[tuple[str, int], Group] = {}

    def group(self, name: str, size: int | None = None) -> Group:
        """The group of this name. One of another `size` than the layout gives it has adjacent members."""
        known, stride = self._shapes.get(name, (self.xpus, 1))
        size = size or known
        if (name, size) not in self._groups:
            self._groups[name, size] = Group.strided(name, size, stride if size == known else 1, self.xpus)
        return self._groups[name, size]

    def neighbours(self) -> Group:
        """Each xPU with its peer in the next stage, or with the next xPU if there is one stage."""
        if ("neighbours", 2) not in self._groups:
            apart = self.xpus // self.pp if self.pp > 1 else 1
            pairs = tuple((xpu, xpu + apart) for xpu in range(max(1, self.xpus - apart)))
            self._groups["neighbours", 2] = Group("pp", pairs)
        return self._groups["neighbours", 2]
