"""Lays a pipeline's graph out in columns, from left to right."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

from patternops_core.contracts.plan import Plan
from patternops_core.contracts.results import StageResult
from patternops_core.definition.problems import counted, shortened

MAX_DRAWN_STAGES = 80
WIDTH, HEIGHT = 168, 52
_ACROSS, _DOWN, _LANE, _MARGIN = 44, 16, 6, 4


@dataclass
class Box:
    key: str
    name: str = ""
    caption: str = ""
    style: str = ""
    """A verb, a status, or `outside`. Without one it is only a lane that an edge passes through."""
    before: list["Box"] = field(default_factory=list, repr=False)
    column: int = 0
    middle: float = 0
    width = WIDTH

    @property
    def x(self) -> int:
        return _MARGIN + self.column * (WIDTH + _ACROSS)

    @property
    def height(self) -> int:
        return HEIGHT if self.style else _LANE

    @property
    def label(self) -> str:
        return shortened(self.name, 20)


@dataclass(frozen=True)
class Graph:
    boxes: list[Box]
    edges: list[tuple[str, bool]]
    """Each path, and whether it ends at a box."""
    width: int
    height: int


def draw(plan: Plan, results: Mapping[str, StageResult] | None = None) -> Graph | None:
    """Lay out a pipeline, with each stage's result if given. Give None if it is empty or too large."""
    if not 0 < len(plan.stages) <= MAX_DRAWN_STAGES:
        return None
    columns = _columns(_boxes(plan, results))
    for column in columns:
        _stack(column)
    boxes = [box for column in columns for box in column]
    top = min(box.middle - box.height / 2 for box in boxes) - _MARGIN
    for box in boxes:
        box.middle = round(box.middle - top)
    return Graph(
        [box for box in boxes if box.style],
        [(_path(earlier, box), bool(box.style)) for box in boxes for earlier in box.before],
        max(box.x for box in boxes) + WIDTH + _MARGIN,
        round(max(box.middle + box.height / 2 for box in boxes)) + _MARGIN,
    )


def _boxes(plan: Plan, results: Mapping[str, StageResult] | None) -> list[Box]:
    """Make a box for each stage, source and destination, each after those that feed it."""
    boxes: dict[str, Box] = {}

    def outside(key: str, name: str, caption: str) -> Box:
        return boxes.setdefault(key, Box(key, name, shortened(caption, 24), "outside"))

    for name, stage in plan.stages.items():
        acquire, publish = stage.definition.acquire, stage.definition.publish
        before = [boxes[each] for each in stage.waits_for]
        foreign = (each for each in stage.reads if not each.startswith(f"{plan.name}."))
        before += [outside(each, each, "another pipeline") for each in foreign]
        if acquire and results is None:
            before.append(outside(f"from {stage.place}", acquire.object, f"from {acquire.from_}"))
        caption, style = (
            (stage.model.kind if stage.model else stage.verb, stage.verb)
            if results is None
            else _fate(results.get(name))
        )
        boxes[name] = Box(name, name, caption, style, before)
        if publish and results is None:
            outside(f"after {name}", publish.object, f"to {publish.to}").before.append(boxes[name])
    return list(boxes.values())


def _fate(result: StageResult | None) -> tuple[str, str]:
    if result is None:
        return "not in this run", "absent"
    if result.status == "completed" and result.build and result.version is None:
        return "built", result.status
    if result.status == "completed":
        return (
            f"{counted(result.rows_written, 'row')} {'reused' if result.reused else 'written'}",
            result.status,
        )
    tries = f", {result.attempts} attempts" if result.attempts > 1 else ""
    return f"{result.status}{tries}", result.status


def _columns(boxes: list[Box]) -> list[list[Box]]:
    readers = defaultdict(list)
    for box in boxes:
        box.column = max((each.column + 1 for each in box.before), default=0)
        for each in box.before:
            readers[each.key].append(box)
    for box in reversed(boxes):  # What feeds only late stages stands close to them.
        if readers[box.key] and len(box.before) <= len(readers[box.key]):
            box.column = min(each.column for each in readers[box.key]) - 1
    lanes: dict[tuple[str, int], Box] = {}
    for box in boxes:
        for index, origin in enumerate(box.before):
            for column in range(origin.column + 1, box.column):
                lane = Box(origin.key, before=[box.before[index]], column=column)
                box.before[index] = lanes.setdefault((origin.key, column), lane)
    columns: list[list[Box]] = [[] for _ in range(max(box.column for box in boxes) + 1)]
    for box in [*boxes, *lanes.values()]:
        columns[box.column].append(box)
    return columns


def _stack(column: list[Box]) -> None:
    """Place each box of a column as near as possible to the middle of those that feed it."""
    fed = [box for box in column if box.before]
    for box in fed:
        box.middle = fmean(each.middle for each in box.before)
    wanted = fmean(box.middle for box in fed) if fed else 0
    floor: float | None = None
    for box in [*sorted(fed, key=lambda box: box.middle), *(box for box in column if not box.before)]:
        if floor is not None:
            lowest = floor + _DOWN + box.height / 2
            box.middle = max(box.middle, lowest) if box.before else lowest
        floor = box.middle + box.height / 2
    pushed = fmean(box.middle for box in fed) - wanted if fed else 0
    for box in column:
        box.middle -= pushed


def _path(start: Box, end: Box) -> str:
    left, bend = start.x + WIDTH, start.x + WIDTH + _ACROSS // 2 - 3
    curve = f"M{left} {start.middle}C{bend} {start.middle} {bend} {end.middle} {end.x - 7} {end.middle}"
    return f"{curve}H{end.x - 1 if end.style else end.x + WIDTH}"
