"""Chooses a spine for each long flow, so that the flows of all jobs share the trunks evenly."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

from .domain import Domain
from .plane import Plane
from .trunks import Trunks

Flow = tuple[int, int]
"""From one xPU to another."""


class Planner:
    """Every plane gets the same plan. It avoids the trunks that any plane has lost, where it can.

    Leaves are the nodes of a bipartite graph, flows its edges and spines their colours. A new flow that finds
    no colour free at both ends swaps two along a path, as in the proof of König's theorem. So on a whole
    fabric no trunk carries more flows than the busiest leaf has for each of its trunks, rounded up.
    """

    def __init__(self, domain: Domain, trunks: Trunks) -> None:
        self._domain = domain
        self._topology = domain.topology
        self._trunks = trunks
        self.spines: dict[Flow, int] = {}
        trunks.on_change.append(self._routes_changed)

    def add(self, flows: Iterable[Flow]) -> dict[Flow, int]:
        """Plan those of `flows` that cross the spines. Earlier ones may move to make room."""
        crossing = [flow for flow in flows if len(set(self._leaves(flow))) > 1]
        self._replace(self._plan([*self.spines, *crossing]))
        return {flow: self.spines[flow] for flow in crossing}

    def remove(self, flows: Iterable[Flow]) -> None:
        """Leave these flows to the leaves' own choice again."""
        gone = set(flows)
        self._replace({flow: spine for flow, spine in self.spines.items() if flow not in gone})

    def restore(self, plane: Plane) -> None:
        """Enter the plan in leaves that were reset."""
        self._load(self.spines, plane)

    def _routes_changed(self, _plane: Plane, _worse: bool) -> None:
        self._replace(self._plan(self.spines))

    def _leaves(self, flow: Flow) -> tuple[int, int]:
        return self._topology.leaf_of(flow[0]), self._topology.leaf_of(flow[1])

    def _plan(self, flows: Iterable[Flow]) -> dict[Flow, int]:
        flows = list(dict.fromkeys(flows))
        return self._around_losses(flows) if any(self._trunks.blocked) else self._colour(flows)

    def _colour(self, flows: list[Flow]) -> dict[Flow, int]:
        """Each leaf's flows each way are split into sets that have a spine for each flow."""
        spines, plan = range(self._topology.spines), dict[Flow, int]()
        seen: Counter[tuple[int, int]] = Counter()
        ends: dict[Flow, list[tuple[int, int, int]]] = {}
        at: defaultdict[tuple[int, int, int], dict[int, Flow]] = defaultdict(dict)
        for flow in flows:
            sides = list(enumerate(self._leaves(flow)))
            up, down = ends[flow] = [(*side, seen[side] // len(spines)) for side in sides]
            seen.update(sides)
            wanted, spare = (next(spine for spine in spines if spine not in at[end]) for end in (up, down))
            path, end, colour = [], down, wanted
            while colour in at[end]:
                path.append(other := at[end][colour])
                end, colour = ends[other][1 - end[0]], wanted + spare - colour
            for other in path:
                for end in ends[other]:
                    del at[end][plan[other]]
            plan |= {other: wanted + spare - plan[other] for other in path} | {flow: wanted}
            for other in (*path, flow):
                for end in ends[other]:
                    at[end][plan[other]] = other
        return plan

    def _around_losses(self, flows: list[Flow]) -> dict[Flow, int]:
        """Each flow in turn takes the spine whose two trunks are used least."""
        load: Counter[tuple[int, int, int]] = Counter()
        plan = {}
        for flow in flows:
            leaves = self._leaves(flow)
            whole = Counter(
                spine
                for plane in self._domain.planes
                for spine in self._trunks.spines_between(plane.number, leaves)
            )
            loads = {
                spine: [load[*side, spine] for side in enumerate(leaves)]
                for spine in range(self._topology.spines)
            }
            plan[flow] = min(loads, key=lambda spine: (-whole[spine], max(loads[spine]), sum(loads[spine])))
            load.update((*side, plan[flow]) for side in enumerate(leaves))
        return plan

    def _replace(self, plan: dict[Flow, int]) -> None:
        changes = {
            flow: plan.get(flow) for flow in self.spines | plan if plan.get(flow) != self.spines.get(flow)
        }
        self.spines = plan
        self._domain.each_plane(partial(self._load, changes))

    def _load(self, changes: Mapping[Flow, int | None], plane: Plane) -> None:
        for (source, target), spine in changes.items():
            end, address = self._topology.end(self._topology.ports[source]), self._topology.ports[target]
            leaf = plane.leaves[end.switch]
            leaf.select([end.port])
            if spine is None:
                leaf.command("plan_unbind", target=address)
            else:
                leaf.command("plan_bind", target=address, spine=spine)
